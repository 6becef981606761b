// A loop in stages as a module of its own, and the copies of its weights.
#pragma once

#include <fusegrad/compiler/loops/kernel_module.hpp>
#include <fusegrad/compiler/loops/stages.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The matrix as its matmuls read it.
inline ir::Value packed(const ir::Value& matrix, const WeightTiling& way, std::int64_t least_panels) {
  const std::int64_t n = matrix->shape()[1].factor();
  const std::int64_t panels = std::max(ceil_div(n, way.panel), least_panels);
  const ir::Value padded =
      ir::pad(ir::pad(matrix, 0, 0, way.depth - matrix->shape()[0].factor()), 1, 0, (panels * way.panel) - n);
  return ir::transpose(ir::reshape(padded, {way.depth, panels, way.panel}), {1, 0, 2});
}

inline ir::Value unpacked(const ir::Value& panels, const Dims& shape) {
  const ir::Value padded = ir::merge_axes(ir::transpose(panels, {1, 0, 2}), 1);
  return ir::slice(ir::slice(padded, 0, 0, shape[0].factor()), 1, 0, shape[1].factor());
}

/// `matrices` are the loop's weights as they were before they were packed.
inline LoopMeaning meaning_of(const StagedLoop& loop, const OpenLoop& open, std::span<const ir::Value> matrices,
                              const ir::Value& count) {
  LoopMeaning meaning{{.kept = {count}}};
  ir::LoopParts parts;
  NodeMap<ir::Value> stand_ins;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const ir::Value matrix = stand_ins[matrices[i].get()] = unpacked(loop.weights[i], matrices[i]->shape());
    if (matrices[i]->is<ir::op::Transpose>()) stand_ins[matrices[i]->operands[0].get()] = ir::transpose(matrix);
  }
  for (const OpenLoop::State& state : open.states) {
    meaning.written.push_back(loop.last_states[parts.states.size()].get());
    stand_ins[state.now.get()] =
        parts.states.emplace_back(ir::Passed{state.now, ir::argument(state.now->type)}).argument;
  }
  for (const auto& [whole, slice, index] : open.inputs) parts.sequences.push_back({whole, slice});
  for (const OpenLoop::Sequence& output : open.outputs) meaning.written.push_back(output.whole.get());
  parts.nexts.resize(open.states.size());
  parts.outputs.resize(open.outputs.size());
  take_results(parts, substitute(open.results(), stand_ins));
  meaning.graph.outputs = put_together({.length = loop.length, .backwards = loop.backwards}, count, std::move(parts));
  return meaning;
}

/// Its tasks are there for their names, tensors and counts. The target lowers the loop itself.
inline Kernel kernel_of(const StagedLoop& loop) {
  Kernel kernel;
  for (const StagedLoop::Matmul& matmul : loop.matmuls) {
    const StagedLoop::Slot& product = loop.slots[matmul.product];
    const tile::LocalMatmul op{matmul.operand, loop.weights[matmul.weights].get(), loop.slots[matmul.operand].width,
                               false};
    kernel.add({.domain = {.schedule = Schedule::mlp_stage, .m = loop.rows, .n = product.width},
                .values = {{op, {}, product.element}, {tile::LocalStore{matmul.product}, {0}, product.element}}});
  }
  for (const std::vector<StagedLoop::Stage>* stages : {&loop.stages, &loop.entering, &loop.leaving}) {
    for (const StagedLoop::Stage& stage : *stages) kernel.add(stage.task);
  }
  return kernel;
}

inline Module module_of(const StagedLoop& loop, const OpenLoop& open, const SizeValues& sizes) {
  std::vector<ir::Value> roots = open.results();
  for (const std::vector<ir::Value>* leaves : {&loop.weights, &loop.last_states})
    std::ranges::copy(*leaves, std::back_inserter(roots));
  for (const OpenLoop::State& state : open.states) roots.push_back(state.now);
  for (const OpenLoop::Sequence& input : open.inputs) roots.push_back(input.whole);
  for (const OpenLoop::Sequence& output : open.outputs) roots.push_back(output.whole);
  return module_of(kernel_of(loop), std::move(roots), loop.meaning, sizes);
}

inline KernelTrace trace(const Module& module, const StagedLoop& loop, const TensorNames& names) {
  const Kernel& kernel = module.kernels[0];
  KernelTrace result;
  result.operations = operations_of(kernel);
  result.schedules = {loop.backwards ? "reverse staged loop" : "staged loop"};
  for (const Task& task : kernel.tasks) std::ranges::copy(describe(task, names), std::back_inserter(result.formulas));
  add_meaning(kernel, loop.meaning, names, result);
  for (const Tensor tensor : kernel.tensors) result.bytes.push_back(byte_count(tensor->type));
  const Size steps = loop.length == std::numeric_limits<std::int32_t>::max() ? 1 : loop.length;
  for (const StagedLoop::Matmul& matmul : loop.matmuls)
    result.multiply_adds.push_back(steps * loop.rows * loop.slots[matmul.operand].width *
                                   loop.slots[matmul.product].width);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
