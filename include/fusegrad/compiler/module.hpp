// A graph without loops, compiled to kernels of tile programs over known buffers.
#pragma once

#include <fusegrad/compiler/analysis/limits.hpp>
#include <fusegrad/compiler/passes/buffer_assignment.hpp>
#include <fusegrad/compiler/passes/fuse.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Module {
  std::vector<ir::Value> inputs{};  ///< These two as in the source graph, where some may be unused.
  std::vector<ir::Value> states{};
  ir::Graph graph{};  ///< Simplified. Its kept nodes are the checks.
  std::vector<Group> groups{};
  std::vector<Kernel> kernels{};
  Homes buffers{};
  std::vector<plan::Scratch> scratch{};
  Limits limits{};
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
