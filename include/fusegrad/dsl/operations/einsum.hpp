// Sums of products in Einstein's notation. One constexpr parser serves both the type of the result and its node.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <span>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// A label for each axis. The axes under "..." get numbers, which count down to 1 so that they line up at the right.
struct Subscripts {
  std::array<char, 2 * Extents::max_rank> labels{};
  std::size_t rank = 0;

  constexpr void push_back(char label) { labels.at(rank++) = label; }
  [[nodiscard]] constexpr std::string_view view() const { return {labels.data(), rank}; }
};

class Equation {
  static constexpr std::size_t most_operands = 16;

 public:
  constexpr Equation(std::string_view text, std::span<const std::size_t> ranks) {
    const std::size_t arrow = std::min(text.find("->"), text.size());
    std::string_view left = text.substr(0, arrow);
    is_valid_ = ranks.size() <= most_operands && std::ranges::count(left, ',') + 1 == std::ssize(ranks);
    for (std::size_t i = 0; is_valid_ && i < ranks.size(); ++i) {
      const std::string_view term = left.substr(0, left.find(','));
      const std::size_t hidden = ranks[i] - std::min(ranks[i], letters_in(term));
      operands_.at(i) = parse(term, hidden);
      is_valid_ = is_valid_ && operands_.at(i).rank == ranks[i];
      most_hidden_ = std::max(most_hidden_, hidden);
      left.remove_prefix(std::min(term.size() + 1, left.size()));
    }
    result_ = arrow < text.size() ? parse(text.substr(arrow + 2), most_hidden_) : implicit_result();
    for (const char label : result_.view())
      is_valid_ = is_valid_ && uses(label) > 0 && std::ranges::count(result_.view(), label) == 1;
  }

  [[nodiscard]] constexpr bool is_valid() const { return is_valid_; }
  [[nodiscard]] constexpr std::string_view operand(std::size_t i) const { return operands_.at(i).view(); }
  [[nodiscard]] constexpr std::string_view result() const { return result_.view(); }

 private:
  static constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
  static constexpr std::size_t letters_in(std::string_view term) {
    return static_cast<std::size_t>(std::ranges::count_if(term, is_letter));
  }

  constexpr Subscripts parse(std::string_view term, std::size_t hidden) {
    Subscripts parsed;
    is_valid_ = is_valid_ && letters_in(term) + hidden <= parsed.labels.size();
    const std::size_t dots = term.find("...");
    for (std::size_t i = 0; is_valid_ && i < term.size(); ++i) {
      if (i == dots) {
        for (std::size_t axis = hidden; axis > 0; --axis) parsed.push_back(static_cast<char>(axis));
        i += 2;
      } else if (is_letter(term[i])) {
        parsed.push_back(term[i]);
      } else {
        is_valid_ = term[i] == ' ';
      }
    }
    return parsed;
  }

  [[nodiscard]] constexpr std::ptrdiff_t uses(char label) const {
    std::ptrdiff_t count = 0;
    for (const Subscripts& own : operands_) count += std::ranges::count(own.view(), label);
    return count;
  }

  /// The axes under "...", and then the letters that occur once, in alphabetical order.
  constexpr Subscripts implicit_result() {
    Subscripts result = parse("...", most_hidden_);
    for (char label = 'A'; label <= 'z' && result.rank < result.labels.size(); ++label) {
      if (uses(label) == 1) result.push_back(label);
    }
    return result;
  }

  std::array<Subscripts, most_operands> operands_{};
  Subscripts result_{};
  std::size_t most_hidden_ = 0;
  bool is_valid_ = true;
};

namespace untyped {

FUSEGRAD_FUNC ir::Value einsum(std::string_view text, std::span<const ir::Value> operands);

}  // namespace untyped

namespace rule {

template <Name text>
struct Einsum {
  static constexpr Extents of(const std::same_as<Extents> auto&... shapes) {
    const std::array operands{shapes...};
    const Equation equation(text.view(), std::array{shapes.rank...});
    if (!equation.is_valid() || equation.result().size() > Extents::max_rank) return unknown_extents;
    const auto size_of = [&](char label) {
      Extents size{one};
      for (std::size_t i = 0; i < operands.size(); ++i) {
        for (std::size_t axis = 0; axis < operands[i].rank; ++axis) {
          if (equation.operand(i)[axis] == label) size = Broadcast::of(size, Extents{operands[i][axis]});
        }
      }
      return size;
    };
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!std::ranges::all_of(equation.operand(i), &Extents::known, size_of)) return unknown_extents;
    }
    Extents result;
    for (const char label : equation.result()) result.push_back(size_of(label)[0]);
    return result;
  }
};

}  // namespace rule
}  // namespace detail

/// As NumPy's: `einsum<"bij,bjk->bik">(a, b)`. The operands are multiplied from left to right.
template <Name equation, Expression First, Expression... Rest>
auto einsum(const First& first, const Rest&... rest) {
  using Rule = detail::rule::Einsum<equation>;
  detail::require_same_elements<ElementOf<First>, ElementOf<Rest>...>();
  static_assert(detail::fits<Rule, ShapeOf<First>, ShapeOf<Rest>...>,
                "einsum: the equation needs a letter for each axis of each operand, and one size for each letter");
  using T = detail::Accumulated<ElementOf<First>>;
  const std::array operands{detail::node_as<T>(first), detail::node_as<T>(rest)...};
  return detail::express<"einsum", detail::ShapeBy<Rule, ShapeOf<First>, ShapeOf<Rest>...>, T>(
      detail::untyped::einsum(equation.view(), operands), first, rest...);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/einsum-inl.hpp>
#endif
