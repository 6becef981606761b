// The run-time sizes that a module can serve, and the width of its indices.
#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/core/requirement.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Limits {
  bool wide_indices = false;
  std::int64_t max_batch = std::numeric_limits<std::int64_t>::max();
  std::vector<Requirement> requirements{};  ///< For all that is no limit on the batch alone.

  void add(const Requirement& rule) {
    const auto like = std::ranges::find_if(requirements, [&](const Requirement& other) {
      return other.low.unit() == rule.low.unit() && other.high == rule.high && other.what == rule.what;
    });
    like == requirements.end() ? requirements.push_back(rule) : void(like->low = std::max(like->low, rule.low));
  }

  void add(const Limits& other) {
    wide_indices = wide_indices || other.wide_indices;
    max_batch = std::min(max_batch, other.max_batch);
    for (const Requirement& rule : other.requirements) add(rule);
  }
};

/// Indices are 32 bits wide, which is much faster on GPUs, unless a tensor needs more at the sizes to tune for.
inline Limits limits_of(std::span<const ir::Value> order, const SizeValues& sizes) {
  constexpr std::int64_t overshoot = std::int64_t{1} << 24;  // of a loop counter, past the end of its axis
  constexpr std::int64_t narrow = std::numeric_limits<std::int32_t>::max() - overshoot;
  constexpr std::int64_t wide = std::int64_t{1} << 56;

  Limits limits;
  limits.wide_indices = std::ranges::any_of(order, [&](const ir::Value& x) { return x->count().at(sizes) > narrow; });
  const std::int64_t most = limits.wide_indices ? wide : narrow;
  const auto limit = [&](Size count) {
    if (count.is_fixed() || count.factor() < 0) return;
    if (std::ranges::count(count.factors(), Size::batch()) != count.degree()) {
      limits.add({"an index of the kernels", count, most, 1, ErrorCode::unsupported});
      return;
    }
    const std::int64_t room = most / count.factor();
    const double root = std::pow(static_cast<double>(room), 1.0 / static_cast<double>(count.degree()));
    limits.max_batch = std::min(limits.max_batch, static_cast<std::int64_t>(root));
  };
  for (const ir::Value& value : order) limit(value->count());
  for (const auto& [name, value] : sizes.entries()) limit(name);
  return limits;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
