// Losses over classes along one axis, axis 1 by default.
//
// Targets of integers are labels, shaped like the scores without that axis. One outside the classes throws, no later
// than the step's results are read. Targets of reals are probabilities, shaped like the scores.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/loss.hpp>
#include <optional>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

struct ClassLossOptions {
  /// One for each class. With labels, the mean divides by the sum of the labels' weights.
  LossWeights class_weights{};
  /// They broadcast to the unreduced loss, and leave the mean's divisor as it is.
  LossWeights sample_weights{};
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
  /// A label that adds nothing to the loss, to the mean's divisor or to any gradient. With `std::nullopt`, or with
  /// labels of a type that cannot hold it, a step need not count the labels before it takes their mean.
  std::optional<std::int64_t> ignore_index = -100;
};

namespace detail {

enum class ClassScores : std::uint8_t { logits, probabilities, log_probabilities };

namespace untyped {

FUSEGRAD_FUNC Unreduced class_loss(std::string_view name, ClassScores kind, const ir::Value& scores,
                                   const ir::Value& targets, std::int64_t axis, const ClassLossOptions& options);

}  // namespace untyped

template <int axis, ShapeType Scores, ShapeType Targets, Element Target>
constexpr void require_class_targets() {
  require_axis<axis, Scores>();
  if constexpr (Floating<Target>) {
    require_alike<Scores, Targets>();
  } else {
    static_assert(fits<rule::Same, RowsOf<axis, Scores>, Targets>,
                  "labels must have the shape of the scores without the axis of the classes, which is 1 unless named");
  }
}

template <Name name, LossReduction reduction, int axis, Expression S, Expression T>
auto class_loss(ClassScores kind, const S& scores, const T& targets, const ClassLossOptions& options) {
  require_class_targets<axis, ShapeOf<S>, ShapeOf<T>, ElementOf<T>>();
  return loss<name, reduction, RowsOf<axis, ShapeOf<S>>>(
      untyped::class_loss(name.view(), kind, scores.value(), targets.value(), axis, options), scores, targets);
}

}  // namespace detail

/// Of scores that `softmax` would turn into probabilities.
template <LossReduction reduction = LossReduction::mean, int axis = feature_axis, Expression S, Expression T>
auto cross_entropy(const S& logits, const T& targets, const ClassLossOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::class_loss<"cross_entropy", reduction, detail::axis_in<S>(axis)>(detail::ClassScores::logits, logits,
                                                                                  targets, options);
}

/// The negative log-likelihood, of what `log_softmax` returns.
template <LossReduction reduction = LossReduction::mean, int axis = feature_axis, Expression S, Expression T>
auto nll(const S& log_probabilities, const T& targets, const ClassLossOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::class_loss<"nll", reduction, detail::axis_in<S>(axis)>(detail::ClassScores::log_probabilities,
                                                                        log_probabilities, targets, options);
}

/// Of probabilities, taken as they are. Each logarithm is at least -100, and has the derivative 1 / max(p, 1e-12).
template <LossReduction reduction = LossReduction::mean, int axis = feature_axis, Expression S, Expression T>
auto categorical_cross_entropy(const S& probabilities, const T& targets, const ClassLossOptions& options = {},
                               FUSEGRAD_CALLER) {
  return detail::class_loss<"categorical_cross_entropy", reduction, detail::axis_in<S>(axis)>(
      detail::ClassScores::probabilities, probabilities, targets, options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/class_losses-inl.hpp>
#endif
