// Losses that compare tensors of one shape. A target may have any element type.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/loss.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct SmoothL1Options {
  double beta = 1;  ///< Where the parabola ends. With 0 the loss is `mae`.
};

struct HuberOptions {
  double delta = 1;
};

struct BinaryCrossEntropyOptions {
  LossWeights weights{};  ///< They broadcast to the prediction, and leave the mean's divisor as it is.
};

struct LogitsOptions {
  LossWeights weights{};           ///< As for `binary_cross_entropy`.
  LossWeights positive_weights{};  ///< Likewise, but for the term of the positive class alone.
};

struct KlDivergenceOptions {
  bool log_target = false;
};

struct HingeOptions {
  double margin = 1;
};

struct GaussianNllOptions {
  bool full = false;  ///< Adds the constant log(2 * pi) / 2.
  double eps = 1e-6;  ///< The least variance. The gradient still reaches a smaller one.
};

struct MarginRankingOptions {
  double margin = 0;
};

struct TripletOptions {
  double margin = 1;
  double p = 2;       ///< Of the norm that measures distances.
  double eps = 1e-6;  ///< Added to each difference.
  bool swap = false;  ///< Measures the negative from the positive instead, if that is nearer.
};

struct CosineSimilarityOptions {
  double eps = 1e-8;  ///< The least length of each vector.
};

namespace detail::untyped {

FUSEGRAD_FUNC ir::Value mse(const ir::Value& prediction, const ir::Value& target);
FUSEGRAD_FUNC ir::Value mae(const ir::Value& prediction, const ir::Value& target);
FUSEGRAD_FUNC ir::Value mean_bias(const ir::Value& prediction, const ir::Value& target);
FUSEGRAD_FUNC ir::Value smooth_l1(const ir::Value& prediction, const ir::Value& target, const SmoothL1Options& options);
FUSEGRAD_FUNC ir::Value huber(const ir::Value& prediction, const ir::Value& target, const HuberOptions& options);
FUSEGRAD_FUNC ir::Value log_cosh(const ir::Value& prediction, const ir::Value& target);
FUSEGRAD_FUNC ir::Value binary_cross_entropy(const ir::Value& prediction, const ir::Value& target,
                                             const BinaryCrossEntropyOptions& options);
FUSEGRAD_FUNC ir::Value binary_cross_entropy_with_logits(const ir::Value& prediction, const ir::Value& target,
                                                         const LogitsOptions& options);
FUSEGRAD_FUNC ir::Value kl_divergence(const ir::Value& prediction, const ir::Value& target,
                                      const KlDivergenceOptions& options);
FUSEGRAD_FUNC ir::Value hinge(const ir::Value& prediction, const ir::Value& target, const HingeOptions& options);
FUSEGRAD_FUNC ir::Value gaussian_nll(const ir::Value& mean, const ir::Value& target, const ir::Value& variance,
                                     const GaussianNllOptions& options);
FUSEGRAD_FUNC ir::Value margin_ranking(const ir::Value& a, const ir::Value& b, const ir::Value& target,
                                       const MarginRankingOptions& options);
FUSEGRAD_FUNC ir::Value triplet(const ir::Value& anchor, const ir::Value& positive, const ir::Value& negative,
                                std::int64_t axis, const TripletOptions& options);
FUSEGRAD_FUNC ir::Value cosine_similarity(const ir::Value& a, const ir::Value& b, std::int64_t axis,
                                          const CosineSimilarityOptions& options);

}  // namespace detail::untyped

/// (prediction - target)^2.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto mse(const P& prediction, const T& target, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::mse(prediction.value(), target.value());
  return detail::loss<"mse", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// |prediction - target|.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto mae(const P& prediction, const T& target, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::mae(prediction.value(), target.value());
  return detail::loss<"mae", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// prediction - target.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto mean_bias(const P& prediction, const T& target, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::mean_bias(prediction.value(), target.value());
  return detail::loss<"mean_bias", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// `huber` divided by its threshold, so that its derivative far out is 1.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto smooth_l1(const P& prediction, const T& target, const SmoothL1Options& options = {}, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::smooth_l1(prediction.value(), target.value(), options);
  return detail::loss<"smooth_l1", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// Half the squared error up to `delta`, and a straight line from there on.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto huber(const P& prediction, const T& target, const HuberOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::huber(prediction.value(), target.value(), options);
  return detail::loss<"huber", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// log(cosh(prediction - target)), accurate for any error.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto log_cosh(const P& prediction, const T& target, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::log_cosh(prediction.value(), target.value());
  return detail::loss<"log_cosh", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// Of probabilities. Each logarithm is at least -100, and the gradient is (p - t) / max(p * (1 - p), 1e-12). A
/// prediction outside [0, 1] gives NaN.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto binary_cross_entropy(const P& prediction, const T& target, const BinaryCrossEntropyOptions& options = {},
                          FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::binary_cross_entropy(prediction.value(), target.value(), options);
  return detail::loss<"binary_cross_entropy", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// The same of `sigmoid(prediction)`, with no floor.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto binary_cross_entropy_with_logits(const P& prediction, const T& target, const LogitsOptions& options = {},
                                      FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::binary_cross_entropy_with_logits(prediction.value(), target.value(), options);
  return detail::loss<"binary_cross_entropy_with_logits", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// target * (log(target) - prediction): the prediction is a logarithm already. The mean is over elements, not rows.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto kl_divergence(const P& prediction, const T& target, const KlDivergenceOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::kl_divergence(prediction.value(), target.value(), options);
  return detail::loss<"kl_divergence", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// max(0, margin - prediction * target), for targets of 1 and -1.
template <LossReduction reduction = LossReduction::mean, Expression P, Expression T>
auto hinge(const P& prediction, const T& target, const HingeOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<P>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::hinge(prediction.value(), target.value(), options);
  return detail::loss<"hinge", reduction, ShapeOf<P>>({each}, prediction, target);
}

/// (log(variance) + (mean - target)^2 / variance) / 2. The variance may broadcast, and a negative one gives NaN.
template <LossReduction reduction = LossReduction::mean, Expression M, Expression T, Expression V>
auto gaussian_nll(const M& mean, const T& target, const V& variance, const GaussianNllOptions& options = {},
                  FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<M>, ShapeOf<T>>();
  static_assert(detail::fits<detail::rule::Stretch, ShapeOf<V>, ShapeOf<M>>,
                "gaussian_nll: the variance does not broadcast to the mean");
  const ir::Value each = detail::untyped::gaussian_nll(mean.value(), target.value(), variance.value(), options);
  return detail::loss<"gaussian_nll", reduction, ShapeOf<M>>({each}, mean, target, variance);
}

/// max(0, margin - target * (a - b)): a target of 1 asks for `a` to be the larger, and one of -1 for `b`.
template <LossReduction reduction = LossReduction::mean, Expression A, Expression B, Expression T>
auto margin_ranking(const A& a, const B& b, const T& target, const MarginRankingOptions& options = {},
                    FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<A>, ShapeOf<B>, ShapeOf<T>>();
  const ir::Value each = detail::untyped::margin_ranking(a.value(), b.value(), target.value(), options);
  return detail::loss<"margin_ranking", reduction, ShapeOf<A>>({each}, a, b, target);
}

/// max(0, margin + |anchor - positive| - |anchor - negative|), for vectors along the axis.
template <LossReduction reduction = LossReduction::mean, int axis = -1, Expression A, Expression P, Expression N>
auto triplet(const A& anchor, const P& positive, const N& negative, const TripletOptions& options = {},
             FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<A>, ShapeOf<P>, ShapeOf<N>>();
  detail::require_axis<axis, ShapeOf<A>>();
  const ir::Value each = detail::untyped::triplet(anchor.value(), positive.value(), negative.value(), axis, options);
  return detail::loss<"triplet", reduction, detail::RowsOf<axis, ShapeOf<A>>>({each}, anchor, positive, negative);
}

/// The cosine of the angle between vectors along the axis. It grows with their likeness, so minimize its negative.
template <LossReduction reduction = LossReduction::mean, int named_axis = feature_axis, Expression A, Expression B>
auto cosine_similarity(const A& a, const B& b, const CosineSimilarityOptions& options = {}, FUSEGRAD_CALLER) {
  detail::require_alike<ShapeOf<A>, ShapeOf<B>>();
  constexpr int axis = detail::axis_in<A>(named_axis);
  detail::require_axis<axis, ShapeOf<A>>();
  const ir::Value each = detail::untyped::cosine_similarity(a.value(), b.value(), axis, options);
  return detail::loss<"cosine_similarity", reduction, detail::RowsOf<axis, ShapeOf<A>>>({each}, a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/losses-inl.hpp>
#endif
