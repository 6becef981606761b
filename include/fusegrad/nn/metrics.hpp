// Scores to report beside a loss.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI {

struct AccuracyOptions {
  std::optional<std::int64_t> ignore_index = -100;  ///< Labels of this value are left out, as for `cross_entropy`.
};

namespace detail::untyped {

/// `guesses` are the classes along `axis` that have the highest `scores`.
FUSEGRAD_FUNC ir::Value accuracy(const ir::Value& scores, std::int64_t axis, const ir::Value& guesses,
                                 const ir::Value& labels, const AccuracyOptions& options);

}  // namespace detail::untyped

/// The share of labels that are the `argmax` of their scores. The classes lie along `axis`, as for `cross_entropy`, and
/// a label that is none of them fails the step.
template <int axis = 1, Expression Scores, Expression Labels>
Tensor<Shape<>> accuracy(const Scores& scores, const Labels& labels, const AccuracyOptions& options = {}) {
  const auto guesses = argmax<axis>(scores);
  static_assert(detail::fits<detail::rule::Same, ShapeOf<decltype(guesses)>, ShapeOf<Labels>>,
                "accuracy: the labels must have the shape of the scores without their axis of classes");
  return Tensor<Shape<>>(detail::untyped::accuracy(scores.value(), axis, guesses.value(), labels.value(), options));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/metrics-inl.hpp>
#endif
