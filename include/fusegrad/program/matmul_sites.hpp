// Tells the tuner which launches belong to which matmul.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/targets/common/backend.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::pipeline {

inline std::vector<MatmulSite> find_matmul_sites(const compiler::Assembly& assembly,
                                                 const targets::CostModel& cost_model) {
  std::map<std::string, MatmulSite> sites;
  std::map<compiler::Tensor, MatmulSite*> makers;  // of partial sums
  std::size_t stage = 0;
  const auto count_launch = [&](MatmulSite& site) {
    if (site.stages.empty() || site.stages.back() != stage) site.stages.push_back(stage);
  };
  const auto visit = [&](const compiler::Task& task) {
    const std::vector<TileChoice> candidates =
        task.domain.schedule == compiler::Schedule::matmul ? cost_model.candidates(task) : std::vector<TileChoice>();
    MatmulSite* const site = candidates.empty()
                                 ? nullptr
                                 : &sites.try_emplace(candidates[0].matmul, MatmulSite{candidates, {}}).first->second;
    for (const compiler::Instruction& value : task.values) {
      if (site != nullptr && value.writes() && task.domain.splits > 1) makers[value.tensor()] = site;
      if (const auto maker = makers.find(value.tensor()); maker != makers.end()) count_launch(*maker->second);
    }
    if (site != nullptr) count_launch(*site);
  };
  for (const compiler::Piece& piece : assembly.pieces) {
    stage += piece.launches() - piece.module.kernels.size();  // a user's kernel
    for (const compiler::Kernel& kernel : piece.module.kernels) {
      if (!piece.loop) std::ranges::for_each(kernel.independent(), visit);
      ++stage;
    }
  }
  std::vector<MatmulSite> all;
  all.reserve(sites.size());
  for (auto& [name, site] : sites) all.push_back(std::move(site));
  return all;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::pipeline
