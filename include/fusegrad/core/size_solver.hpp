// Reads the run-time sizes of a call off its inputs. It allocates only in its first call, and to word an error.
#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/size.hpp>
#include <optional>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// What a call gives for one input.
struct GivenShape {
  std::string_view input;
  const TensorType* wanted = nullptr;
  const Dims* shape = nullptr;  ///< Null for a flat list.
  std::int64_t count = 0;
};

class SizeSolver {
 public:
  /// Throws unless the inputs tell each size, and all have their shapes at those.
  const SizeValues& solve(std::span<const GivenShape> inputs) {
    values_.clear();
    witnesses_.clear();
    equations_.clear();
    for (const GivenShape& given : inputs) add_equations(given);
    // A name on its own is surest, so those come first.
    for (const Equation& equation : equations_) {
      if (equation.size.degree() == 1 && equation.size.symbol()->terms.empty()) learn(equation);
    }
    while (std::ranges::any_of(equations_, [&](const Equation& equation) { return learn(equation); })) {
    }
    std::ranges::for_each(equations_, [&](const Equation& equation) { verify(equation); });
    return values_;
  }

  [[nodiscard]] const SizeValues& values() const { return values_; }

 private:
  struct Equation {
    Size size;
    std::int64_t value;
    const GivenShape* from;
  };

  void add_equations(const GivenShape& given) {
    const Dims& wanted = given.wanted->shape;
    const auto is_negative = [](Size size) { return size.number() < 0; };
    if (given.shape != nullptr &&
        (element_count(*given.shape) != given.count || std::ranges::any_of(*given.shape, is_negative))) {
      throw Error(ErrorCode::shape_mismatch,
                  fmt::format("input \"{}\" was given {} elements, which do not make the shape {}", given.input,
                              given.count, to_string(*given.shape)));
    }
    if (given.shape == nullptr || given.shape->size() == 1) {
      equations_.push_back({element_count(wanted), given.count, &given});
      return;
    }
    if (given.shape->size() != wanted.size()) throw mismatch(given);
    for (std::size_t axis = 0; axis < wanted.size(); ++axis)
      equations_.push_back({wanted[axis], (*given.shape)[axis].number(), &given});
  }

  /// The value of `name` that comes nearest to the equation, unless several do as well. The others are in `values`.
  static std::optional<std::int64_t> solution(const Equation& equation, Size name, SizeValues& values) {
    if (equation.size.unit() == name) return equation.value / equation.size.factor();
    const auto size_at = [&](std::int64_t value) {
      values.set(name, value);
      return equation.size.at(values);
    };
    std::int64_t end = 1;
    while (end < std::int64_t{1} << 40 && size_at(end) <= equation.value) end *= 2;
    const auto candidates = std::views::iota(std::int64_t{0}, end);
    const std::int64_t found =
        *std::ranges::partition_point(candidates, [&](std::int64_t x) { return size_at(x) < equation.value; });
    return size_at(found) == size_at(found + 1) ? std::nullopt : std::optional(found);
  }

  /// Returns whether the equation has told one more size.
  bool learn(const Equation& equation) {
    const auto is_unknown = [&](Size name) { return values_.find(name) == nullptr; };
    const std::span names = equation.size.names();
    if (std::ranges::count_if(names, is_unknown) != 1) return false;
    const Size name = *std::ranges::find_if(names, is_unknown);
    const std::optional<std::int64_t> value = solution(equation, name, trial_ = values_);
    if (!value) return false;
    values_.set(name, *value);
    witnesses_.emplace_back(name, equation.from);
    return true;
  }

  void verify(const Equation& equation) {
    const GivenShape& given = *equation.from;
    for (const Size name : equation.size.names()) {
      if (values_.find(name) != nullptr) continue;
      throw Error(
          ErrorCode::bad_binding,
          fmt::format("input \"{}\" is {}, and what it was given does not tell the size {}: bind it with its shape",
                      given.input, to_string(*given.wanted), to_string(name)));
    }
    if (equation.size.at(values_) == equation.value) return;
    for (const auto& [name, witness] : witnesses_) {
      if (witness == &given || std::ranges::count(equation.size.names(), name) == 0) continue;
      const std::optional<std::int64_t> own = solution(equation, name, trial_ = values_);
      trial_.set(name, own.value_or(0));
      if (equation.size.at(trial_) != equation.value) continue;
      const std::string_view words = name == Size::batch()
                                         ? R"(input "{0}" has a batch of {1}, and input "{2}" one of {3})"
                                         : R"(input "{0}" has {4} = {1}, and input "{2}" has {4} = {3})";
      throw Error(ErrorCode::sample_count_mismatch, fmt::format(fmt::runtime(words), witness->input, name.at(values_),
                                                                given.input, name.at(trial_), to_string(name)));
    }
    throw mismatch(given);
  }

  [[nodiscard]] Error mismatch(const GivenShape& given) const {
    std::string text = fmt::format("input \"{}\" is {}, ", given.input, to_string(*given.wanted));
    const Size count = element_count(given.wanted->shape);
    text += given.shape == nullptr || given.shape->size() == 1
                ? fmt::format("which takes {} elements, and was given {}", to_string(count), given.count)
                : "and was given an array of shape " + to_string(*given.shape);
    for (const auto& [name, witness] : witnesses_) {
      if (witness != &given && name != Size::batch() && std::ranges::count(count.names(), name) != 0)
        text += fmt::format("; input \"{}\" has {} = {}", witness->input, to_string(name), name.at(values_));
    }
    return {ErrorCode::shape_mismatch, text};
  }

  SizeValues values_;
  SizeValues trial_;
  std::vector<Equation> equations_;
  std::vector<std::pair<Size, const GivenShape*>> witnesses_;  ///< The input that has told each size.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
