#pragma once

#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <map>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What one launch of a plan should do.
struct KernelTrace {
  std::vector<plan::Port> arguments;  ///< The tensors in its leading arguments; the status and numbers may follow.
  ir::Graph graph;                    ///< Its inputs are named after arguments, and are their contents beforehand.
  std::vector<std::size_t> written;   ///< For each of the graph's outputs, the argument that holds it afterwards.
  /// For each output that is only a part of its argument, a view that shows it, of an input named "whole".
  std::map<std::size_t, ir::Value> parts;
  std::vector<std::string> operations;
  std::vector<std::string> formulas;  ///< A line for each result.
  std::vector<std::string> schedules;
  std::vector<std::string> why_unfused;  ///< Why its work is not part of earlier kernels.
  std::vector<Size> multiply_adds;       ///< For each of its matmuls.
  std::vector<Size> bytes;               ///< For each tensor that it reads, and each that it writes.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
