// Runs a pool in the kernel of the convolution before it. The matmul's rows are renumbered window by window, so that a
// tile holds whole windows, and its work-group reduces those as soon as it has computed them.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>
#include <fusegrad/compiler/tile/substitute.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace pooling {

/// Whether the index only reorders the digits of the domain's M and K axes, and so reaches each element exactly once.
inline bool reorders_digits(const Index& index, const Domain& domain) {
  std::map<Axis, std::map<Size, Size>> extents;  // by the digit's weight
  Size scale = 1;
  for (const Term& term : std::views::reverse(index.terms)) {
    if (term.scale != std::exchange(scale, scale * term.atom->extent)) return false;
    const Atom* atom = term.atom.get();
    Size weight = 1;
    for (const Atom::Kind kind : {Atom::Kind::remainder, Atom::Kind::quotient}) {
      if (atom->kind != kind) continue;
      const Index& inner = atom->operand;
      if (inner.offset != 0 || inner.terms.size() != 1 || inner.terms[0].scale != 1) return false;
      if (kind == Atom::Kind::quotient) weight = atom->size;
      atom = inner.terms[0].atom.get();
    }
    if (atom->kind != Atom::Kind::axis || !extents[atom->axis].emplace(weight, term.atom->extent).second) return false;
  }
  const auto is_whole = [&](Axis axis) {
    Size next = 1;
    for (const auto& [weight, extent] : extents[axis]) next = weight == next ? next * extent : 0;
    return next == domain.extent(axis);
  };
  return index.offset == 0 && is_whole(Axis::m) && is_whole(Axis::k) && extents.size() == 2;
}

inline bool is_plain(const Task& task) {
  const auto is_special = [](const Instruction& x) {
    return x.updates_state() || x.is<tile::Offset, tile::Check, tile::BatchSum>();
  };
  return task.domain.splits == 1 && task.domain.batch == 1 && std::ranges::none_of(task.values, is_special);
}

inline bool stores(const Task& task, Tensor tensor) {
  return std::ranges::any_of(task.values, [&](const Instruction& x) { return x.writes() && x.tensor() == tensor; });
}

/// The matmul's row that the pool reads at each of its own M and K, if it reads each row once and keeps the columns.
inline std::optional<Index> rows_read(const Task& pool, const Task& matmul) {
  const Domain& domain = pool.domain;
  if (matmul.domain.schedule != Schedule::matmul || !is_plain(matmul) || matmul.domain.n != domain.n ||
      matmul.domain.m != domain.m * domain.k || !domain.k.is_fixed() || matmul.tiling.tile.m % domain.k.factor() != 0)
    return std::nullopt;
  std::optional<Index> rows;
  for (const Instruction& value : pool.values) {
    if (!value.is<tile::Load>() || !stores(matmul, value.tensor())) continue;
    if (value.tensor()->count() != matmul.domain.results()) return std::nullopt;
    const Index own = *value.index() / domain.n;
    if (*value.index() % domain.n != domain[Axis::n] || own != rows.value_or(own)) return std::nullopt;
    rows = own;
  }
  return rows && reorders_digits(*rows, domain) ? rows : std::nullopt;
}

inline Task by_windows(Task matmul, const Index& rows_read, Size window) {
  const Index row = matmul.domain[Axis::m];
  const Index former = substituted(rows_read, {{Axis::m, row / window}, {Axis::k, row % window}});
  for (Instruction& value : matmul.values) value.operation = substituted(value.operation, {{Axis::m, former}});
  return matmul;
}

/// Moves the pool and its matmul into a new kernel, just before the latest kernel that the pool reads from.
inline bool join(Task pool, std::size_t own, std::vector<Kernel>& kernels, std::int64_t most_buffers) {
  const auto feeds_pool = [&](const Task& task) {
    return std::ranges::any_of(pool.values,
                               [&](const Instruction& x) { return x.is<tile::Load>() && stores(task, x.tensor()); });
  };
  while (own > 0 && std::ranges::none_of(kernels[own - 1].tasks, feeds_pool)) --own;
  if (own == 0) return false;
  Kernel& producer = kernels[own - 1];
  if (producer.mlp || producer.tasks.back().is_fused_pool || std::ranges::count_if(producer.tasks, feeds_pool) > 1)
    return false;
  const auto matmul = std::ranges::find_if(producer.tasks, feeds_pool);
  const std::optional<Index> rows = rows_read(pool, *matmul);
  if (!rows) return false;

  Kernel joined;
  joined.add(by_windows(*matmul, *rows, pool.domain.k));
  // One work-item reduces a window, for one vector of columns.
  const std::int64_t vector = std::gcd(std::max<std::int64_t>(matmul->tiling.vector, 4), matmul->tiling.tile.n);
  pool.tiling = {.vector = std::gcd(vector, pool.domain.n.factor())};
  pool.is_fused_pool = true;
  pool.why_unfused = {};
  joined.add(std::move(pool));
  if (std::ssize(joined.tensors) > most_buffers) return false;
  Kernel rest;
  for (const Task& task : producer.tasks) {
    if (&task != &*matmul) rest.add(task);
  }
  producer = std::move(rest);
  kernels.insert(kernels.begin() + static_cast<std::ptrdiff_t>(own) - 1, std::move(joined));
  return true;
}

}  // namespace pooling

inline void fuse_pools(std::vector<Kernel>& kernels, std::int64_t most_buffers) {
  constexpr std::int64_t largest_window = 16;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (kernels[i].tasks.size() != 1) continue;
    const Task& task = kernels[i].tasks[0];
    const bool is_pool =
        task.domain.schedule == Schedule::reduction && task.domain.k.at_most(largest_window) && task.domain.n != 1;
    if (is_pool && pooling::is_plain(task) && pooling::join(task, i, kernels, most_buffers)) kernels[++i] = {};
  }
  std::erase_if(kernels, [](const Kernel& kernel) { return kernel.tasks.empty(); });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
