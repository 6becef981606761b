#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/normalization.hpp>
#include <numeric>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// Two passes, of which the second also finds what rounding did to the mean of the first. Left in, that would pass for
/// a spread in a line of large and equal values.
struct Moments {
  Moments(const Lines& lines, const Value& x) {
    const Value rough = ir::stop_gradient(lines.mean(x));
    const Value shifted = x - rough;
    const Value rest = lines.mean(shifted);
    const Value spread = lines.mean(shifted * shifted) - (rest * rest);
    mean = rough + rest;
    centred = shifted - rest;
    variance = where(spread < 0, 0, spread);
  }

  Value mean;
  Value centred;
  Value variance;
};

inline Value over_root(std::string_view operation, const Value& x, const Value& square, double eps) {
  require_option(eps >= 0 && eps < infinity, fmt::format("{}: eps", operation), eps, "finite and at least 0");
  return x * untyped::apply<Rsqrt>(square + eps);
}

/// `shape` is the one that the gain and the shift must have, and `laid` the one in which they meet `x`.
inline Value apply_affine(std::string_view operation, Value x, const Affine& affine, const Dims& shape,
                          const Dims& laid) {
  const auto operand = [&](std::string_view what, const Value& value) {
    require_shape(fmt::format("{}: the {}", operation, what), value, shape);
    return ir::reshape(widened(value), laid);
  };
  if (affine.weight) x = x * operand("weight", affine.weight);
  return affine.bias ? x + operand("bias", affine.bias) : x;
}

inline Value normalize_last(std::string_view operation, const Value& x, const Affine& affine, double eps, bool centre) {
  std::vector<std::int64_t> axes(affine.weight ? std::max<std::size_t>(affine.weight->rank(), 1) : 1);
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  const Lines lines(operation, x, axes);
  Value y = widened(x);
  if (centre) {
    const Moments moments(lines, y);
    y = over_root(operation, moments.centred, moments.variance, eps);
  } else {
    y = over_root(operation, y, lines.mean(y * y), eps);
  }
  const Dims last(x->shape().end() - std::ssize(axes), x->shape().end());
  return converted(apply_affine(operation, y, affine, last, lines.shape()), x->element());
}

FUSEGRAD_FUNC Value layer_norm(const Value& x, const Affine& affine, double eps) {
  const ir::OriginScope origin("layer_norm");
  return normalize_last("layer_norm", x, affine, eps, true);
}

FUSEGRAD_FUNC Value rms_norm(const Value& x, const Value& weight, double eps) {
  const ir::OriginScope origin("rms_norm");
  return normalize_last("rms_norm", x, {weight, {}}, eps, false);
}

FUSEGRAD_FUNC Value group_norm(const Value& x, std::optional<std::int64_t> groups, const Affine& affine, double eps) {
  const char* const name = groups ? "group_norm" : "instance_norm";
  const ir::OriginScope origin(name);
  require_layout(x->rank() >= (groups ? 2 : 3), name, x, "[batch, channels, positions...]");
  const Size channels = x->shape()[1];
  const Size count = groups ? *groups : channels;
  require_layout(!count.at_most(0) && channels.divisible_by(count), name, x,
                 fmt::format("[batch, channels, ...], with channels for {} groups", to_string(count)));
  const Size positions = element_count(std::span(x->shape()).subspan(2));
  const Value grouped = ir::reshape(widened(x), {x->shape()[0], count, channels / count, positions});
  const Moments moments(Lines(name, grouped, At<2, 3>::value), grouped);
  const Value y = apply_affine(name, over_root(name, moments.centred, moments.variance, eps), affine, {channels},
                               {count, channels / count, 1});
  return converted(ir::reshape(y, x->shape()), x->element());
}

/// `y`, which makes a step move the running statistics towards these moments of `count` values of `x`.
inline Value tracking(Value y, const Statistics& running, const Value& x, const Moments& moments, Size count,
                      const BatchNormOptions& options) {
  const double momentum = options.momentum;
  require_option(momentum >= 0 && momentum <= 1, "batch_norm: momentum", momentum, "in [0, 1]");
  require_layout(!count.is_fixed() || count.factor() > 1, "batch_norm", y, "two values a channel or more in training");
  const Value one = scalar(std::int64_t{1}, ElementType::int64);
  // Only a call can tell whether the batch has a second value.
  const Value second =
      count.is_fixed() ? one : ir::check(one, count, "batch_norm: training needs two values a channel, and value");
  const Value values = ir::size_of(count, y->element());
  const Value unbiased = moments.variance * (values / (values - ir::cast(second, y->element())));

  const auto blend = [momentum](const Value& old, const Value& seen) {
    return ((1 - momentum) * old) + (momentum * ir::reshape(seen, old->shape()));
  };
  y = ir::track({running.mean, blend, x.get(), options.per_rank}, y, moments.mean);
  y = ir::track({running.variance, blend, x.get(), options.per_rank}, y, unbiased);
  return running.count ? ir::track({running.count, std::plus()}, y, one) : y;
}

FUSEGRAD_FUNC Value batch_norm(const Value& x, const Statistics& running, const Affine& affine,
                               const BatchNormOptions& options) {
  const ir::OriginScope origin("batch_norm");
  const Dims& channels = running.mean->shape();
  require_layout(x->rank() >= 2 && channels == Dims{x->shape()[1]}, "batch_norm", x,
                 fmt::format("[batch, {}, ...]", to_string(element_count(channels))));
  require_same_shape("batch_norm", running.mean, running.variance);
  Dims laid(x->rank(), 1);
  laid[1] = channels[0];
  if (options.mode == Mode::evaluation) {
    const Value centred = x - ir::reshape(running.mean, laid);
    const Value y = over_root("batch_norm", centred, ir::reshape(running.variance, laid), options.eps);
    return apply_affine("batch_norm", y, affine, channels, laid);
  }
  std::vector<std::int64_t> axes(x->rank() - 1);
  std::iota(axes.begin() + 1, axes.end(), 2);
  const Lines lines("batch_norm", x, axes);
  const Moments moments(lines, x);
  const Value y = over_root("batch_norm", moments.centred, moments.variance, options.eps);
  return tracking(apply_affine("batch_norm", y, affine, channels, laid), running, x, moments, lines.length(), options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
