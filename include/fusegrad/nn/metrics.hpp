// Scores to report beside a loss.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/dsl/reductions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The share of labels that are the `argmax` of their scores. The classes lie along `axis`, as for `cross_entropy`.
template <int axis = 1, Expression Scores, Expression Labels>
Tensor<Shape<>> accuracy(const Scores& scores, const Labels& labels) {
  using Label =
      std::conditional_t<(sizeof(ElementOf<Labels>) < sizeof(int)), int, ElementOf<Labels>>;  // holds any guess
  const auto guesses = cast<Label>(argmax<axis>(scores));
  static_assert(detail::fits<detail::rule::Same, ShapeOf<decltype(guesses)>, ShapeOf<Labels>>,
                "accuracy: the labels must have the shape of the scores without their axis of classes");
  return mean(cast<float>(guesses == cast<Label>(labels)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
