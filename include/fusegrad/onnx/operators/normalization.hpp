// Norms.
#pragma once

#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/nn/normalization.hpp>
#include <fusegrad/nn/sliding.hpp>
#include <fusegrad/onnx/call.hpp>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

inline double epsilon(const Call& c) { return c.real("epsilon", 1e-5); }

/// The axes of `x` from `first` on.
inline Integers axes_from(const Value& x, std::size_t first) {
  Integers axes(x->rank() - first);
  std::iota(axes.begin(), axes.end(), static_cast<std::int64_t>(first));
  return axes;
}

/// A file that was exported for training normalizes by the batch, unless the model is in evaluation mode.
inline Values batch_normalization(const Call& c) {
  const Value x = widened(c.ranked(0, 2));
  const auto vector = [&](std::size_t slot) { return converted(c.ranked(slot, 1, 1), x->element()); };
  const untyped::Affine affine{vector(1), vector(2)};
  const untyped::Statistics running{vector(3), vector(4)};
  const double kept = c.real("momentum", 0.9);
  const auto normalized = [&](const untyped::Statistics& statistics, Mode mode) {
    return converted(
        untyped::batch_norm(x, statistics, affine, {.mode = mode, .momentum = 1 - kept, .eps = epsilon(c)}),
        c[0]->element());
  };
  const bool trains = c.opset() < 14 ? c.wants(1) : c.flag("training_mode");
  if (!trains || c.trace().mode == Mode::evaluation)
    return {normalized(running, Mode::evaluation), c[3], c[4], c[3], c[4]};

  Integers axes = axes_from(x, 1);
  axes[0] = 0;
  const untyped::Statistics seen{untyped::mean(x, axes, false), untyped::variance(x, axes, false, {.correction = 0})};
  const auto is_tracked = [](const Value& value) {
    return value->is<ir::op::State>() && !value->as<ir::op::State>()->cell->is_constant();
  };
  const Value y = is_tracked(running.mean) && is_tracked(running.variance) ? normalized(running, Mode::training)
                                                                           : normalized(seen, Mode::evaluation);
  const auto blend = [&](const Value& old, const Value& now) {
    return converted((old * kept) + (now * (1 - kept)), c[3]->element());
  };
  return {y, blend(running.mean, seen.mean), blend(running.variance, seen.variance), seen.mean, seen.variance};
}

/// The library's norm of the axes from `axis` on, whose gain and shift may have any shapes that broadcast.
inline Value normalized_rows(const Call& c, const std::function<Value(const Value&, const untyped::Affine&)>& norm) {
  const Value& x = c[0];
  const std::size_t axis = c.axis(-1);
  const Dims row = sizes_between(x, axis, x->rank());
  const Value shift = c.optional(2);
  if (c[1]->shape() == row && (!shift || shift->shape() == row) && c[1]->element() == x->element())
    return norm(x, {c[1], shift});
  const Value scaled = converted(ir::reshape(norm(flattened_from(x, axis), {}), x->shape()), c[1]->element()) * c[1];
  return shift ? scaled + shift : scaled;
}

inline Values layer_normalization(const Call& c) {
  const Value y = normalized_rows(
      c, [&](const Value& x, const untyped::Affine& affine) { return untyped::layer_norm(x, affine, epsilon(c)); });
  if (!c.wants(1) && !c.wants(2)) return {y};
  const Value x = widened(c[0]);
  const Integers axes = axes_from(x, c.axis(-1));
  const Value scale = untyped::apply<Rsqrt>(untyped::variance(x, axes, true, {.correction = 0}) + epsilon(c));
  const ElementType stash = c.element("stash_type", ElementType::float32);
  return {y, converted(untyped::mean(x, axes, true), stash), converted(scale, stash)};
}

inline Value rms_normalization(const Call& c) {
  return normalized_rows(c, [&](const Value& x, const untyped::Affine& affine) {
    return untyped::rms_norm(x, affine.weight, epsilon(c));
  });
}

/// Before opset 21, the gain and the shift have an element for each group.
inline Value group_normalization(const Call& c) {
  const std::int64_t groups = c.positive("num_groups");
  const Size channels = c.ranked(0, 2)->shape()[1];
  const auto vector = [&](std::size_t slot) {
    const Value& given = c.ranked(slot, 1, 1);
    return given->count() == channels ? given
                                      : ir::merge_axes(untyped::repeated(given, 1, floor_div(channels, groups)), 0);
  };
  return untyped::group_norm(c[0], groups, {vector(1), vector(2)}, epsilon(c));
}

inline Value lp_normalization(const Call& c) {
  const double tiny = std::numeric_limits<float>::min();  // so that a line of zeros stays one
  return untyped::normalize(c[0], c.integer("axis", -1), {.p = static_cast<double>(c.integer("p", 2)), .eps = tiny});
}

inline Value mean_variance_normalization(const Call& c) {
  const Integers axes = c.has("axes") ? c.integers("axes") : Integers{0, 2, 3};
  return (c[0] - untyped::mean(c[0], axes, true)) / (untyped::deviation(c[0], axes, true, {.correction = 0}) + 1e-9);
}

inline Value local_response_normalization(const Call& c) {
  const Value x = widened(c.ranked(0, 2));
  const std::int64_t size = c.positive("size");
  const std::array<Slide, 1> slide{{{.taps = size, .before = (size - 1) / 2, .after = size / 2}}};
  const Value squares = untyped::mean(untyped::windows(x * x, 1, slide), Integers{2}, false);
  return converted(x / untyped::pow(c.real("bias", 1) + (c.real("alpha", 1e-4) * squares), c.real("beta", 0.75)),
                   c[0]->element());
}

inline Operators normalization_operators() {
  return {
      {"BatchNormalization", 9, batch_normalization},
      {"GroupNormalization", 18, group_normalization},
      {"InstanceNormalization", 6,
       [](const Call& c) { return untyped::group_norm(c[0], {}, {c[1], c[2]}, epsilon(c)); }},
      {"LRN", 1, local_response_normalization},
      {"LayerNormalization", 17, layer_normalization},
      {"LpNormalization", 1, lp_normalization},
      {"MeanVarianceNormalization", 9, mean_variance_normalization},
      {"RMSNormalization", 23, rms_normalization},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
