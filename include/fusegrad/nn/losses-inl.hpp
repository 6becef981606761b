#pragma once

#include <cmath>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/loss_terms.hpp>
#include <fusegrad/nn/losses.hpp>
#include <numbers>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Near 0 the cosine would round to 1, and far from it overflow.
struct LogCosh {
  static constexpr Name name = "log_cosh";
  static constexpr std::string_view opencl =
      "fabs({0}) < ({T})1 ? log1p(sinh({0}) * tanh({0} * ({T})0.5f)) : "
      "fabs({0}) + log(({T})0.5f + ({T})0.5f * exp(({T})-2 * fabs({0})))";
  static double host(double x) {
    const double size = std::abs(x);
    return size < 1 ? std::log1p(std::sinh(x) * std::tanh(x / 2)) : size + std::log((1 + std::exp(-2 * size)) / 2);
  }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * fusegrad::tanh(d[0]);
  }
};

namespace untyped {

inline Value error_of(std::string_view loss, const Value& prediction, const Value& target) {
  return widened(prediction) - target_for(loss, prediction, target);
}

/// Unlike `relu`, it has a gradient of 1 at 0, so a pair that is tied at a margin of 0 still moves apart.
inline Value violation(const Value& x) { return where(x < 0, 0, x); }

/// max(x, least), differentiated as if it were `x`.
inline Value propped_up(const Value& x, double least) {
  return ir::custom({"propped_up", [](const ir::Chain& c) { return std::vector{c.seed}; }}, maximum(x, least), {x});
}

inline Value parabola_then_line(const Value& error, double joint) {
  const Value inside = abs(error) < joint;
  const Value kept = where(inside, error, 0);
  return where(inside, kept * kept * (0.5 / joint), abs(error) - (0.5 * joint));
}

FUSEGRAD_FUNC Value mse(const Value& prediction, const Value& target) {
  const Value error = error_of("mse", prediction, target);
  return error * error;
}

FUSEGRAD_FUNC Value mae(const Value& prediction, const Value& target) {
  return abs(error_of("mae", prediction, target));
}

FUSEGRAD_FUNC Value mean_bias(const Value& prediction, const Value& target) {
  return error_of("mean_bias", prediction, target);
}

FUSEGRAD_FUNC Value smooth_l1(const Value& prediction, const Value& target, const SmoothL1Options& options) {
  require_option(options.beta >= 0 && options.beta < infinity, "smooth_l1: beta", options.beta,
                 "finite and at least 0");
  const Value error = error_of("smooth_l1", prediction, target);
  return options.beta == 0 ? abs(error) : parabola_then_line(error, options.beta);
}

FUSEGRAD_FUNC Value huber(const Value& prediction, const Value& target, const HuberOptions& options) {
  require_option(options.delta > 0 && options.delta < infinity, "huber: delta", options.delta, "finite and above 0");
  return options.delta * parabola_then_line(error_of("huber", prediction, target), options.delta);
}

FUSEGRAD_FUNC Value log_cosh(const Value& prediction, const Value& target) {
  return untyped::apply<LogCosh>(error_of("log_cosh", prediction, target));
}

FUSEGRAD_FUNC Value binary_cross_entropy(const Value& prediction, const Value& target,
                                         const BinaryCrossEntropyOptions& options) {
  const auto rule = [](const ir::Chain& c) {
    const Value& p = c.operands[0];
    return std::vector{c.seed * (p - c.operands[1]) / maximum(p * (1 - p), divisor_floor),
                       c.seed * (floored_log(1 - p) - floored_log(p))};
  };
  const Value p = widened(prediction);
  const Value t = target_for("binary_cross_entropy", p, target);
  const Value each = ((t - 1) * maximum(untyped::apply<Log1p>(-p), log_floor)) - (t * floored_log(p));
  return weighted(ir::custom({"binary_cross_entropy", rule}, each, {p, t}), options.weights,
                  "binary_cross_entropy: weights");
}

FUSEGRAD_FUNC Value binary_cross_entropy_with_logits(const Value& prediction, const Value& target,
                                                     const LogitsOptions& options) {
  const Value x = widened(prediction);
  const Value t = target_for("binary_cross_entropy_with_logits", x, target);
  const Value positive = weighted(t, options.positive_weights, "binary_cross_entropy_with_logits: positive_weights");
  const Value each = -(weighted_log(positive, untyped::log_sigmoid(x)) + weighted_log(1 - t, untyped::log_sigmoid(-x)));
  return weighted(each, options.weights, "binary_cross_entropy_with_logits: weights");
}

FUSEGRAD_FUNC Value kl_divergence(const Value& prediction, const Value& target, const KlDivergenceOptions& options) {
  const Value given = target_for("kl_divergence", prediction, target);
  // Where the target is impossible its logarithm has no weight, and is taken as 0.
  const Value logarithm =
      options.log_target ? where(equal(given, -infinity), 0, given) : log(where(equal(given, 0), 1, given));
  return -weighted_log(options.log_target ? exp(given) : given, widened(prediction) - logarithm);
}

FUSEGRAD_FUNC Value hinge(const Value& prediction, const Value& target, const HingeOptions& options) {
  return violation(options.margin - (widened(prediction) * target_for("hinge", prediction, target)));
}

FUSEGRAD_FUNC Value gaussian_nll(const Value& mean, const Value& target, const Value& variance,
                                 const GaussianNllOptions& options) {
  require_option(options.eps >= 0, "gaussian_nll: eps", options.eps, "at least 0");
  const Value error = error_of("gaussian_nll", mean, target);
  const Value given = stretched("gaussian_nll: the variance", converted(variance, error->element()), error->shape());
  const Value spread = propped_up(where(given < 0, std::numeric_limits<double>::quiet_NaN(), given), options.eps);
  const Value each = 0.5 * (log(spread) + (error * (error / spread)));
  return options.full ? each + (0.5 * std::log(2 * std::numbers::pi)) : each;
}

FUSEGRAD_FUNC Value margin_ranking(const Value& a, const Value& b, const Value& target,
                                   const MarginRankingOptions& options) {
  return violation(options.margin - (error_of("margin_ranking", a, b) * target_for("margin_ranking", a, target)));
}

FUSEGRAD_FUNC Value triplet(const Value& anchor, const Value& positive, const Value& negative, std::int64_t axis,
                            const TripletOptions& options) {
  require_option(options.margin >= 0, "triplet: margin", options.margin, "at least 0");
  require_option(options.p >= 1, "triplet: p", options.p, "at least 1");
  const auto distance = [&](const Value& from, const Value& to) {
    return untyped::norm(error_of("triplet", from, to) + options.eps, Numbers(&axis, 1), false, {options.p});
  };
  const Value apart = distance(anchor, negative);
  return violation(options.margin + distance(anchor, positive) -
                   (options.swap ? minimum(apart, distance(positive, negative)) : apart));
}

FUSEGRAD_FUNC Value cosine_similarity(const Value& a, const Value& b, std::int64_t axis,
                                      const CosineSimilarityOptions& options) {
  require_option(options.eps >= 0, "cosine_similarity: eps", options.eps, "at least 0");
  const Lines vectors("cosine_similarity", a, axis);
  const auto direction = [&](const Value& x) {
    return x / propped_up(untyped::norm(x, Numbers(&axis, 1), true, {}), options.eps);
  };
  return vectors.finish(vectors.sum(direction(widened(a)) * direction(target_for("cosine_similarity", a, b))));
}

}  // namespace untyped
}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
