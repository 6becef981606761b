// A user's kernel as a piece of a step, between the modules that make its operands and read its results.
#pragma once

#include <fusegrad/compiler/tile/trace_types.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct UserPiece {
  ir::Value node;
  plan::Launch launch;
};

/// `buffers` are those of its operands, its results and its scratch.
inline plan::Launch launch_of(const ir::UserKernel& kernel, std::vector<plan::Argument> buffers) {
  plan::UserLaunch own{kernel.source, kernel.global, kernel.local, kernel.sizes};
  if (kernel.clears) {
    for (const TensorType& result : kernel.results) own.cleared.push_back(byte_count(result));
    std::ranges::copy(kernel.scratch, std::back_inserter(own.cleared));
  }
  return {.kernel = kernel.name, .arguments = std::move(buffers), .grids = {}, .user = std::move(own)};
}

inline KernelTrace trace(const UserPiece& piece) {
  KernelTrace trace;
  std::vector<ir::Value> operands;
  const auto add_argument = [&](std::string_view kind, std::size_t number, const TensorType& type) {
    trace.arguments.push_back({fmt::format("{} {}", kind, number), type});
    trace.bytes.push_back(byte_count(type));
  };
  for (const ir::Value& operand : piece.node->operands) {
    add_argument("operand", operands.size(), operand->type);
    operands.push_back(ir::input(trace.arguments.back().name, operand->type));
  }
  trace.graph.outputs = ir::all_results(ir::make(piece.node->operation, std::move(operands), {}));
  for (const ir::Value& result : trace.graph.outputs) {
    add_argument("result", trace.written.size(), result->type);
    trace.written.push_back(trace.arguments.size() - 1);
  }
  trace.operations = trace.formulas = {ir::to_string(piece.node->operation)};
  trace.schedules = {"user's kernel"};
  return trace;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
