#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/random.hpp>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// The name of a Custom node around each mask, by which scoring sees that dropout is on.
inline constexpr std::string_view dropout_mask = "dropout";

namespace untyped {

using Bernoulli = ir::Value (*)(const ir::Value& key, const Dims& shape, double probability);

FUSEGRAD_FUNC ir::Value dropout(const ir::Value& x, const ir::Value& key, double p, Mode mode,
                                Bernoulli draw = random_bernoulli);

}  // namespace untyped
}  // namespace detail

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p). In evaluation it changes nothing.
template <Expression X>
auto dropout(const X& x, const Generator& generator, double p = 0.5, Mode mode = Mode::training, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return detail::express<"dropout", ShapeOf<X>, ElementOf<X>>(
      detail::untyped::dropout(x.value(), generator.value(), p, mode), x);
}

namespace nn {

struct Dropout {
  Dropout() : Dropout(0.5) {}
  explicit Dropout(double share, Mode first_mode = Mode::training, Generator source = {})
      : p(share), mode(first_mode), generator(std::move(source)) {}

  auto operator()(const Expression auto& x, FUSEGRAD_CALLER) const { return dropout(x, generator, p, mode); }

  BOOST_HANA_DEFINE_STRUCT(Dropout, (double, p), (Mode, mode), (Generator, generator));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/dropout-inl.hpp>
#endif
