// Reductions, running sums, rankings, softmaxes and losses.
#pragma once

#include <fusegrad/dsl/operations/cumulative.hpp>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/operations/sorting.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/class_losses.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

using untyped::Lines;

/// `function` gets the axes, of which none stands for all, and keeps them in its result.
template <Value (*function)(const Value& x, Numbers axes)>
Value reduction(const Call& c) {
  const Value x = widened(c[0]);
  const Integers axes = c.integers(1, "axes");
  if (axes.empty() && c.flag("noop_with_empty_axes"))
    return converted(ir::reshape(function(with_axis(x, 0), Integers{0}), x->shape()), c[0]->element());
  const Value reduced = converted(function(x, axes), c[0]->element());
  return Lines("axes", x, axes).finish(reduced, c.flag("keepdims", true));
}

template <ir::Reduction kind>
Value reduced(const Value& x, Numbers axes) {
  const Lines lines("axes", x, axes);
  if (lines.length() != 0) return lines.reduce(kind, x);
  return ir::constant(ir::identity_of(kind, x->element()), lines.sum(x)->type);
}

inline Value sum(const Value& x, Numbers axes) { return reduced<ir::Reduction::sum>(x, axes); }
inline Value mean(const Value& x, Numbers axes) { return untyped::mean(x, axes, true); }
inline Value l1_norm(const Value& x, Numbers axes) { return sum(untyped::abs(x), axes); }
inline Value sum_of_squares(const Value& x, Numbers axes) { return sum(x * x, axes); }

inline Value as_reals(const Value& x) { return is_real(x->element()) ? x : ir::cast(x, ElementType::float64); }
inline Value l2_norm(const Value& x, Numbers axes) { return untyped::norm(as_reals(x), axes, true, {}); }
inline Value log_sum(const Value& x, Numbers axes) { return untyped::log(sum(as_reals(x), axes)); }
inline Value log_sum_exp(const Value& x, Numbers axes) { return untyped::logsumexp(as_reals(x), axes, true); }

template <ir::Reduction kind>
Value arg_extreme(const Call& c) {
  const std::size_t axis = c.axis(0);
  const bool last = c.flag("select_last_index");
  const Value x = last ? ir::flip(c[0], axis) : c[0];
  const Value first =
      as_int64(untyped::position_of(kind, x, Integers{static_cast<std::int64_t>(axis)}, c.flag("keepdims", true)));
  return last ? int64_of(x->shape()[axis] - 1) - first : first;
}

inline Value cum_sum(const Call& c) {
  return untyped::cumulative("cumsum", Cumulative::sum, c[0], c.size(1).number(),
                             {.exclusive = c.flag("exclusive"), .reverse = c.flag("reverse")});
}

inline Values top_k(const Call& c) {
  const std::int64_t k = c.has(1) ? c.size(1).number() : c.integer("k");
  if (k < 0) invalid(fmt::format("k is {}", k));
  const auto [values, indices] = untyped::topk(c[0], k, c.integer("axis", -1), c.flag("largest", true));
  return {values, as_int64(indices)};
}

inline Value hardmax(const Value& x, std::int64_t axis) {
  const Value first = untyped::position_of(ir::Reduction::max, x, Integers{axis}, true);
  return ir::cast(equal(Lines("axis", x, axis).positions(), first), x->element());
}

/// Before opset 13, a row is all the axes from `axis` on.
template <Value (*function)(const Value& x, std::int64_t axis)>
Value along_rows(const Call& c) {
  const Value x = widened(c[0]);
  const std::size_t axis = c.axis(c.opset() < 13 ? 1 : -1);
  const bool merges = c.opset() < 13 && axis + 1 < x->rank();
  const Value y = function(merges ? flattened_from(x, axis) : x, static_cast<std::int64_t>(axis));
  return converted(merges ? ir::reshape(y, x->shape()) : y, c[0]->element());
}

inline Value class_loss(const Call& c, ClassScores kind) {
  ClassLossOptions options{.ignore_index =
                               c.has("ignore_index") ? std::optional(c.integer("ignore_index")) : std::nullopt};
  options.class_weights.value = c.optional(2);
  const std::string_view how = c.choice("reduction", {"mean", "sum", "none"});
  const LossReduction reduction = how == "mean"  ? LossReduction::mean
                                  : how == "sum" ? LossReduction::sum
                                                 : LossReduction::none;
  return converted(reduce_loss(reduction, untyped::class_loss("the loss", kind, c.ranked(0, 2), c[1], 1, options)),
                   c[0]->element());
}

inline Values softmax_cross_entropy(const Call& c) {
  return {class_loss(c, ClassScores::logits), converted(untyped::log_softmax(widened(c[0]), 1), c[0]->element())};
}

inline Operators reduction_operators() {
  return {
      {"ArgMax", 1, arg_extreme<ir::Reduction::max>},
      {"ArgMin", 1, arg_extreme<ir::Reduction::min>},
      {"CumSum", 11, cum_sum},
      {"Hardmax", 1, along_rows<hardmax>},
      {"LogSoftmax", 1, along_rows<untyped::log_softmax>},
      {"NegativeLogLikelihoodLoss", 12, [](const Call& c) { return class_loss(c, ClassScores::log_probabilities); }},
      {"ReduceL1", 1, reduction<l1_norm>},
      {"ReduceL2", 1, reduction<l2_norm>},
      {"ReduceLogSum", 1, reduction<log_sum>},
      {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
      {"ReduceMax", 1, reduction<reduced<ir::Reduction::max>>},
      {"ReduceMean", 1, reduction<mean>},
      {"ReduceMin", 1, reduction<reduced<ir::Reduction::min>>},
      {"ReduceProd", 1, reduction<reduced<ir::Reduction::prod>>},
      {"ReduceSum", 1, reduction<sum>},
      {"ReduceSumSquare", 1, reduction<sum_of_squares>},
      {"Softmax", 1, along_rows<untyped::softmax>},
      {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy},
      {"TopK", 1, top_k},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
