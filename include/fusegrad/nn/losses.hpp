// Losses. Each gives its mean unless its template argument says otherwise. Targets never broadcast.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/math.hpp>
#include <fusegrad/dsl/reductions.hpp>
#include <fusegrad/nn/activations.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class LossReduction : std::uint8_t { none, sum, mean };

/// Makes a loss of one value for each sample into what `reduction` asks for.
template <LossReduction reduction, Expression X>
auto reduce(const X& each) {
  if constexpr (reduction == LossReduction::none) {
    return typename X::Plain(each);
  } else if constexpr (reduction == LossReduction::sum) {
    return sum(each);
  } else {
    return mean(each);
  }
}

namespace detail {

/// True where the last axis of `scores` is at the label. A label that is no such position fails the step.
FUSEGRAD_FUNC AnyTensor<bool> at_label(std::string_view loss, const ir::Value& scores, const ir::Value& labels);

/// The label's score is selected and summed rather than gathered, so both sums and the gradient are one pass on a row.
template <Element T>
AnyTensor<T> cross_entropy_of_rows(const AnyTensor<T>& logits, const ir::Value& labels) {
  const AnyTensor<bool> chosen = at_label("cross_entropy", logits.value(), labels);
  const AnyTensor<T> scores = below_maximum<-1>(logits);
  return fusegrad::log(sum<-1>(fusegrad::exp(scores))) - sum<-1>(where(chosen, scores, 0));
}

template <Name name, LossReduction reduction, Element T, Expression Prediction, Expression Target>
auto loss(const AnyTensor<T>& each, const Prediction& prediction, const Target& target) {
  using S = std::conditional_t<reduction == LossReduction::none, ShapeOf<Target>, Shape<>>;
  return express<name, S, T>(fusegrad::reduce<reduction>(each).value(), prediction, target);
}

}  // namespace detail

/// The classes are the last axis of `logits`. A label outside them throws, no later than the step's results are read.
template <LossReduction reduction = LossReduction::mean, Expression Logits, Expression Labels>
auto cross_entropy(const Logits& logits, const Labels& labels) {
  static_assert(detail::fits<detail::rule::Labels, ShapeOf<Logits>, ShapeOf<Labels>>,
                "cross_entropy: the labels must have the shape of the logits without its last axis");
  static_assert(std::integral<ElementOf<Labels>>, "cross_entropy: the labels must be integers");
  return detail::loss<"cross_entropy", reduction>(detail::cross_entropy_of_rows(detail::erase(logits), labels.value()),
                                                  logits, labels);
}

/// The squared error of each element.
template <LossReduction reduction = LossReduction::mean, Expression Prediction, Expression Target>
auto mse(const Prediction& prediction, const Target& target) {
  static_assert(detail::fits<detail::rule::Same, ShapeOf<Prediction>, ShapeOf<Target>>,
                "mse: the prediction and the target have different shapes");
  detail::untyped::require_same_shape("mse", prediction.value(), target.value());
  const auto error = detail::erase(detail::erase(prediction) - detail::erase(target));
  return detail::loss<"mse", reduction>(detail::erase(square(error)), prediction, target);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/losses-inl.hpp>
#endif
