// The dice, and the leaves of one graph.
#pragma once

#include <array>
#include <fusegrad/core/hash.hpp>

#include "sample.hpp"

namespace random_graphs {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(fg::detail::mix(seed, 0)) {}

  std::size_t below(std::size_t limit) { return fg::detail::mix(seed_, thrown_++) % limit; }
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(below(static_cast<std::size_t>(most - least + 1)));
  }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// In [-1, 1).
  double real() { return (static_cast<double>(below(1U << 30U)) / (1U << 29U)) - 1; }

  template <std::copyable T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[below(choices.size())];
  }
  template <std::copyable T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  template <std::copyable T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
    return items;
  }

 private:
  std::uint64_t seed_;
  std::uint64_t thrown_ = 0;
};

/// A choice that leads nowhere, such as a tensor too large for the host. Another is drawn.
struct DeadEnd {};

class Draw : public Dice {
 public:
  Draw(std::uint64_t seed, fg::SizeValues sizes)
      : Dice(seed), sample{.sizes = std::move(sizes)}, prefix_(std::to_string(seed)) {}

  static void require(bool holds) {
    if (!holds) throw DeadEnd();
  }
  [[nodiscard]] std::int64_t length(Size size) const { return size.at(sample.sizes); }
  [[nodiscard]] bool has_named_sizes() const { return sample.sizes.entries().size() > 1; }
  void afford(Size count) const {
    fg::SizeValues filled;
    for (const auto& [name, size] : sample.sizes.entries()) filled.set(name, std::max<std::int64_t>(size, 1));
    require(count.degree() <= (has_named_sizes() ? 3 : 2) && count.at(filled) <= 40000);
  }

  /// Mostly small, and else around the widths of vectors and tiles.
  std::int64_t fixed_size() {
    if (one_in(40)) return 0;
    return one_in(2) ? pick({1, 1, 2, 3, 4, 5, 7, 8}) : pick({13, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 127, 129});
  }
  Size size() {
    if (has_named_sizes() && one_in(2)) return pick(sample.sizes.entries()).first;
    return one_in(4) ? Size::batch() : fixed_size();
  }

  /// An input or a state, within `scale` of 0. Some hold few distinct values, so that there are ties and zeros.
  Value variable(const Dims& shape, double scale = 1.5) {
    afford(element_count(shape));
    const bool coarse = one_in(4);
    Reals values(static_cast<std::size_t>(length(element_count(shape))));
    for (double& value : values) value = scale * (coarse ? std::round(3 * real()) / 3 : real());
    if (!element_count(shape).is_fixed() || !std::ranges::all_of(shape, &Size::is_fixed) || one_in(2)) {
      return variables.emplace_back(input({shape, element}, values));
    }
    const auto cell = std::make_shared<fg::detail::Cell>(new_name(), fg::TensorType{shape, element});
    cell->fill = {.kind = fg::detail::Fill::Kind::bytes, .bytes = fg::check::encode(values, element)};
    return variables.emplace_back(ir::state(cell));
  }

  /// Keeps a sum of `terms` products near the size of one.
  Value weights(const Dims& shape, Size terms) {
    return variable(shape, 2 / std::sqrt(1.0 + static_cast<double>(length(terms))));
  }

  Value integers(const Dims& shape, std::int64_t limit, ElementType type) {
    afford(element_count(shape));
    require(limit > 0);
    fg::check::Integers values(static_cast<std::size_t>(length(element_count(shape))));
    for (std::int64_t& value : values) value = between(0, limit - 1);
    return input({shape, type}, values);
  }

  /// Something that stretches to `shape`: an earlier value if one does.
  Value partner(Dims shape) {
    std::vector<Value> fitting;
    std::ranges::copy_if(pool, std::back_inserter(fitting), [&](const Value& x) {
      return std::ranges::equal(x->shape(), shape, [](Size own, Size size) { return own == size || own == 1; });
    });
    if (!fitting.empty() && !one_in(3)) return pick(fitting);
    for (Size& size : shape) size = one_in(4) ? 1 : size;
    return variable(shape);
  }

  Sample sample;
  ElementType element = one_in(6) ? ElementType::float64 : ElementType::float32;
  std::vector<Value> pool;  ///< All of that element type.
  std::vector<Value> variables;

 private:
  std::string new_name() { return fmt::format("g{}_{}", prefix_, leaves_++); }

  Value input(const fg::TensorType& type, const fg::check::Elements& values) {
    const std::string name = new_name();
    sample.inputs[name] = fg::check::convert(values, type.element);
    return ir::input(name, type);
  }

  std::string prefix_;
  int leaves_ = 0;
};

}  // namespace random_graphs
