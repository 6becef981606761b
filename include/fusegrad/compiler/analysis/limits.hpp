// The batch sizes that a module can serve, and the width of its indices.
#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/compiler/tile/domain.hpp>
#include <limits>
#include <tuple>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Limits {
  bool wide_indices = false;
  std::int64_t min_batch = 0;
  std::int64_t max_batch = std::numeric_limits<std::int64_t>::max();
};

/// Indices are 32 bits wide, which is much faster on GPUs, unless a tensor needs more at the batch size to tune for.
inline Limits limits_of(std::span<const ir::Value> order, std::int64_t batch) {
  constexpr std::int64_t overshoot = std::int64_t{1} << 24;  // of a loop counter, past the end of its axis
  constexpr std::int64_t narrow = std::numeric_limits<std::int32_t>::max() - overshoot;
  constexpr std::int64_t wide = std::int64_t{1} << 56;

  Limits limits;
  limits.wide_indices = std::ranges::any_of(order, [&](const ir::Value& x) { return x->count().at(batch) > narrow; });
  const std::int64_t most = limits.wide_indices ? wide : narrow;
  for (const ir::Value& value : order) {
    const auto* check = value->as<ir::op::Check>();
    const bool names_batch = value->is<ir::op::SizeOf>() || (check != nullptr && !check->limit.is_fixed());
    if (const Size count = names_batch && value->count().is_fixed() ? Size::batch() : value->count();
        !count.is_fixed()) {
      const std::int64_t room = most / count.factor();
      const double root = std::pow(static_cast<double>(room), 1.0 / count.power());
      limits.max_batch = std::min(limits.max_batch, static_cast<std::int64_t>(root));
    }
    const auto* reduce = value->as<ir::op::Reduce>();
    const bool needs_one = reduce != nullptr && ir::needs_an_element(reduce->kind);
    if (needs_one && !domain_of(*value).k.is_fixed()) limits.min_batch = 1;
    // An index that fails its check is still used, so the table must have an element.
    if (value->is<ir::op::Gather, ir::op::Scatter>()) {
      const auto& [table, indices] = value->is<ir::op::Gather>() ? std::tie(value->operands[0], value->operands[1])
                                                                 : std::tie(value, value->operands[0]);
      if (!table->count().is_fixed() && indices->count().is_fixed()) limits.min_batch = 1;
    }
  }
  return limits;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
