// Layer, RMS, group, instance and batch norm. All divide by n, and add `eps` under the root.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/nn/layer.hpp>
#include <limits>
#include <optional>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

struct BatchNormOptions {
  Mode mode = Mode::training;
  double momentum = 0.1;  ///< The share of a batch in the running statistics.
  double eps = 1e-5;
  bool per_rank = false;  ///< On several ranks, each normalizes by the statistics of its own shard, and waits for none.
};

namespace detail {
namespace untyped {

/// A gain and a shift, of which either may have no value.
struct Affine {
  ir::Value weight;
  ir::Value bias;
};

/// The state of a batch norm. `count` may have no value.
struct Statistics {
  ir::Value mean;
  ir::Value variance;
  ir::Value count{};
};

FUSEGRAD_FUNC ir::Value layer_norm(const ir::Value& x, const Affine& affine, double eps);
FUSEGRAD_FUNC ir::Value rms_norm(const ir::Value& x, const ir::Value& weight, double eps);
/// No `groups` stand for one for each channel.
FUSEGRAD_FUNC ir::Value group_norm(const ir::Value& x, std::optional<std::int64_t> groups, const Affine& affine,
                                   double eps);
FUSEGRAD_FUNC ir::Value batch_norm(const ir::Value& x, const Statistics& running, const Affine& affine,
                                   const BatchNormOptions& options);

}  // namespace untyped

namespace rule {

/// The second shape is that of the first one's last axes.
struct Trailing {
  static constexpr Extents of(const Extents& x, const Extents& tail) {
    const bool holds =
        tail.rank > 0 && tail.rank <= x.rank && std::equal(tail.begin(), tail.end(), x.end() - tail.rank);
    return holds ? x : unknown_extents;
  }
};

}  // namespace rule

template <Name name, Expression X, OptionalExpression Weight, OptionalExpression Bias>
auto group_norm(const X& x, std::optional<std::int64_t> groups, const Weight& weight, const Bias& bias, double eps) {
  static_assert(fits<rule::PerChannel, ShapeOf<X>, typename Weight::ShapeOf> &&
                    fits<rule::PerChannel, ShapeOf<X>, typename Bias::ShapeOf>,
                "the input must be [batch, channels, ...], with the channels of the weight and the bias");
  require_reals_alike<X, Weight, Bias>();
  return express<name, ShapeOf<X>, ElementOf<X>>(
      untyped::group_norm(x.value(), groups, {weight.value(), bias.value()}, eps), x);
}

/// Without `groups`, each channel is one.
template <auto channels, bool affine, Real T, int... groups>
struct GroupNormLayer {
  using Vector = ParameterIf<affine, Shape<channels>, T>;

  GroupNormLayer() : GroupNormLayer(Sizes()) {}
  GroupNormLayer(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : GroupNormLayer(Vector(init::constant(1), sizes), Vector(init::constant(0), sizes), 1e-5) {}
  GroupNormLayer(Vector gains, Vector shifts, double epsilon)
      : weight(std::move(gains)), bias(std::move(shifts)), eps(epsilon) {}

  template <Expression X>
  auto operator()(const X& x, FUSEGRAD_CALLER) const {
    static_assert(fits<rule::PerChannel, ShapeOf<X>, Shape<channels>>,
                  "the input must be [batch, channels, ...], with the channels of the norm");
    return detail::group_norm<"group_norm">(x, {groups...}, weight, bias, eps);
  }

  BOOST_HANA_DEFINE_STRUCT(GroupNormLayer, (Vector, weight), (Vector, bias), (double, eps));
};

template <Expression X, OptionalExpression... Vectors>
auto batch_norm(const X& x, const untyped::Statistics& running, const untyped::Affine& affine,
                const BatchNormOptions& options) {
  static_assert((fits<rule::PerChannel, ShapeOf<X>, typename Vectors::ShapeOf> && ...),
                "batch_norm: the input must be [batch, channels, ...], with the channels of the statistics and gains");
  require_reals_alike<X, Vectors...>();
  return express<"batch_norm", ShapeOf<X>, ElementOf<X>>(untyped::batch_norm(x.value(), running, affine, options), x);
}

}  // namespace detail

/// Over as many last axes as `weight` has, or over the last one.
template <Expression X, OptionalExpression Weight = Absent, OptionalExpression Bias = Absent>
auto layer_norm(const X& x, const Weight& weight = {}, const Bias& bias = {}, double eps = 1e-5, FUSEGRAD_CALLER) {
  static_assert(detail::fits<detail::rule::Trailing, ShapeOf<X>, typename Weight::ShapeOf> &&
                    detail::fits<detail::rule::Trailing, ShapeOf<X>, typename Bias::ShapeOf>,
                "layer_norm: the weight and the bias must have the shape of the input's last axes");
  detail::require_reals_alike<X, Weight, Bias>();
  return detail::express<"layer_norm", ShapeOf<X>, ElementOf<X>>(
      detail::untyped::layer_norm(x.value(), {weight.value(), bias.value()}, eps), x);
}

/// Likewise, by the root of the mean square alone.
template <Expression X, OptionalExpression Weight = Absent>
auto rms_norm(const X& x, const Weight& weight = {}, double eps = std::numeric_limits<Working<ElementOf<X>>>::epsilon(),
              FUSEGRAD_CALLER) {
  static_assert(detail::fits<detail::rule::Trailing, ShapeOf<X>, typename Weight::ShapeOf>,
                "rms_norm: the weight must have the shape of the input's last axes");
  detail::require_reals_alike<X, Weight>();
  return detail::express<"rms_norm", ShapeOf<X>, ElementOf<X>>(
      detail::untyped::rms_norm(x.value(), weight.value(), eps), x);
}

/// For each sample of [batch, channels, ...], over each of so many groups of consecutive channels. The weight and the
/// bias have an element for each channel.
template <int groups, Expression X, OptionalExpression Weight = Absent, OptionalExpression Bias = Absent>
auto group_norm(const X& x, const Weight& weight = {}, const Bias& bias = {}, double eps = 1e-5, FUSEGRAD_CALLER) {
  static_assert(groups > 0 && detail::fits<detail::rule::Scale, ShapeOf<X>, detail::At<1, 1, std::max(groups, 1)>>,
                "group_norm: the input must be [batch, channels, ...], and the groups must divide the channels");
  return detail::group_norm<"group_norm">(x, groups, weight, bias, eps);
}

/// The same over each channel.
template <Expression X, OptionalExpression Weight = Absent, OptionalExpression Bias = Absent>
auto instance_norm(const X& x, const Weight& weight = {}, const Bias& bias = {}, double eps = 1e-5, FUSEGRAD_CALLER) {
  return detail::group_norm<"instance_norm">(x, {}, weight, bias, eps);
}

/// Over all axes but axis 1. In training it goes by the batch, and each step that computes it moves the running
/// statistics once. In evaluation it goes by those.
template <Expression X, ShapeType S, Real T, Name mean, Name var, OptionalExpression Weight = Absent,
          OptionalExpression Bias = Absent>
auto batch_norm(const X& x, const State<S, T, mean>& running_mean, const State<S, T, var>& running_var,
                const Weight& weight = {}, const Bias& bias = {}, const BatchNormOptions& options = {},
                FUSEGRAD_CALLER) {
  return detail::batch_norm<X, State<S, T>, Weight, Bias>(x, {running_mean.value(), running_var.value()},
                                                          {weight.value(), bias.value()}, options);
}

namespace nn {

template <auto width, Real T = float>
struct LayerNorm {
  using Vector = Parameter<Shape<width>, T>;

  LayerNorm() : LayerNorm(Sizes()) {}
  LayerNorm(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : LayerNorm(Vector(init::constant(1), sizes), Vector(init::constant(0), sizes), 1e-5) {}
  LayerNorm(Vector gains, Vector shifts, double epsilon)
      : weight(std::move(gains)), bias(std::move(shifts)), eps(epsilon) {}

  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return layer_norm(x, weight, bias, eps); }

  BOOST_HANA_DEFINE_STRUCT(LayerNorm, (Vector, weight), (Vector, bias), (double, eps));
};

template <auto width, Real T = float>
struct RMSNorm {
  using Vector = Parameter<Shape<width>, T>;

  RMSNorm() : RMSNorm(Sizes()) {}
  RMSNorm(const Sizes& sizes)  // NOLINT(*-explicit-*): as for Linear
      : RMSNorm(Vector(init::constant(1), sizes), std::numeric_limits<T>::epsilon()) {}
  RMSNorm(Vector gains, double epsilon) : weight(std::move(gains)), eps(epsilon) {}

  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return rms_norm(x, weight, eps); }

  BOOST_HANA_DEFINE_STRUCT(RMSNorm, (Vector, weight), (double, eps));
};

template <int groups, auto channels, Real T = float>
using GroupNorm = detail::GroupNormLayer<channels, true, T, groups>;

struct InstanceNormOptions {
  bool affine = false;  ///< Whether it has a weight and a bias.
};

/// PyTorch's InstanceNorm1d, 2d and 3d in one, without running statistics.
template <auto channels, InstanceNormOptions options = InstanceNormOptions{}, Real T = float>
struct InstanceNorm : detail::GroupNormLayer<channels, options.affine, T> {
  using InstanceNorm::GroupNormLayer::GroupNormLayer;
};

/// PyTorch's BatchNorm1d, 2d and 3d in one.
template <auto channels, Real T = float>
struct BatchNorm {
  using Vector = Parameter<Shape<channels>, T>;
  using Statistic = State<Shape<channels>, T>;
  using Count = State<Shape<>, std::int64_t>;

  BatchNorm() : BatchNorm(Sizes()) {}
  BatchNorm(const Sizes& sizes, const BatchNormOptions& options = {})  // NOLINT(*-explicit-*): as for Linear
      : BatchNorm(Vector(init::constant(1), sizes), Vector(init::constant(0), sizes), Statistic(sizes),
                  Statistic(init::constant(1), sizes), Count(), options.mode, options.momentum, options.eps,
                  options.per_rank) {}
  BatchNorm(Vector gains, Vector shifts, Statistic means, Statistic variances, Count batches, Mode first_mode,
            double share, double epsilon, bool by_shard = false)
      : weight(std::move(gains)),
        bias(std::move(shifts)),
        running_mean(std::move(means)),
        running_var(std::move(variances)),
        num_batches_tracked(std::move(batches)),
        mode(first_mode),
        momentum(share),
        eps(epsilon),
        per_rank(by_shard) {}

  template <Expression X>
  auto operator()(const X& x, FUSEGRAD_CALLER) const {
    return detail::batch_norm<X, Vector>(x, {running_mean.value(), running_var.value(), num_batches_tracked.value()},
                                         {weight.value(), bias.value()}, {mode, momentum, eps, per_rank});
  }

  BOOST_HANA_DEFINE_STRUCT(BatchNorm, (Vector, weight), (Vector, bias), (Statistic, running_mean),
                           (Statistic, running_var), (Count, num_batches_tracked), (Mode, mode), (double, momentum),
                           (double, eps), (bool, per_rank));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/normalization-inl.hpp>
#endif
