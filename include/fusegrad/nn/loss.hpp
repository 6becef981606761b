// What all losses share. Each gives its mean unless its first template argument says otherwise, and has PyTorch's
// defaults. Targets never broadcast. A loss of 16-bit reals is computed and returned in float.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <limits>
#include <type_traits>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class LossReduction : std::uint8_t { none, sum, mean };

/// Makes a loss of one value for each sample into what `reduction` asks for.
template <LossReduction reduction = LossReduction::mean, Expression X>
auto reduce(const X& each) {
  if constexpr (reduction == LossReduction::none) {
    return typename X::Plain(each);
  } else if constexpr (reduction == LossReduction::sum) {
    return sum(each);
  } else {
    return mean(each);
  }
}

/// An option that is any tensor, or nothing. The loss checks its shape, and casts it to its own element type.
struct LossWeights {
  LossWeights() = default;
  LossWeights(const Expression auto& weights) : value(weights.value()) {}  // NOLINT(*-explicit-*)

  ir::Value value;
};

/// The default axis of classes and features, as in PyTorch: axis 1, or a vector's only one.
inline constexpr int feature_axis = std::numeric_limits<int>::max();

namespace detail {

template <Expression X>
constexpr int axis_in(int axis) {
  return axis != feature_axis ? axis : ShapeOf<X>::value.rank == 1 ? 0 : 1;
}

/// A loss before its reduction.
struct Unreduced {
  ir::Value each;
  ir::Value counts{};  ///< What each one adds to the mean's divisor, if that is not 1.
};

FUSEGRAD_FUNC ir::Value reduce_loss(LossReduction reduction, const Unreduced& loss);

/// Reduces a loss whose values have the shape `Each`, and gives it its type.
template <Name name, LossReduction reduction, ShapeType Each, Expression Prediction, Expression... Rest>
auto loss(const Unreduced& unreduced, const Prediction& prediction, const Rest&... rest) {
  require_floating<ElementOf<Prediction>>();
  using S = std::conditional_t<reduction == LossReduction::none, Each, Shape<>>;
  return express<name, S, Working<ElementOf<Prediction>>>(reduce_loss(reduction, unreduced), prediction, rest...);
}

template <ShapeType... S>
constexpr void require_alike() {
  static_assert(fits<rule::Same, S...>, "the prediction and the target have different shapes");
}

/// `S` without one axis.
template <int axis, ShapeType S>
using RowsOf = ShapeBy<rule::Reduce<false>, S, At<axis>>;

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/loss-inl.hpp>
#endif
