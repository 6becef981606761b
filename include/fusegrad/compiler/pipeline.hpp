// The passes in order, from a graph without loops to kernels of tile programs over known buffers. Each pass has a name,
// by which instrumentation.hpp prints and times it.
#pragma once

#include <array>
#include <fusegrad/compiler/instrumentation.hpp>
#include <fusegrad/compiler/passes/arenas.hpp>
#include <fusegrad/compiler/passes/borrow_results.hpp>
#include <fusegrad/compiler/passes/elide_concats.hpp>
#include <fusegrad/compiler/passes/equal_kernels.hpp>
#include <fusegrad/compiler/passes/expand.hpp>
#include <fusegrad/compiler/passes/fuse.hpp>
#include <fusegrad/compiler/passes/fusion_roots.hpp>
#include <fusegrad/compiler/passes/hoist.hpp>
#include <fusegrad/compiler/passes/in_place.hpp>
#include <fusegrad/compiler/passes/join_pads.hpp>
#include <fusegrad/compiler/passes/long_rows.hpp>
#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/compiler/passes/moments.hpp>
#include <fusegrad/compiler/passes/operand_sums.hpp>
#include <fusegrad/compiler/passes/order.hpp>
#include <fusegrad/compiler/passes/pack.hpp>
#include <fusegrad/compiler/passes/results.hpp>
#include <fusegrad/compiler/passes/scalarize.hpp>
#include <fusegrad/compiler/passes/scatters.hpp>
#include <fusegrad/compiler/passes/schedule.hpp>
#include <fusegrad/compiler/passes/siblings.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/passes/sort_scatters.hpp>
#include <fusegrad/compiler/passes/split_k.hpp>
#include <fusegrad/compiler/passes/thin_matmuls.hpp>
#include <fusegrad/compiler/passes/unroll_and_jam.hpp>
#include <fusegrad/compiler/patterns/attention/divisors.hpp>
#include <fusegrad/compiler/patterns/attention/scores.hpp>
#include <fusegrad/compiler/patterns/attention/softmax.hpp>
#include <fusegrad/compiler/patterns/convolution/activations.hpp>
#include <fusegrad/compiler/patterns/convolution/layout.hpp>
#include <fusegrad/compiler/patterns/convolution/pool.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/loss_checks.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/plan.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/split.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/compiler/verify.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What the passes read and write.
struct Compilation {
  const TargetInfo* target;
  Settings settings;
  AnalyzedGraph source;
  AnalyzedGraph graph = source;
  std::optional<MlpPlanner> mlp_planner{};
  MlpRegions mlps{};  ///< Of `graph`.
  NodeSet scores{};   ///< The attention scores in `graph`, as of the last `find_attention`.
  NodeSet columns{};  ///< These two are what `scalarize` has made.
  NodeSet stacks{};
  NodeSet roots{};  ///< The fusion roots.
  std::vector<Step> steps{};
  std::vector<Kernel> mlp_kernels{};
  std::vector<std::optional<Task>> tasks{};  ///< For each group that is no fused MLP and has work to do.
  Module module{};
  std::string_view resume_at{};  ///< A pass sets this to go back to an earlier one.

  /// The nodes that patterns will compute in their own ways, and that general passes must leave alone.
  [[nodiscard]] bool is_claimed(const ir::Node& node) const {
    return mlps.find(node) != nullptr || scores.contains(&node) || sums_scores(node, scores);
  }
};

namespace pass {

inline void simplify(Compilation& c) { c.graph = compiler::simplify(c.graph); }
inline void assign_layouts(Compilation& c) { c.graph = compiler::assign_layouts(c.graph, *c.target, c.settings.sizes); }
inline void align_windows(Compilation& c) { c.graph = compiler::align_windows(c.graph, *c.target, c.settings.sizes); }
inline void defer_softmax_totals(Compilation& c) { c.graph = compiler::defer_softmax_totals(c.graph); }
inline void join_pads(Compilation& c) { c.graph = compiler::join_pads(c.graph, c.settings.sizes); }
inline void join_scatters(Compilation& c) { c.graph = compiler::join_scatters(c.graph, c.settings.sizes); }
inline void make_updates_sparse(Compilation& c) { c.graph = compiler::make_updates_sparse(c.graph, c.settings.sizes); }
inline void chunk_moments(Compilation& c) { c.graph = compiler::chunk_moments(c.graph, *c.target, c.settings.sizes); }
inline void init_scatters(Compilation& c) { c.graph = compiler::init_scatters(c.graph); }
inline void find_mlps(Compilation& c) { c.mlp_planner.emplace(c.graph, *c.target, c.settings); }
inline void find_attention(Compilation& c) { c.scores = find_scores(c.graph, *c.target, c.mlps.members.keys()); }
inline void split_mlp_sums(Compilation& c) { c.graph = split_batch_sums(c.graph, c.mlps); }
inline void move_loss_checks(Compilation& c) { c.graph = compiler::move_loss_checks(c.graph, c.mlps); }
inline void fuse_pools(Compilation& c) { compiler::fuse_pools(c.module.kernels, c.settings.most_buffers); }
inline void find_equal_kernels(Compilation& c) { compiler::find_equal_kernels(c.module); }

inline void expand(Compilation& c) { c.graph = compiler::expand(c.graph, *c.target); }

inline void sort_scatters(Compilation& c) {
  if (!c.target->scatters_in_order()) c.graph = compiler::sort_scatters(c.graph, c.settings, c.module.limits);
}

inline void narrow_activations(Compilation& c) {
  const auto is_window = [](const ir::Value& x) { return x->is<ir::op::Window>(); };
  if (!c.target->narrows_activations() || std::ranges::none_of(c.graph.order(), is_window)) return;
  const RootConstraints constraints{.stored = results_of(*c.graph), .never = find_implicit_pads(c.graph, *c.target)};
  const NodeSet roots = compiler::choose_roots(c.graph.order(), constraints, c.settings);
  c.graph = compiler::narrow_activations(c.graph, roots, c.settings.sizes);
}

inline void partition_mlps(Compilation& c) {
  if (c.mlp_planner) std::tie(c.graph, c.mlps) = c.mlp_planner->partition();
}

inline void invert_divisors(Compilation& c) {
  DivisorInverter inverter(c.scores);
  if (std::ranges::none_of(c.graph.order(), [&](const ir::Value& x) { return inverter.divides(*x); })) return;
  c.graph = rewrite(c.graph, c.mlps, std::ref(inverter));
  find_attention(c);
}

inline void prepare_operands(Compilation& c) {
  OperandPreparer preparer(c.graph, *c.target, c.mlps.members.keys(), c.scores, c.settings.sizes);
  c.graph = rewrite(c.graph, c.mlps, std::ref(preparer));
  for (const auto& [original, copy] : preparer.copies()) c.mlps.adopt_copy(*original, *copy);
}

inline void chunk_long_rows(Compilation& c) {
  LongRowChunker chunker(c.graph, *c.target, [&](const ir::Node& node) { return !c.is_claimed(node); });
  if (!chunker.has_work()) return;
  c.graph = rewrite(c.graph, c.mlps, std::ref(chunker));
  find_attention(c);
}

inline void expand_thin_matmuls(Compilation& c) {
  c.graph = rewrite(c.graph, c.mlps, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    return is_thin_matmul(*old, c.settings.sizes) && !c.is_claimed(*old) ? expand_thin_matmul(operands[0], operands[1])
                                                                         : with_operands(old, std::move(operands));
  });
}

inline void scalarize(Compilation& c) {
  const auto is_free = [&](const ir::Node& node) { return !c.is_claimed(behind_views(node)); };
  scalarization::Scalarizer scalarizer(c.graph, is_free, c.settings);
  c.columns = c.stacks = {};
  if (!scalarizer.has_work()) return;
  c.graph = rewrite(c.graph, c.mlps, std::ref(scalarizer));
  for (const ir::Value& value : c.graph.order()) {
    if (scalarizer.columns().contains(value.get())) c.columns.insert(value.get());
    if (scalarizer.stacks().contains(value.get())) c.stacks.insert(value.get());
  }
}

inline void sum_operands(Compilation& c) {
  const OperandSummer summer(c.graph, *c.target, c.settings.sizes, [&](const ir::Node& x) { return !c.is_claimed(x); });
  if (summer.has_work()) c.graph = rewrite(c.graph, c.mlps, summer);
}

inline void split_k(Compilation& c) {
  SplitK split(*c.target, c.graph.order());
  c.graph = rewrite(c.graph, c.mlps, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    return is_sum(*old) && !c.is_claimed(*old) ? split(old, std::move(operands))
                                               : with_operands(old, std::move(operands));
  });
}

inline void separate_results(Compilation& c) { c.graph = compiler::separate_results(c.graph); }

inline void choose_roots(Compilation& c) {
  RootConstraints constraints{.stored = results_of(*c.graph), .never = c.scores, .pinned = members_and_sources(c.mlps)};
  constraints.stored.merge(weights_of(c.mlps));
  constraints.stored.merge(c.stacks);
  constraints.never.merge(c.columns);
  if (c.settings.fuse) constraints.never.merge(find_implicit_pads(c.graph, *c.target));
  c.roots = compiler::choose_roots(c.graph.order(), constraints, c.settings);
  root_borders(c.graph.order(), c.mlps, constraints.stored, c.roots);
  c.steps = steps_of(c.graph, c.mlps);
}

inline void plan_mlps(Compilation& c) {
  if (!c.mlp_planner) return;
  if (std::optional<std::vector<Kernel>> kernels = c.mlp_planner->plan(c.steps, c.mlps, c.roots)) {
    c.mlp_kernels = std::move(*kernels);
  } else {
    c.resume_at = "partition_mlps";
  }
}

inline void hoist(Compilation& c) {
  c.module.hoisted = find_hoisted(c.graph, c.roots, c.settings, [&](const ir::Node& x) { return c.is_claimed(x); });
}

inline void fuse(Compilation& c) {
  Fuser fuser(c.graph, c.roots, c.scores, c.stacks, *c.target, c.settings);
  for (std::size_t mlps = 0; const auto& [partition, nodes] : c.steps) {
    if (partition) fuser.add(group_of_mlp(c.mlp_kernels[mlps], mlps));
    mlps += partition ? 1 : 0;
    for (const ir::Node* node : nodes) {
      if (!c.roots.contains(node)) continue;
      c.module.roots[node] = c.graph.order()[c.graph.position(node)];
      if (!partition) fuser.add(*node, c.module.hoisted.contains(node));
    }
  }
  c.module.graph = *c.graph;
  c.module.groups = std::move(fuser).groups();
}

inline void fuse_siblings(Compilation& c) {
  c.module.groups = SiblingFuser(std::move(c.module.groups), c.roots, *c.target, c.settings).run();
}

inline void order(Compilation& c) { order_with_prologue(c.module, c.roots, c.settings.sizes); }
inline void schedule(Compilation& c) { c.tasks = schedule_groups(c.module, c.roots, *c.target); }

inline void elide_concats(Compilation& c) { ConcatElider(c.module, c.roots, c.tasks).run(); }

inline void unroll_and_jam(Compilation& c) {
  for (std::optional<Task>& task : c.tasks) {
    if (task) compiler::unroll_and_jam(*task, *c.target);
  }
}

inline void pack(Compilation& c) {
  c.module.kernels = pack_levels(c.module.groups, std::move(c.tasks), std::move(c.mlp_kernels), *c.target, c.settings);
}

inline void assign_buffers(Compilation& c) {
  assign_ports(c.module, c.source, c.graph);
  if (c.settings.fuse) assign_arenas(c.module, c.settings.sizes);
  if (c.settings.fuse) overwrite_operands(c.module, *c.target, c.settings.sizes);
  if (c.settings.fuse && c.settings.owns_results) borrow_results(c.module, c.settings.sizes);
  assign_scratch(c.module, c.settings.sizes);
  c.module.limits.add(limits_of(c.graph.order(), c.settings.sizes));
  c.module.sizes = c.settings.sizes;
}

}  // namespace pass

/// The form of the program that a pass leaves, which is the one to print and verify after it.
enum class Form : std::uint8_t { graph, groups, tasks, kernels };

struct Pass {
  std::string_view name;
  void (*run)(Compilation&);
  Form form = Form::graph;
  bool needs_fusion = false;  ///< It is skipped if fusion is switched off.
};

inline constexpr std::array pipeline{
    Pass{"simplify", pass::simplify},
    Pass{"assign_layouts", pass::assign_layouts, Form::graph, true},
    Pass{"align_windows", pass::align_windows, Form::graph, true},
    Pass{"defer_softmax_totals", pass::defer_softmax_totals, Form::graph, true},
    Pass{"join_pads", pass::join_pads, Form::graph, true},
    Pass{"join_scatters", pass::join_scatters, Form::graph, true},
    Pass{"make_updates_sparse", pass::make_updates_sparse, Form::graph, true},
    Pass{"sort_scatters", pass::sort_scatters, Form::graph, true},
    Pass{"expand", pass::expand},
    Pass{"simplify", pass::simplify},
    Pass{"chunk_moments", pass::chunk_moments, Form::graph, true},
    Pass{"init_scatters", pass::init_scatters},
    Pass{"narrow_activations", pass::narrow_activations, Form::graph, true},
    Pass{"find_mlps", pass::find_mlps, Form::graph, true},

    // These run again, with smaller partitions, until every fused MLP fits the target.
    Pass{"partition_mlps", pass::partition_mlps, Form::graph, true},
    Pass{"find_attention", pass::find_attention, Form::graph, true},
    Pass{"invert_divisors", pass::invert_divisors, Form::graph, true},
    Pass{"prepare_operands", pass::prepare_operands, Form::graph, true},
    Pass{"find_attention", pass::find_attention, Form::graph, true},
    Pass{"chunk_long_rows", pass::chunk_long_rows, Form::graph, true},
    Pass{"expand_thin_matmuls", pass::expand_thin_matmuls, Form::graph, true},
    Pass{"find_attention", pass::find_attention, Form::graph, true},
    Pass{"sum_operands", pass::sum_operands, Form::graph, true},
    Pass{"split_k", pass::split_k},
    Pass{"split_mlp_sums", pass::split_mlp_sums, Form::graph, true},
    Pass{"move_loss_checks", pass::move_loss_checks, Form::graph, true},
    Pass{"scalarize", pass::scalarize, Form::graph, true},
    Pass{"separate_results", pass::separate_results},
    Pass{"find_attention", pass::find_attention, Form::graph, true},
    Pass{"choose_roots", pass::choose_roots},
    Pass{"plan_mlps", pass::plan_mlps, Form::graph, true},

    Pass{"hoist", pass::hoist, Form::graph, true},
    Pass{"fuse", pass::fuse, Form::groups},
    Pass{"fuse_siblings", pass::fuse_siblings, Form::groups, true},
    Pass{"order", pass::order, Form::groups},
    Pass{"schedule", pass::schedule, Form::tasks},
    Pass{"unroll_and_jam", pass::unroll_and_jam, Form::tasks, true},
    Pass{"elide_concats", pass::elide_concats, Form::tasks, true},
    Pass{"pack", pass::pack, Form::kernels},
    Pass{"fuse_pools", pass::fuse_pools, Form::kernels, true},
    Pass{"assign_buffers", pass::assign_buffers, Form::kernels},
    Pass{"find_equal_kernels", pass::find_equal_kernels, Form::kernels},
};

inline std::string print(const Compilation& c, Form form) {
  if (form == Form::graph) return ir::to_string(*c.graph);
  if (form == Form::groups) return print_groups(c.module);
  return form == Form::tasks ? print_tasks(c.tasks) : print_tiles(c.module);
}

/// The first rule that the program breaks, or nothing.
inline std::string first_violation(const Compilation& c, Form form) {
  if (form == Form::graph) return verify(c.graph);
  if (form == Form::groups) return verify(c.module.groups);
  return form == Form::tasks ? verify(c.tasks) : verify(c.module);
}

inline void run(std::span<const Pass> passes, Compilation& c, const Instrumentation& options) {
  const auto named = [&](std::string_view name) { return std::ranges::find(passes, name, &Pass::name); };
  if (!options.print_after.empty() && options.print_after != "all" && named(options.print_after) == passes.end()) {
    options.write(fmt::format("fusegrad: no pass is named \"{}\". The passes are:", options.print_after));
    for (const Pass& pass : passes) options.write(fmt::format(" {}", pass.name));
    options.write("\n");
  }
  PassTimer timer;
  for (auto next = passes.begin(); next != passes.end();) {
    const Pass& pass = *next++;
    if (pass.needs_fusion && !c.settings.fuse) continue;
    timer.time(pass.name, [&] { pass.run(c); });
    if (options.print_after == pass.name || options.print_after == "all")
      options.write(fmt::format("// after {}\n{}", pass.name, print(c, pass.form)));
    if (const std::string violation = options.verify ? first_violation(c, pass.form) : ""; !violation.empty())
      detail::internal_error(fmt::format("after the pass {}, {}", pass.name, violation));
    if (!c.resume_at.empty()) next = named(std::exchange(c.resume_at, {}));
  }
  if (options.time_passes) options.write(timer.report());
}

inline Module compile(const AnalyzedGraph& source, const TargetInfo& target, const Settings& settings,
                      const Instrumentation& options = Instrumentation::from_environment()) {
  ir::validate(*source, source.order());
  Compilation compilation{&target, settings, source};
  run(pipeline, compilation, options);
  return std::move(compilation.module);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
