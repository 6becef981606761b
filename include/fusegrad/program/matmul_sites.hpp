// Tells the tuner which launches belong to which matmul.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/passes/pack.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/targets/common/backend.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::pipeline {

/// Finds or adds it. A task that offers the tuner no choice has none.
inline MatmulSite* site_of(const compiler::Task& task, const targets::CostModel& cost_model,
                           std::map<std::string, MatmulSite>& sites) {
  if (task.domain.schedule != compiler::Schedule::matmul) return nullptr;
  const std::vector<TileChoice> candidates = cost_model.candidates(task);
  if (candidates.empty()) return nullptr;
  return &sites.try_emplace(candidates[0].matmul, MatmulSite{candidates, {}}).first->second;
}

inline std::vector<MatmulSite> find_matmul_sites(const compiler::Assembly& assembly,
                                                 const targets::CostModel& cost_model) {
  std::map<std::string, MatmulSite> sites;
  std::map<compiler::Tensor, MatmulSite*> makers;  // of partial sums
  std::size_t stage = 0;
  const auto visit = [&](const compiler::Task& task, double share) {
    MatmulSite* const site = site_of(task, cost_model, sites);
    for (const compiler::Instruction& value : task.values) {
      if (site != nullptr && value.writes() && task.domain.splits > 1) makers[value.tensor()] = site;
      if (const auto maker = makers.find(value.tensor()); maker != makers.end())
        maker->second->stages.try_emplace(stage, maker->second == site ? 0 : 1);
    }
    if (site != nullptr) site->stages[stage] += share;
  };
  for (const compiler::Piece& piece : assembly.pieces) {
    stage += piece.launches() - piece.module.kernels.size();  // a user's kernel
    for (const compiler::Kernel& kernel : piece.module.kernels) {
      const std::span tasks = piece.loop ? std::span<const compiler::Task>() : kernel.independent();
      const auto cost = [&](const compiler::Task& task) { return std::max(cost_of(task, piece.module.sizes), 1.0); };
      const double total = std::transform_reduce(tasks.begin(), tasks.end(), 0.0, std::plus(), cost);
      for (const compiler::Task& task : tasks) visit(task, cost(task) / total);
      ++stage;
    }
  }
  std::vector<MatmulSite> all;
  all.reserve(sites.size());
  for (auto& [name, site] : sites) all.push_back(std::move(site));
  return all;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::pipeline
