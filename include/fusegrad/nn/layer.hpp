// What layers and their functional forms have in common: operands and parameters that may be left out.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <type_traits>

namespace fusegrad::inline FUSEGRAD_ABI {

/// In the place of a bias or a gain that is left out. Its shape fits every rule, and its node is no value.
struct Absent {
  using ShapeOf = AnyShape;

  Absent() = default;
  Absent(const Initializer& /*initial*/, const Sizes& /*sizes*/) {}

  [[nodiscard]] static ir::Value value() { return {}; }
};

template <class X>
concept OptionalExpression = Expression<X> || std::same_as<X, Absent>;

namespace detail {
namespace rule {

/// A vector with an element for each channel.
struct PerChannel {
  static constexpr Extents of(const Extents& x, const Extents& vector) {
    return x.rank >= 2 && vector == Extents{x[1]} ? x : unknown_extents;
  }
};

}  // namespace rule

template <bool present, ShapeType S, Real T>
using ParameterIf = std::conditional_t<present, Parameter<S, T>, Absent>;

/// Whether those of the operands that are there hold `T`.
template <Element T, OptionalExpression... X>
inline constexpr bool all_hold =
    ((std::same_as<X, Absent> || std::derived_from<X, Tensor<typename X::ShapeOf, T>>) && ...);

template <Expression X, OptionalExpression... Others>
constexpr void require_reals_alike() {
  require_floating<ElementOf<X>>();
  static_assert(!Floating<ElementOf<X>> || all_hold<ElementOf<X>, Others...>,
                "the input and the parameters differ in their element types: cast the input");
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
