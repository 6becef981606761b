#pragma once

#include <fusegrad/compiler/loops/checks.hpp>
#include <fusegrad/compiler/loops/cutter.hpp>
#include <fusegrad/compiler/loops/link.hpp>
#include <fusegrad/compiler/loops/restructure.hpp>
#include <fusegrad/compiler/loops/staged_module.hpp>
#include <fusegrad/compiler/pipeline.hpp>
#include <fusegrad/ir/sizes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Appends the pieces for one simplified graph: a step, or a body.
class Linker {
 public:
  /// `serial` is as for `link_serial`, or null.
  Linker(const ir::Graph& graph, Assembly& assembly, const TargetInfo& target, const Settings& settings,
         const PartCompiler* serial)
      : graph_(serial != nullptr ? graph : restructure_loops(graph, target, settings)),
        serial_(serial),
        assembly_(&assembly),
        target_(&target),
        settings_(settings),
        demand_(graph_),
        cutter_(demand_, assembly) {}

  void link(std::vector<plan::Argument> destinations) {
    for (const ir::Value& value : demand_.order()) {
      if (value->body() != nullptr) add_loop(value);
      if (value->is<ir::op::Kernel>()) add_user_kernel(value);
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
    bool has_inner_loops = false;
  };

  void add_module(Cutting cutting) {
    const AnalyzedGraph part(std::move(cutting.graph));
    assembly_->add(serial_ != nullptr ? (*serial_)(part) : compile(part, *target_, settings_), cutting.destinations);
  }

  void add_user_kernel(const ir::Value& node) {
    if (Cutting cutting = cutter_.before_loop(node->operands, {}); !cutting.destinations.empty())
      add_module(std::move(cutting));
    const ir::UserKernel& kernel = *node->as<ir::op::Kernel>()->definition;
    std::vector<plan::Argument> buffers;
    const auto add_unread = [&](const TensorType& type) {
      buffers.push_back(assembly_->allocate(*assembly_->new_leaf("unread", type)));
    };
    for (const ir::Value& operand : node->operands) buffers.push_back(assembly_->place_of(*cutter_.storage(operand)));
    for (std::size_t i = 0; i < kernel.results.size(); ++i) {
      const ir::Value& result = demand_.of(*node).results[i];
      result ? buffers.push_back(assembly_->allocate(*cutter_.storage(result))) : add_unread(kernel.results[i]);
      if (result) cutter_.settle(result);
    }
    for (const Size bytes : kernel.scratch) add_unread({{bytes}, ElementType::uint8});
    assembly_->add(UserPiece{node, launch_of(kernel, std::move(buffers))});
  }

  void add_loop(const ir::Value& node) {
    compute_operands(*node);
    const ir::Node& forward = ir::forward_of(*node);
    Family& family = node->is<ir::op::Loop>() ? families_[&forward] = open_family(node) : families_.at(&forward);
    const auto member = static_cast<std::size_t>(std::ranges::find(family.nodes, node) - family.nodes.begin());
    const std::size_t index = assembly_->loops.size();
    if (member == 0) family.forward = index;

    const ir::op::Loop& how = *forward.as<ir::op::Loop>();
    std::optional<StagedLoop> staged = how.condition ? std::nullopt : in_stages(family, how.length);
    plan::Loop loop{.first_stage = assembly_->launches,
                    .length = how.length,
                    .count = known_count(*forward.operands[0]).value_or(0),
                    .has_reverse = member == 0 && family.nodes.size() > 1,
                    .checkpoint = how.checkpoint,
                    .steps_each = how.steps_each,
                    .backwards = how.backwards};
    if (member > 0) loop.reverses = family.forward;
    if (const auto& states = family.loops[0].states; member == 0 && how.condition)
      loop.condition = std::ranges::find(states, *how.condition, &OpenLoop::State::index) - states.begin();
    if (member == 0 && !known_count(*node->operands[0]))
      loop.given = assembly_->place_of(*cutter_.storage(node->operands[0]));
    assembly_->loops.emplace_back();  // reserves its place before the loops inside it
    if (family.kernels) {
      add_kernel(family, *family.kernels, member, loop);
    } else {
      staged ? add_staged(family.loops[0], std::move(*staged), loop) : add_body(family, member, loop);
    }
    loop.end_stage = assembly_->launches;
    assembly_->loops[index] = std::move(loop);
    settle_results(family, member);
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
    for (const OpenLoop& open : family.loops)
      family.has_inner_loops |= has_loops(ir::topological_order(open.results()));
    const auto new_leaf = [&](const TensorType& type) { return assembly_->new_leaf("shares", type); };
    if (settings_.fuse && !family.loops[0].backwards && !loop->as<ir::op::Loop>()->condition)
      family.kernels = into_kernels(family.loops, loop->as<ir::op::Loop>()->length, new_leaf);
    const auto fits = [&](const LoopProgram& program) { return count_buffers(program) <= settings_.most_buffers; };
    if (family.kernels && !std::ranges::all_of(family.kernels->programs, fits)) family.kernels.reset();
    if (family.kernels && family.loops.size() == 1 &&
        prefers_stages(family.kernels->programs[0], family.loops[0], *target_, settings_))
      family.kernels.reset();
    return family;
  }

  /// In the result, states and slices are still the body's arguments. Their replacements are added to `stand_ins`.
  OpenLoop open(const ir::Node& node, NodeMap<ir::Value>& stand_ins) {
    const ir::Body& body = *node.body();
    const std::vector<ir::Value>& results = demand_.of(node).results;
    const auto storage_for = [&](const ir::Value& result) { return result ? cutter_.storage(result) : result; };
    OpenLoop loop{.backwards = ir::forward_of(node).as<ir::op::Loop>()->backwards};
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

  /// The alias `after` gets the next value.
  void add_carry(const OpenLoop::State& state, plan::Argument after, plan::Loop& loop) {
    const auto& [first, now, next, last, index] = state;
    loop.carries.push_back({byte_count(now->type), assembly_->place_of(*first),
                            assembly_->allocate(last ? *last : *assembly_->new_leaf("last", now->type)),
                            assembly_->place_of(*now).index, after.index});
  }

  /// If the loop is to run in stages, this also adds the module that packs its weights.
  std::optional<StagedLoop> in_stages(const Family& family, Size length) {
    constexpr std::int64_t loop_arguments = 6;
    if (family.kernels || family.loops.size() > 1 || !settings_.fuse) return std::nullopt;
    const auto new_leaf = [&](const TensorType& type) { return assembly_->new_leaf("next", type); };
    std::optional<StagedLoop> loop = into_stages(family.loops[0], length, *target_, settings_);
    if (!loop ||
        std::ssize(kernel_of(*loop).tensors) + std::ssize(loop->states) + loop_arguments > settings_.most_buffers)
      return std::nullopt;
    loop->add_leaving(new_leaf);
    const std::vector<ir::Value> matrices = loop->weights;
    Cutting packing;
    for (std::size_t i = 0; i < loop->weights.size(); ++i) {
      const ir::Value& copy =
          packing.graph.outputs.emplace_back(packed(loop->weights[i], loop->tiling.weights[i], loop->tiling.cluster));
      loop->weights[i] = assembly_->new_leaf("weights", copy->type);
      packing.destinations.push_back(assembly_->allocate(*loop->weights[i]));
    }
    if (loop->tiling.relayed.empty())
      loop->meaning = meaning_of(*loop, family.loops[0], matrices, family.meaning->operands[0]);
    if (!packing.destinations.empty()) add_module(std::move(packing));
    return loop;
  }

  void add_staged(const OpenLoop& open, StagedLoop staged, plan::Loop& loop) {
    using Role = plan::Argument::Role;
    const std::size_t index = assembly_->loops.size() - 1;
    for (std::size_t i = 0; i < open.states.size(); ++i)
      add_carry(open.states[i], assembly_->place_of(*staged.last_states[i]), loop);
    for (const OpenLoop::Sequence& output : open.outputs)
      loop.outputs.push_back({byte_count(output.slice->type), assembly_->allocate(*output.whole)});
    loop.pace = plan::pace_of(staged.tiling.cycles, staged.rows, settings_.sizes);

    Module module = module_of(staged, open, settings_.sizes);
    std::vector<plan::Argument> destinations;
    destinations.reserve(module.graph.outputs.size());
    for (const ir::Value& output : module.graph.outputs) destinations.push_back(assembly_->place_of(*output));
    Piece& piece = assembly_->add(std::move(module), destinations);
    piece.loop_arguments = {{Role::count, index}, {Role::begin, index}, {Role::end, index}};
    const LoopTiling& tiling = staged.tiling;
    const auto add_buffer = [&](Size bytes) {
      return piece.loop_arguments
          .emplace_back(assembly_->allocate(*assembly_->new_leaf("cluster", {{bytes}, ElementType::uint8})))
          .index;
    };
    loop.is_relayed = !tiling.relayed.empty();
    const Size clusters = tiling.groups / tiling.cluster;
    if (tiling.cluster > 1) add_buffer((loop.is_relayed ? staged.rows : clusters) * tiling.exchange_bytes);
    if (tiling.waits()) loop.counters = add_buffer(clusters * plan::counter_bytes);
    piece.staged_loop = std::move(staged);
  }

  /// Whether kernels can find a slice in its sequence. A loop in the body takes whole buffers, and a vector that is
  /// aligned in the first slice must be so in all.
  static bool is_in_place(const Family& family, const ir::Node& slice) {
    const Size count = slice.count();
    return !family.has_inner_loops && (count.unit() == Size::batch() || count == 1 || count.divisible_by(8));
  }

  void add_body(const Family& family, std::size_t member, plan::Loop& loop) {
    const OpenLoop& open = family.loops[member];
    std::vector<plan::Argument> destinations;
    for (const OpenLoop::State& state : open.states)
      add_carry(state, destinations.emplace_back(assembly_->new_scratch()), loop);
    std::vector<ir::Value> slices;
    for (const OpenLoop::Sequence& output : open.outputs) {
      destinations.push_back(
          assembly_->place_of(*slices.emplace_back(assembly_->new_leaf("slice", output.slice->type))));
      assembly_->allocate(*output.whole);
    }
    const std::size_t first_piece = assembly_->pieces.size();
    const std::size_t index = assembly_->loops.size() - 1;
    Linker({.outputs = open.results()}, *assembly_, *target_, settings_, serial_).link(std::move(destinations));

    const auto sequence = [&](const ir::Value& whole, const ir::Value& slice) {
      plan::Sequence own{byte_count(slice->type), assembly_->place_of(*whole)};
      if (serial_ != nullptr || !is_in_place(family, *slice)) own.slice = assembly_->allocate(*slice).index;
      for (Piece& piece : std::span(assembly_->pieces).subspan(own.slice ? assembly_->pieces.size() : first_piece)) {
        piece.index_directly(assembly_->place_of(*slice), own.whole, slice->type);
        piece.step = {plan::Argument::Role::begin, index};
      }
      return own;
    };
    for (const OpenLoop::Sequence& input : family.loops[0].inputs) {
      if (member > 0) sequence(input.whole, input.slice);  // which a reverse step sees too
    }
    for (const OpenLoop::Sequence& input : open.inputs) loop.inputs.push_back(sequence(input.whole, input.slice));
    for (std::size_t i = 0; i < slices.size(); ++i) loop.outputs.push_back(sequence(open.outputs[i].whole, slices[i]));
  }

  void add_kernel(const Family& family, const KernelLoops& kernels, std::size_t member, plan::Loop& loop) {
    using Role = plan::Argument::Role;
    const ir::Value& node = family.nodes[member];
    const std::size_t index = assembly_->loops.size() - 1;
    KernelLoop kernel{kernels.programs[member]};
    std::vector<plan::Argument> arguments{{Role::count, index},
                                          {Role::begin, index},
                                          {Role::end, index},
                                          {Role::stride, index},
                                          assembly_->new_scratch()};
    loop.pause = arguments.back().index;
    const plan::Argument tape = assembly_->new_scratch();
    if (member > 0) arguments.push_back({Role::scratch, assembly_->loops[family.forward].tape.value_or(0)});
    if (kernel.program.has_reverse) arguments.push_back(tape);
    loop.tape = tape.index;
    loop.pace = plan::pace_of(kernel.program.cycles(*target_), kernel.program.task.domain.n, settings_.sizes);
    loop.pause_bytes = kernel.program.task.domain.n * kernel.program.bytes_of_row(kernel.program.own().variables);
    loop.state_bytes = kernel.program.task.domain.n * kernel.program.bytes_of_row(kernel.program.taped());
    for (const auto& [whole, slice, result] : kernels.loops[member].outputs) {
      loop.outputs.push_back({byte_count(slice->type), assembly_->place_of(*whole)});
    }

    std::vector<ir::Value> operands = operands_of(*node);
    if (member > 0) operands[0] = family.meaning;
    explain_kernel(kernel, kernels, member, with_operands(node, std::move(operands)));
    Module module = module_of(kernel, settings_.sizes);
    std::vector<plan::Argument> destinations;
    destinations.reserve(module.graph.outputs.size());
    for (const ir::Value& output : module.graph.outputs) destinations.push_back(assembly_->allocate(*output));
    Piece& piece = assembly_->add(std::move(module), destinations);
    piece.loop = std::move(kernel);
    piece.loop_arguments = std::move(arguments);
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
  const PartCompiler* serial_;
  Assembly* assembly_;
  const TargetInfo* target_;
  Settings settings_;
  Demand demand_;
  Cutter cutter_;
  NodeMap<Family> families_;
};

inline std::vector<plan::Argument> output_places(const ir::Graph& graph) {
  std::vector<plan::Argument> outputs(graph.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = {plan::Argument::Role::output, i};
  return outputs;
}

FUSEGRAD_FUNC Assembly link(const ir::Graph& source, const TargetInfo& target, const Settings& settings) {
  const AnalyzedGraph graph(source);
  ir::require_given_sizes(graph.order());
  Assembly assembly(graph);
  assembly.limits.requirements = ir::requirements_of(graph.order());
  std::vector<plan::Argument> outputs = output_places(source);
  if (!has_loops(graph.order())) {
    Settings for_whole = settings;
    for_whole.owns_results = true;
    assembly.add(compile(graph, target, for_whole), outputs);
    return assembly;
  }
  ir::validate(source, graph.order());
  Settings for_parts = settings;
  for_parts.later_updates = source.updates;
  Linker(simplify(lift_checks(source)), assembly, target, for_parts, nullptr).link(std::move(outputs));
  if (target.has_clusters()) assembly.add_stall_check();
  for (Piece& piece : assembly.pieces) piece.module.limits.wide_indices = assembly.limits.wide_indices;
  return assembly;
}

FUSEGRAD_FUNC Assembly link_serial(const ir::Graph& source, const TargetInfo& target,
                                   const PartCompiler& compile_part) {
  Assembly assembly{AnalyzedGraph(source)};
  const Settings keeps_loops{.fuse = false};
  Linker(simplify(lift_checks(source)), assembly, target, keeps_loops, &compile_part).link(output_places(source));
  return assembly;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
