#pragma once

#include <fusegrad/compiler/instrumentation.hpp>
#include <fusegrad/compiler/loops/link.hpp>
#include <fusegrad/compiler/loops/staged_module.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/compiler/tile/trace.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <fusegrad/kernel/verify.hpp>
#include <fusegrad/plan/print.hpp>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/program/generate.hpp>
#include <fusegrad/program/matmul_sites.hpp>
#include <fusegrad/program/prologue_key.hpp>
#include <fusegrad/targets/common/roofline.hpp>
#include <fusegrad/targets/registry.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::pipeline {

/// A graph that has been through the compiler's passes, with the target that answered their questions.
struct Compilation {
  Compilation(const ir::Graph& graph, const Target& target, const CompileOptions& options)
      : settings(settings_for(graph, target, options)),
        backend(targets::make_backend({target, options, settings.sizes})),
        assembly(compiler::link(graph, backend->cost_model(), settings)) {}

  [[nodiscard]] targets::Lowered lower() const {
    targets::Lowered lowered = targets::lower(assembly, *backend);
    if (compiler::Instrumentation::from_environment().verify) verify(lowered.module);
    return lowered;
  }

  /// Those of the graph, and then one that all guarded stores share, so that equal layers still have equal kernels.
  [[nodiscard]] std::vector<plan::Check> checks() const {
    std::vector<plan::Check> all = assembly.checks();
    bool has_guards = false;
    for (const compiler::Piece& piece : assembly.pieces) {
      for (const compiler::Kernel& kernel : piece.module.kernels)
        has_guards |= kernel.any_value(std::mem_fn(&compiler::Instruction::is_guarded));
    }
    if (has_guards) all.push_back({"an update", {}, plan::Check::Kind::update});
    return all;
  }

  [[nodiscard]] std::string print_modules(std::string (*text_of)(const compiler::Module&)) const {
    std::string text;
    for (std::size_t i = 0; const compiler::Piece& piece : assembly.pieces) {
      if (assembly.pieces.size() > 1)
        text += fmt::format("module {}{}\n", i++,
                            piece.loop          ? ": a loop in a kernel"
                            : piece.staged_loop ? ": a loop in stages"
                                                : "");
      text += piece.user ? ir::to_string(piece.user->node->operation) + "\n" : text_of(piece.module);
    }
    return text;
  }

  static compiler::Settings settings_for(const ir::Graph& graph, const Target& target, const CompileOptions& options) {
    constexpr std::int64_t portable_bytes = 1024;
    const std::int64_t batch = options.batch.value_or(plan::usual_batch);
    if (batch < 0) throw Error(ErrorCode::invalid_option, fmt::format("compile: the batch cannot be {}", batch));
    const std::vector<Size> names = ir::names_in(ir::topological_order(graph));
    // The status, the stamp, three pointers to arenas, and the sizes.
    const std::int64_t others = 5 + std::max<std::int64_t>(std::ssize(names), 1);
    return {.sizes = plan::usual_sizes(names, options).as_estimates(),
            .most_buffers = (std::min(target.argument_bytes, portable_bytes) / 8) - others,
            .fuse = options.fuse,
            .sizes_are_bounds = options.size_classes};
  }

  compiler::Settings settings;
  std::unique_ptr<targets::Backend> backend;
  compiler::Assembly assembly;
};

FUSEGRAD_FUNC Generated generate(const ir::Graph& graph, const Target& target, const CompileOptions& options) {
  const Compilation compilation(graph, target, options);
  const compiler::Assembly& assembly = compilation.assembly;
  auto [module, launches] = compilation.lower();

  Generated result;
  plan::Plan& plan = result.plan;
  plan.target = target;
  plan.source =
      std::ranges::all_of(launches, [](const plan::Launch& x) { return x.user.has_value(); }) ? "" : to_source(module);
  plan.needs_double = module.needs_double;
  plan.requirements = assembly.limits.requirements;
  plan.max_batch = assembly.limits.max_batch;
  plan.scratch = assembly.scratch;
  plan.loops = assembly.loops;
  plan.checks = compilation.checks();
  plan.prologue_key = prologue_key(assembly, target.kind);
  for (std::size_t first = 0; const compiler::Piece& piece : assembly.pieces) {
    for (plan::Launch& launch : std::span(launches).subspan(first, piece.module.prologue().size()))
      launch.in_prologue = true;
    first += piece.launches();
  }
  for (plan::Launch& launch : launches) plan.stages.emplace_back(std::move(launch));
  for (const ir::Value& input : assembly.inputs) plan.inputs.push_back({input->as<ir::op::Input>()->name, input->type});
  for (const ir::Value& output : graph.outputs)
    plan.outputs.push_back({fmt::format("output {}", plan.outputs.size()), output->type});
  for (const ir::Value& state : assembly.states) {
    result.cells.push_back(state->as<ir::op::State>()->cell);
    plan.states.push_back({result.cells.back()->name, state->type});
  }
  for (const ir::Update& update : assembly.pieces.back().module.graph.updates)
    plan.updated.push_back(assembly.place_of(*update.state).index);
  return result;
}

FUSEGRAD_FUNC std::string print(Stage stage, const ir::Graph& graph, const Target& target,
                                const CompileOptions& options) {
  const auto compiled = [&] { return Compilation(graph, target, options); };
  switch (stage) {
    case Stage::graph: return ir::to_string(graph);
    case Stage::simplified:
      return compiled().print_modules([](const compiler::Module& module) { return ir::to_string(module.graph); });
    case Stage::groups: return compiled().print_modules(compiler::print_groups);
    case Stage::tiles: return compiled().print_modules(compiler::print_tiles);
    case Stage::source: return generate(graph, target, options).plan.source;
    case Stage::plan:
      return to_string(generate(graph, target, options).plan, Compilation::settings_for(graph, target, options).sizes);
  }
  detail::internal_error("unknown stage");
}

FUSEGRAD_FUNC kir::Module kernels_of(const ir::Graph& graph, const Target& target, const CompileOptions& options) {
  return Compilation(graph, target, options).lower().module;
}

FUSEGRAD_FUNC std::vector<compiler::KernelTrace> trace(const ir::Graph& graph, const Target& target,
                                                       const CompileOptions& options) {
  const Compilation compilation(graph, target, options);
  std::vector<compiler::KernelTrace> traces;
  for (const compiler::Piece& piece : compilation.assembly.pieces) {
    if (piece.user) traces.push_back(compiler::trace(*piece.user));
    const compiler::Module& module = piece.module;
    const compiler::TensorNames names(module);
    for (const compiler::Kernel& kernel : module.kernels) {
      traces.push_back(piece.loop          ? compiler::trace(module, *piece.loop, names)
                       : piece.staged_loop ? compiler::trace(module, *piece.staged_loop, names)
                                           : compiler::trace(module, kernel, names));
    }
  }
  return traces;
}

FUSEGRAD_FUNC std::vector<MatmulSite> matmuls_of(const ir::Graph& graph, const Target& target,
                                                 const CompileOptions& options) {
  const Compilation compilation(graph, target, options);
  return find_matmul_sites(compilation.assembly, compilation.backend->cost_model());
}

FUSEGRAD_FUNC plan::RooflineProbe roofline_probe(const Target& target, Precision precision) {
  return targets::roofline_probe(*targets::make_backend({target, {.precision = precision}}));
}

FUSEGRAD_FUNC std::vector<Target> typical_targets() {
  std::vector<Target> all;
  for (const targets::Registration& target : targets::registry)
    std::ranges::copy(target.typical_devices(), std::back_inserter(all));
  return all;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::pipeline
