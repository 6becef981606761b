// Counts the arithmetic and the traffic of a fused MLP, to compare it with ordinary kernels.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/rows.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// How often a stage computes this value for one row.
inline std::int64_t count_in_row(const Task& stage, const Instruction& value) {
  std::int64_t terms = 1;
  for (const Instruction& other : stage.values) {
    if (const auto* reduce = other.as<tile::Reduce>(); reduce != nullptr && value.axes.contains(Axis::k))
      terms = std::max(terms, reduce->k.factor());
  }
  return !value.axes.contains(Axis::m) ? 0 : value.axes.contains(Axis::n) ? terms * stage.domain.n.factor() : terms;
}

inline MlpWork work_of(const Kernel& kernel, const MlpConfig& config) {
  MlpWork work;
  for (const Task& stage : kernel.tasks) {
    const auto width = static_cast<double>(stage.domain.n.factor());
    for (const Instruction& value : stage.values) {
      const auto bytes = static_cast<double>(config.rounds ? 2 : bytes_of(value.element));
      if (value.is<tile::BatchSum>()) work.bytes_apart += width * bytes;
      if (!value.is<tile::LocalMatmul, tile::WeightGradient>()) {
        work.instructions += static_cast<double>(instructions_for(value) * count_in_row(stage, value));
        continue;
      }
      const auto* matmul = value.as<tile::LocalMatmul>();
      const auto other = static_cast<double>(matmul != nullptr ? matmul->k : stage.domain.m.factor());
      work.matmuls += 1;
      work.multiply_adds += other * width;
      work.bytes_apart += (other + width) * bytes;
    }
  }
  return work;
}

/// Whether the rows that the kernel loads and stores take less time than those that its matmuls and sums would, as
/// kernels of their own. In a deep one, arithmetic hides that time.
inline bool saves_traffic(const Kernel& kernel, Size rows, const MlpConfig& config, const MlpWork& work) {
  constexpr std::int64_t narrow_row = 512;  // a tile of such rows stays in the first-level cache
  constexpr std::int64_t deep = 4;
  std::int64_t bytes = 0;
  std::int64_t matmuls = 0;
  for (const Tensor tensor : kernel.tensors) bytes += width_of(*tensor, rows).value_or(0) * bytes_of(tensor->element());
  for (const Task& stage : kernel.tasks)
    matmuls += std::ranges::count_if(stage.values, &Instruction::is<tile::LocalMatmul>);
  return matmuls >= deep || bytes <= narrow_row || static_cast<double>(bytes * config.traffic_cost) <= work.bytes_apart;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
