// Random tensors. Each element is a pure function of a seed, the step, the tensor and its index, so it takes no memory,
// fuses like arithmetic, and is the same on every device and in the backward pass.
#pragma once

#include <array>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

struct UniformOptions {
  double low = 0;
  double high = 1;  ///< Never drawn itself.
};

struct NormalOptions {
  double mean = 0;
  double deviation = 1;
};

namespace detail {

/// The first key for a seed.
FUSEGRAD_FUNC Fill seeded_key(std::uint64_t seed);

namespace untyped {

/// 64 bits as two tensors of `uint32`, the lower first.
using Words = std::array<ir::Value, 2>;

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).
FUSEGRAD_FUNC Words threefry(const Words& key, const Words& counter);

FUSEGRAD_FUNC ir::Value random_uniform(const ir::Value& key, const TensorType& type, const UniformOptions& options);
FUSEGRAD_FUNC ir::Value random_normal(const ir::Value& key, const TensorType& type, const NormalOptions& options);
FUSEGRAD_FUNC ir::Value random_bernoulli(const ir::Value& key, const Dims& shape, double probability);
FUSEGRAD_FUNC ir::Value random_bernoulli(const ir::Value& key, const ir::Value& probabilities);
/// Draws only a word for each row and one for each column, and hashes the two. Any three elements are independent, and
/// each costs a tenth of the usual.
FUSEGRAD_FUNC ir::Value tabulated_bernoulli(const ir::Value& key, const Dims& shape, double probability);
/// [..., count] from [..., classes].
FUSEGRAD_FUNC ir::Value random_categorical(const ir::Value& key, const ir::Value& weights, std::int64_t count);

}  // namespace untyped
}  // namespace detail

/// Where random tensors come from. Its state is one key, which moves on by itself after each step that draws from it.
/// Each tensor that is made from it is another stream, numbered in the order of construction.
///
/// It is state like any other: a model may hold one, `reseed` and `clone` reach it, and saving its value and setting
/// that again resumes the sequence.
class Generator : public State<Shape<>, std::int64_t> {
 public:
  /// Seeded as parameters are: unlike any other, the same in every run, and anew by `reseed`.
  Generator() : State(init::uniform(-0x1p62, 0x1p62)) {}
  explicit Generator(std::uint64_t seed) : State(detail::seeded_key(seed)) {}
  explicit Generator(detail::Variable variable) : State(std::move(variable)) {}

  /// From the next step on, gives what a new generator with this seed would. It rebuilds nothing.
  void seed(std::uint64_t seed) const { detail::write(detail::cell_of(value()), detail::seeded_key(seed)); }
};

template <ShapeType S, Real T = float>
auto random_uniform(const Generator& generator, const UniformOptions& options = {}, const Sizes& sizes = {}) {
  return detail::express<"random_uniform", detail::Canonical<S>, T>(
      detail::untyped::random_uniform(generator.value(), {sizes.resolve(S::value), element_type_of<T>}, options));
}

template <ShapeType S, Real T = float>
auto random_normal(const Generator& generator, const NormalOptions& options = {}, const Sizes& sizes = {}) {
  return detail::express<"random_normal", detail::Canonical<S>, T>(
      detail::untyped::random_normal(generator.value(), {sizes.resolve(S::value), element_type_of<T>}, options));
}

/// True with this probability.
template <ShapeType S>
auto random_bernoulli(const Generator& generator, double probability, const Sizes& sizes = {}) {
  return detail::express<"random_bernoulli", detail::Canonical<S>, bool>(
      detail::untyped::random_bernoulli(generator.value(), sizes.resolve(S::value), probability));
}

/// Each element with a probability of its own.
template <Expression P>
auto random_bernoulli(const Generator& generator, const P& probabilities) {
  detail::require_floating<ElementOf<P>>();
  return detail::express<"random_bernoulli", ShapeOf<P>, bool>(
      detail::untyped::random_bernoulli(generator.value(), probabilities.value()), probabilities);
}

/// `count` independent positions along the last axis, each as likely as its share of the `weights` there. Weights that
/// are negative, not finite or all 0 fail the step.
template <int count, Expression W>
auto random_categorical(const Generator& generator, const W& weights, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<W>>();
  detail::require_axis<-1, ShapeOf<W>>();
  using S = detail::ShapeBy<detail::rule::Gather, ShapeOf<W>, detail::At<-1>, Shape<count>>;
  return detail::express<"random_categorical", S, int>(
      detail::untyped::random_categorical(generator.value(), weights.value(), count), weights);
}

/// One position, without the last axis.
template <Expression W>
auto random_categorical(const Generator& generator, const W& weights, FUSEGRAD_CALLER) {
  return squeeze<-1>(random_categorical<1>(generator, weights));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/random-inl.hpp>
#endif
