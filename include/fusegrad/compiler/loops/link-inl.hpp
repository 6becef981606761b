#pragma once

#include <fusegrad/compiler/loops/checks.hpp>
#include <fusegrad/compiler/loops/cutter.hpp>
#include <fusegrad/compiler/loops/link.hpp>
#include <fusegrad/compiler/pipeline.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Appends the pieces for one simplified graph: a step, or a body.
class Linker {
 public:
  Linker(ir::Graph graph, Assembly& assembly, const TargetInfo& target, const Settings& settings)
      : graph_(std::move(graph)),
        assembly_(&assembly),
        target_(&target),
        settings_(settings),
        demand_(graph_),
        cutter_(demand_, assembly) {}

  void link(std::vector<plan::Argument> destinations) {
    for (const ir::Value& value : demand_.order()) {
      if (value->body() != nullptr) add_loop(value);
    }
    add_module({cutter_.rest(graph_), std::move(destinations)});
  }

 private:
  /// A Loop, then its ReverseLoops. They share a tape, so either all run inside kernels or none does.
  struct Family {
    std::vector<ir::Value> nodes;
    std::vector<OpenLoop> loops{};
    std::optional<KernelLoops> kernels{};
    ir::Value meaning{};      ///< The Loop, with its operands in memory.
    std::size_t forward = 0;  ///< Its place among the plan's loops.
  };

  void add_module(Cutting cutting) {
    cutting.graph.kept.push_back(assembly_->batch_witness());
    assembly_->add(compile(AnalyzedGraph(std::move(cutting.graph)), *target_, settings_), cutting.destinations);
  }

  void add_loop(const ir::Value& node) {
    compute_operands(*node);
    const ir::Node& forward = ir::forward_of(*node);
    Family& family = node->is<ir::op::Loop>() ? families_[&forward] = open_family(node) : families_.at(&forward);
    const auto member = static_cast<std::size_t>(std::ranges::find(family.nodes, node) - family.nodes.begin());
    const std::size_t index = assembly_->loops.size();
    if (member == 0) family.forward = index;

    const ir::op::Loop& how = *forward.as<ir::op::Loop>();
    plan::Loop loop{.first_stage = assembly_->launches,
                    .length = how.length,
                    .count = known_count(*forward.operands[0]).value_or(0),
                    .has_reverse = member == 0 && family.nodes.size() > 1,
                    .checkpoint = how.checkpoint};
    if (member > 0) loop.reverses = family.forward;
    if (member == 0 && !known_count(*node->operands[0]))
      loop.given = assembly_->place_of(*cutter_.storage(node->operands[0]));
    assembly_->loops.emplace_back();  // reserves its place before the loops inside it
    family.kernels ? add_kernel(family, *family.kernels, member, loop) : add_body(family.loops[member], loop);
    loop.end_stage = assembly_->launches;
    assembly_->loops[index] = std::move(loop);
    settle_results(family, member);
  }

  static std::optional<Size> known_count(const ir::Node& count) {
    if (const auto* size = count.as<ir::op::SizeOf>()) return size->size;
    const auto* constant = count.as<ir::op::Constant>();
    if (constant == nullptr) return std::nullopt;
    return std::get<std::int64_t>(constant->value);
  }

  void compute_operands(const ir::Node& loop) {
    std::vector<ir::Value> whole;
    std::vector<ir::Value> viewed;
    if (loop.is<ir::op::Loop>() && !known_count(*loop.operands[0])) whole.push_back(loop.operands[0]);
    for (std::size_t i = 1; i < loop.operands.size(); ++i) {
      const bool is_invariant = i > loop.body()->states + loop.body()->sequences;
      if (demand_.needs_operand(loop, i)) (is_invariant ? viewed : whole).push_back(loop.operands[i]);
    }
    if (Cutting cutting = cutter_.before_loop(whole, viewed); !cutting.destinations.empty())
      add_module(std::move(cutting));
  }

  /// The node's operands in terms of what is in memory, with zeros for those that are not needed.
  [[nodiscard]] std::vector<ir::Value> operands_of(const ir::Node& loop) const {
    std::vector<ir::Value> operands = loop.operands;
    for (std::size_t i = loop.is<ir::op::Loop>() ? 0 : 1; i < operands.size(); ++i) {
      operands[i] = demand_.needs_operand(loop, i) ? cutter_.cut({operands[i]})[0] : ir::constant_like(operands[i], 0);
    }
    return operands;
  }

  Family open_family(const ir::Value& loop) {
    Family family{.nodes = {loop}, .meaning = with_operands(loop, operands_of(*loop))};
    std::ranges::copy(demand_.of(*loop).reverses, std::back_inserter(family.nodes));
    NodeMap<ir::Value> stand_ins;
    for (const ir::Value& node : family.nodes) family.loops.push_back(open(*node, stand_ins));
    const ir::LoopParts parts = ir::parts_of(*family.meaning);
    for (const auto& [outside, argument] : parts.invariants) stand_ins[argument.get()] = outside;

    const auto substitute = [&](const ir::Value& old, std::vector<ir::Value> operands) {
      if (stand_ins.contains(old.get())) return stand_ins.at(old.get());
      return with_operands(old, std::move(operands));
    };
    transform(family.loops, [&](const ir::Graph& bodies) { return simplify(rewrite(bodies, substitute)); });
    const auto new_leaf = [&](const TensorType& type) { return assembly_->new_leaf("shares", type); };
    if (settings_.fuse) family.kernels = into_kernels(family.loops, loop->as<ir::op::Loop>()->length, new_leaf);
    const auto fits = [&](const LoopProgram& program) { return count_buffers(program) <= settings_.most_buffers; };
    if (family.kernels && !std::ranges::all_of(family.kernels->programs, fits)) family.kernels.reset();
    return family;
  }

  /// In the result, states and slices are still the body's arguments. Their replacements are added to `stand_ins`.
  OpenLoop open(const ir::Node& node, NodeMap<ir::Value>& stand_ins) {
    const ir::Body& body = *node.body();
    const std::vector<ir::Value>& results = demand_.of(node).results;
    const auto storage_for = [&](const ir::Value& result) { return result ? cutter_.storage(result) : result; };
    OpenLoop loop;
    for (std::size_t i = 0; i < body.states + body.sequences; ++i) {
      const ir::Value& argument = body.arguments[i];
      if (!demand_.needs_operand(node, i + 1)) {
        stand_ins[argument.get()] = ir::constant_like(argument, 0);
        continue;
      }
      stand_ins[argument.get()] = assembly_->new_leaf(i < body.states ? "state" : "slice", argument->type);
      const ir::Value operand = cutter_.storage(node.operands[i + 1]);
      if (i < body.states) {
        loop.states.push_back({operand, argument, body.results[i], storage_for(results[i]), i});
      } else {
        loop.inputs.push_back({operand, argument, i});
      }
    }
    for (std::size_t i = body.states; i < results.size(); ++i) {
      if (results[i]) loop.outputs.push_back({cutter_.storage(results[i]), body.results[i], i});
    }
    return loop;
  }

  void add_body(const OpenLoop& open, plan::Loop& loop) {
    std::vector<plan::Argument> destinations;
    for (const auto& [first, now, next, last, index] : open.states) {
      destinations.push_back(assembly_->new_scratch());
      loop.carries.push_back({byte_count(now->type), assembly_->place_of(*first),
                              assembly_->allocate(last ? *last : *assembly_->new_leaf("last", now->type)),
                              assembly_->place_of(*now).index, destinations.back().index});
    }
    for (const auto& [whole, slice, index] : open.inputs) {
      loop.inputs.push_back({byte_count(slice->type), assembly_->place_of(*whole), assembly_->allocate(*slice).index});
    }
    for (const auto& [whole, slice, index] : open.outputs) {
      destinations.push_back(assembly_->allocate(*assembly_->new_leaf("slice", slice->type)));
      loop.outputs.push_back({byte_count(slice->type), assembly_->allocate(*whole), destinations.back().index});
    }
    Linker({.outputs = open.results()}, *assembly_, *target_, settings_).link(std::move(destinations));
  }

  void add_kernel(const Family& family, const KernelLoops& kernels, std::size_t member, plan::Loop& loop) {
    using Role = plan::Argument::Role;
    const ir::Value& node = family.nodes[member];
    const std::size_t index = assembly_->loops.size() - 1;
    KernelLoop kernel{kernels.programs[member], {{Role::count, index}, {Role::stride, index}}};
    const plan::Argument tape = assembly_->new_scratch();
    if (member > 0) kernel.arguments.push_back({Role::scratch, assembly_->loops[family.forward].tape.value_or(0)});
    if (kernel.program.has_reverse) kernel.arguments.push_back(tape);
    loop.tape = tape.index;
    loop.state_bytes = kernel.program.task.domain.n * kernel.program.tape_bytes();
    for (const auto& [whole, slice, result] : kernels.loops[member].outputs) {
      loop.outputs.push_back({byte_count(slice->type), assembly_->place_of(*whole)});
    }

    std::vector<ir::Value> operands = operands_of(*node);
    if (member > 0) operands[0] = family.meaning;
    explain_kernel(kernel, kernels, member, with_operands(node, std::move(operands)));
    Module module = module_of(kernel, settings_.batch);
    std::vector<plan::Argument> destinations;
    destinations.reserve(module.graph.outputs.size());
    for (const ir::Value& output : module.graph.outputs) destinations.push_back(assembly_->allocate(*output));
    assembly_->add(std::move(module), destinations).loop = std::move(kernel);
  }

  void settle_results(const Family& family, std::size_t member) {
    std::vector<ir::Value> results = demand_.of(*family.nodes[member]).results;
    if (family.kernels) settle_shares(*family.kernels, member, results);
    for (const ir::Value& result : results) {
      if (result) cutter_.settle(result);
    }
  }

  /// Removes from `results` those that are sums of per-row partial sums, and records how to compute them.
  void settle_shares(const KernelLoops& kernels, std::size_t member, std::vector<ir::Value>& results) {
    for (const auto& [loop, state, before] : kernels.shared) {
      if (loop != member || !before.last) continue;
      const ir::Value sums = ir::reduce(ir::Reduction::sum, kernels.loops[loop].states[state].last, {0});
      const Dims& shape = before.now->shape();
      cutter_.settle(std::exchange(results[before.index], {}),
                     ir::reshape(before.first, shape) + ir::reshape(sums, shape));
    }
  }

  ir::Graph graph_;
  Assembly* assembly_;
  const TargetInfo* target_;
  Settings settings_;
  Demand demand_;
  Cutter cutter_;
  NodeMap<Family> families_;
};

FUSEGRAD_FUNC Assembly link(const ir::Graph& source, const TargetInfo& target, const Settings& settings) {
  const AnalyzedGraph graph(source);
  Assembly assembly(graph);
  std::vector<plan::Argument> outputs(source.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = {plan::Argument::Role::output, i};
  if (std::ranges::none_of(graph.order(), [](const ir::Value& x) { return x->body() != nullptr; })) {
    assembly.add(compile(graph, target, settings), outputs);
    return assembly;
  }
  ir::validate(source, graph.order());
  Settings for_parts = settings;
  for_parts.later_updates = source.updates;
  Linker(simplify(lift_checks(source)), assembly, target, for_parts).link(std::move(outputs));
  for (Piece& piece : assembly.pieces) piece.module.limits.wide_indices = assembly.limits.wide_indices;
  return assembly;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
