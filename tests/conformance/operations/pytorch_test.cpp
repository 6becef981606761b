// Each case is the one of its name in record.py.
#include <reference/recorded.hpp>

using reference::Recorded;

namespace {

constexpr fg::LossReduction none = fg::LossReduction::none;
constexpr fg::LossReduction sum = fg::LossReduction::sum;

}  // namespace

TEST_CASE_FIXTURE(Recorded, "elementwise functions and activations agree with PyTorch") {
  add("arithmetic", -x * y + row / p - 2);
  add("where", fg::where((x > 0 && y <= 1) || !(p < 1.5), x * x, y));
  add("clamp", fg::clamp(x, -1, 0.5));
  add("minimum", fg::minimum(x, y));
  add("maximum", fg::maximum(x, y));
  add("pow", fg::pow(p, x));
  add("atan2", fg::atan2(x, y));
  add("prelu", fg::prelu(x, row));
  add("exp", fg::exp(x));
  add("expm1", fg::expm1(x));
  add("sin", fg::sin(x));
  add("cos", fg::cos(x));
  add("tanh", fg::tanh(x));
  add("erf", fg::erf(x));
  add("abs", fg::abs(x));
  add("sign", fg::sign(x));
  add("floor", fg::floor(x));
  add("ceil", fg::ceil(x));
  add("round", fg::round(x));
  add("reciprocal", fg::reciprocal(x));
  add("log", fg::log(p));
  add("log1p", fg::log1p(p));
  add("sqrt", fg::sqrt(p));
  add("rsqrt", fg::rsqrt(p));
  add("tan", fg::tan(chance));
  add("relu", fg::relu(x));
  add("leaky_relu", fg::leaky_relu(x));
  add("elu", fg::elu(x));
  add("selu", fg::selu(x));
  add("gelu", fg::gelu(x));
  add("silu", fg::silu(x));
  add("mish", fg::mish(x));
  add("sigmoid", fg::sigmoid(x));
  add("softplus", fg::softplus(x));
  add("softsign", fg::softsign(x));
  add("glu", fg::glu(x));
  add("relu6", fg::relu6(x * 4));
  add("leaky_relu_slope", fg::leaky_relu(x, 0.2));
  add("elu_alpha", fg::elu(x, 0.5));
  add("celu", fg::celu(x, 0.5));
  add("gelu_tanh", fg::gelu(x, fg::GeluForm::tanh));
  add("gelu_sigmoid", fg::gelu(x, fg::GeluForm::sigmoid));
  add("log_sigmoid", fg::log_sigmoid(x));
  add("softplus_beta", fg::softplus(x, 2));
  add("hard_swish", fg::hard_swish(x * 2));
  add("step", fg::step(x, 0.5));
  add("softmax", fg::softmax(x));
  add("log_softmax", fg::log_softmax<0>(x));
  compare();
}

TEST_CASE_FIXTURE(Recorded, "reductions and products agree with PyTorch") {
  add("sum", fg::sum<0, 2>(cube, fg::keep_dims));
  add("mean", fg::mean<1>(x));
  add("max", fg::max<0>(x));
  add("min", fg::min(x));
  add("prod", fg::prod<1>(x));
  add("var", fg::var<1>(x));
  add("var_correction", fg::var<0, 2>(cube, {.correction = 0}, fg::keep_dims));
  add("std_dev", fg::std_dev(x));
  add("median", fg::median<1>(x));
  add("logsumexp", fg::logsumexp<1>(x, fg::keep_dims));
  add("argmax", fg::argmax<1>(x));
  add("argmin", fg::argmin(x));
  add("cumsum", fg::cumsum<0>(x));
  add("norm", fg::norm<1>(x));
  add("norm_1", fg::norm<1>(x, {.p = 1}));
  add("norm_3", fg::norm<1>(x, {.p = 3}));
  add("norm_infinity", fg::norm<1>(x, {.p = std::numeric_limits<double>::infinity()}));
  add("dot", fg::dot(row, weights));
  add("matmul_vector", fg::matmul(x, row));
  add("matmul_broadcast", fg::matmul(fg::transpose(x), cube));
  compare();
}

TEST_CASE_FIXTURE(Recorded, "views and indexing agree with PyTorch") {
  add("reshape", fg::reshape<Shape<4, 6>>(fg::transpose<2, 0, 1>(cube)));
  add("concat", fg::concat<0>(x, fg::slice<0, 1>(y)));
  add("split", std::get<1>(fg::split<1, 1, 3>(x)));
  add("stack", fg::stack<-1>(x, y));
  add("flip", fg::flip<1>(x));
  add("roll", fg::roll<1>(x, -5));
  add("broadcast_to", fg::broadcast_to<Shape<2, 4>>(row));
  add("pad_constant", fg::pad<1, 2, 1>(x, {.value = 7}));
  add("pad_edge", fg::pad<1, 2, 1>(x, {.mode = fg::PadMode::edge}));
  add("pad_reflect", fg::pad<1, 3, 1>(x, {.mode = fg::PadMode::reflect}));
  add("pad_periodic", fg::pad<1, 2, 1>(x, {.mode = fg::PadMode::periodic}));
  add("pad_reflect_far", fg::pad<0, 8, 4>(row, {.mode = fg::PadMode::reflect}));
  add("pad_periodic_far", fg::pad<0, 5, 9>(row, {.mode = fg::PadMode::periodic}));
  add("gather", fg::gather<1>(x, places));
  add("gather_along", fg::gather_along<1>(x, places));
  add("scatter_add", fg::scatter_add(row, places, x));
  add("scatter_add_along", fg::scatter_add_along<1>(x, places, y));
  add("one_hot", fg::one_hot<4>(labels));
  compare();
}

TEST_CASE_FIXTURE(Recorded, "ensembles agree with PyTorch") {
  add("ensemble_sum", fg::Ensemble(x, y, p).sum());
  add("ensemble_average", fg::Ensemble(x, y, p).average());
  add("ensemble_weighted", fg::Ensemble(x, y, p, chance).weighted_average(weights));
  add("ensemble_max", fg::Ensemble(x, y).max());
  add("ensemble_min", fg::Ensemble(x, y).min());
  add("ensemble_median", fg::Ensemble(x, y, p).median());
  add("ensemble_geometric", fg::Ensemble(p, chance).geometric_mean());
  compare();
}

TEST_CASE_FIXTURE(Recorded, "losses agree with PyTorch") {
  add("mse", fg::mse(x, y));
  add("mae", fg::mae<sum>(x, y));
  add("mean_bias", fg::mean_bias(x, y));
  add("smooth_l1", fg::smooth_l1<none>(x, y));
  add("smooth_l1_beta", fg::smooth_l1(x, y, {.beta = 2}));
  add("huber", fg::huber<none>(x, y));
  add("huber_delta", fg::huber(x, y, {.delta = 2}));
  add("log_cosh", fg::log_cosh<none>(x, y));
  add("bce", fg::binary_cross_entropy(chance, shares));
  add("bce_weights", fg::binary_cross_entropy<none>(chance, shares, {.weights = fixed}));
  add("bce_logits", fg::binary_cross_entropy_with_logits(x, chance));
  add("bce_logits_weights",
      fg::binary_cross_entropy_with_logits(x, chance, {.weights = fixed, .positive_weights = fixed + 1}));
  add("gaussian_nll", fg::gaussian_nll(x, y, p));
  add("gaussian_nll_options", fg::gaussian_nll<none>(x, y, p, {.full = true, .eps = 1}));
  add("kl", fg::kl_divergence<none>(x, shares));
  add("kl_log_target", fg::kl_divergence<sum>(x, y, {.log_target = true}));
  add("hinge", fg::hinge(x, signs));
  add("hinge_margin", fg::hinge<none>(x, signs, {.margin = 0.5}));
  add("margin_ranking", fg::margin_ranking(x, y, signs));
  add("margin_ranking_margin", fg::margin_ranking<none>(x, y, signs, {.margin = 1}));
  add("triplet", fg::triplet(x, y, p));
  add("triplet_options", fg::triplet<none>(x, y, p, {.margin = 2, .p = 1, .eps = 0.1, .swap = true}));
  add("cosine", fg::cosine_similarity(x, y));
  add("cosine_options", fg::cosine_similarity<none, 0>(x, y, {.eps = 2}));
  compare();
}

TEST_CASE_FIXTURE(Recorded, "losses over classes agree with PyTorch") {
  add("cross_entropy", fg::cross_entropy(x, labels));
  add("cross_entropy_options",
      fg::cross_entropy(x, labels, {.class_weights = fixed, .label_smoothing = 0.1, .ignore_index = 0}));
  add("cross_entropy_axis", fg::cross_entropy<none>(cube, grid));
  add("cross_entropy_samples", fg::cross_entropy(x, labels, {.sample_weights = labels + 1}));
  add("cross_entropy_shares", fg::cross_entropy(x, shares, {.class_weights = fixed, .label_smoothing = 0.1}));
  add("nll", fg::nll(x, labels, {.class_weights = fixed}));
  add("categorical", fg::categorical_cross_entropy(chance, shares));
  add("categorical_labels", fg::categorical_cross_entropy<sum>(chance, labels));
  compare();
}
