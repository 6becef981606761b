// One tensor or a tuple of them, as loops, `vmap` and users' kernels take and give.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {

template <class X>
inline constexpr bool is_tensor_tuple = false;
template <class... X>
inline constexpr bool is_tensor_tuple<std::tuple<X...>> = sizeof...(X) > 0 && (Expression<std::decay_t<X>> && ...);

}  // namespace detail

/// An expression, or a `std::tuple` of them.
template <class X>
concept Tensors = Expression<X> || detail::is_tensor_tuple<X>;

namespace detail {

using Values = std::vector<ir::Value>;

namespace rule {

struct WithoutFirst {
  static constexpr Extents of(const Extents& x) {
    Extents result = x.rank == 0 ? unknown_extents : Extents{};
    for (std::size_t axis = 1; axis < x.rank; ++axis) result.push_back(x[axis]);
    return result;
  }
};

/// `x` once for each position along the first axis of `sequence`.
struct ForEachOf {
  static constexpr Extents of(const Extents& sequence, const Extents& x) {
    Extents result{sequence[0]};
    for (const Extent& extent : x) result.push_back(extent);
    return result;
  }
};

}  // namespace rule

/// Treats one tensor and a tuple of them alike.
template <Tensors X>
struct Bundled {
  using First = ShapeOf<X>;

  static Values nodes(const X& x) { return {x.value()}; }
  /// Tensors like these, each in the shape that `Rule` makes of `Before...` and its own.
  template <class Rule = rule::Same, ShapeType... Before>
  static auto typed(std::span<const ir::Value> nodes) {
    return Tensor<ShapeBy<Rule, Before..., ShapeOf<X>>, ElementOf<X>>(nodes[0]);
  }
};
template <class... X>
struct Bundled<std::tuple<X...>> {
  using First = ShapeOf<std::decay_t<std::tuple_element_t<0, std::tuple<X...>>>>;

  static Values nodes(const std::tuple<X...>& all) {
    return std::apply([](const auto&... x) { return Values{x.value()...}; }, all);
  }
  template <class Rule = rule::Same, ShapeType... Before>
  static auto typed(std::span<const ir::Value> nodes) {
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return std::make_tuple(Bundled<std::decay_t<X>>::template typed<Rule, Before...>(nodes.subspan(i))...);
    }(std::index_sequence_for<X...>());
  }
};

template <Tensors X>
using PlainTensors = decltype(Bundled<X>::typed({}));

template <class X>
concept RealTensor = Expression<X> && Floating<ElementOf<X>>;

/// A zero of the element type of the first tensor of reals, or of float.
template <Operand First, Operand... Rest>
auto first_real() {
  if constexpr (RealTensor<First>) {
    return ElementOf<First>();
  } else if constexpr (sizeof...(Rest) > 0) {
    return first_real<Rest...>();
  } else {
    return 0.0F;
  }
}

/// Makes scalars of numbers. A real takes the element type of the reals beside it, and an integer keeps its own.
template <Floating Reals = float, Operand X>
auto as_tensors(const X& x) {
  if constexpr (Expression<X>) {
    return typename X::Plain(x);
  } else {
    return lift<std::conditional_t<std::floating_point<X>, Reals, X>>(x);
  }
}
template <class... X>
  requires(sizeof...(X) > 0 && (Operand<std::decay_t<X>> && ...))
auto as_tensors(const std::tuple<X...>& all) {
  return std::apply(
      [](const auto&... x) { return std::make_tuple(as_tensors<decltype(first_real<std::decay_t<X>...>())>(x)...); },
      all);
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
