// Rotary position embedding (Su and others, 2021).
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

struct RotaryOptions {
  double base = 10000;       ///< Pair i of a width w turns by position / base^(2 i / w).
  bool interleaved = false;  ///< Pairs are neighbours. Otherwise feature i is paired with i + w / 2, as in Llama.
};

namespace detail {
namespace untyped {

/// Without a value for the `positions`, they count from 0.
FUSEGRAD_FUNC ir::Value rotary_embedding(const ir::Value& x, const ir::Value& positions, const RotaryOptions& options);

}  // namespace untyped

template <Expression X>
auto rotary_embedding(const X& x, const ir::Value& positions, const RotaryOptions& options) {
  require_floating<ElementOf<X>>();
  static_assert(fits<rule::Along, ShapeOf<X>, At<-2>> && fits<rule::Scale, ShapeOf<X>, At<-1, 1, 2>>,
                "rotary_embedding: the input must be [..., length, width], with an even width");
  return express<"rotary_embedding", ShapeOf<X>, ElementOf<X>>(untyped::rotary_embedding(x.value(), positions, options),
                                                               x);
}

}  // namespace detail

/// Turns pairs of features of [..., length, width] by angles that grow with their position along the length.
template <Expression X>
auto rotary_embedding(const X& x, const RotaryOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::rotary_embedding(x, {}, options);
}

/// The same for given `positions`, which broadcast to [..., length].
template <Expression X, Expression Positions>
auto rotary_embedding(const X& x, const Positions& positions, const RotaryOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::rotary_embedding(x, positions.value(), options);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/rotary-inl.hpp>
#endif
