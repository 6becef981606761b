// The passes for a step that one thread runs from start to end, at fixed sizes. It has no launches to save and no
// work-groups to keep busy, so of the usual passes it needs only those that fuse.
#pragma once

#include <fusegrad/compiler/loops/link.hpp>
#include <fusegrad/compiler/pipeline.hpp>
#include <fusegrad/compiler/serial/matmuls.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace serial_pass {

inline void recover_matvecs(Compilation& c) { c.graph = compiler::recover_matvecs(c.graph); }

inline void pack_right_operands(Compilation& c) {
  const std::int64_t width = c.target->operand_format(Precision::fp32).vector;
  c.graph = compiler::pack_right_operands(c.graph, width, c.settings.later_updates);
}

inline void choose_roots(Compilation& c) {
  RootConstraints constraints{.stored = results_of(*c.graph)};
  for (const ir::Value& value : c.graph.order()) {
    if (value->is<ir::op::Matmul>() && is_packed(*value->operands[1]))
      constraints.stored.insert(value->operands[1].get());
  }
  c.roots = compiler::choose_roots(c.graph.order(), constraints, c.settings);
  c.steps = steps_of(c.graph, c.mlps);
}

inline void assign_buffers(Compilation& c) {
  assign_ports(c.module, c.source, c.graph);
  assign_scratch(c.module, c.settings.sizes);
  c.module.limits = limits_of(c.graph.order(), c.settings.sizes);
}

}  // namespace serial_pass

inline constexpr std::array serial_pipeline{
    Pass{"simplify", pass::simplify},
    Pass{"expand", pass::expand},
    Pass{"simplify", pass::simplify},
    Pass{"init_scatters", pass::init_scatters},
    Pass{"recover_matvecs", serial_pass::recover_matvecs},
    Pass{"pack_right_operands", serial_pass::pack_right_operands},
    Pass{"separate_results", pass::separate_results},
    Pass{"choose_roots", serial_pass::choose_roots},
    Pass{"hoist", pass::hoist},
    Pass{"fuse", pass::fuse, Form::groups},
    Pass{"order", pass::order, Form::groups},
    Pass{"schedule", pass::schedule, Form::tasks},
    Pass{"pack", pass::pack, Form::kernels},
    Pass{"assign_buffers", serial_pass::assign_buffers, Form::kernels},
};

/// The same step without updates: the next values follow the outputs, and each learned one has a check. Nothing is then
/// written until all is known to be good.
inline ir::Graph defer_updates(ir::Graph graph) {
  for (const ir::Update& update : std::exchange(graph.updates, {})) {
    graph.outputs.push_back(update.next);
    graph.kept.push_back(update.state);  // which nothing may read
    if (!update.learned || !is_real(update.next->element())) continue;
    const std::string what = fmt::format("the update of \"{}\"", update.state->as<ir::op::State>()->cell->name);
    graph.kept.push_back(ir::make(ir::op::Check{what}, {update.next}, update.next->type));
  }
  return graph;
}

/// The graph has fixed sizes. Each kernel of the result has one task. A prologue needs memory that outlives a call.
inline Assembly compile_serial(const ir::Graph& graph, const TargetInfo& target, bool has_prologue) {
  constexpr std::int64_t most_buffers = 256;
  std::vector<Pass> passes(serial_pipeline.begin(), serial_pipeline.end());
  if (!has_prologue)
    std::erase_if(passes,
                  [](const Pass& x) { return x.run == pass::hoist || x.run == serial_pass::pack_right_operands; });
  const Settings settings{.most_buffers = most_buffers, .later_updates = graph.updates};
  return link_serial(defer_updates(graph), target, [&](const AnalyzedGraph& part) {
    Compilation compilation{&target, settings, part};
    run(passes, compilation, Instrumentation::from_environment());
    return std::move(compilation.module);
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
