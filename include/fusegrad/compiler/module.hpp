// A graph without loops, compiled to kernels of tile programs over known buffers.
#pragma once

#include <functional>
#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/limits.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// In elements moved through memory. Such a task has its kernel to itself, because it would lose registers and local
/// memory to tasks of other kinds.
inline constexpr double long_task = 1 << 22;

struct Settings {
  SizeValues sizes = 1;           ///< To tune for. Each kernel takes the values of these names.
  std::int64_t most_buffers = 0;  ///< How many buffers one kernel can take as arguments.
  bool fuse = true;
  bool sizes_are_bounds = false;                ///< No call will have larger ones.
  bool owns_results = false;                    ///< Nothing reads their buffers until the module has run.
  std::span<const ir::Update> later_updates{};  ///< Those that a later module of the step makes.
};

/// Fusion roots that one task computes, or one fused MLP.
struct Group {
  Domain domain;
  std::vector<const ir::Node*> members{};  ///< Each comes after those that it reads.
  NodeSet reads{};                         ///< The inputs, state and roots that it reads, its own members included.
  std::vector<ir::Update> updates{};       ///< The updates that it writes straight into the state.
  int level = 0;                           ///< The length of the longest chain of groups that must run before it.
  std::string_view why_unfused{};          ///< Why it has not joined the latest groups that it reads from.
  bool is_closed = false;                  ///< It neither joins another group nor is joined.
  std::optional<std::size_t> mlp{};        ///< For a fused MLP, its place among the planned kernels.
  std::size_t nodes = 0;                   ///< In the expressions of its members.
};

inline plan::Check failure_of(const ir::Node& check) {
  using enum plan::Check::Kind;
  const ir::op::Check& op = *check.as<ir::op::Check>();
  return {op.place + op.what, op.limit,
          is_real(check.element())                  ? finite
          : check.element() == ElementType::boolean ? flag
                                                    : range};
}

using BufferAssignment = NodeMap<plan::Argument>;

struct Module {
  std::vector<ir::Value> inputs{};  ///< Inputs and states are those of the source graph, so some may be unused.
  std::vector<ir::Value> states{};
  ir::Graph graph{};           ///< The graph after all passes. Its kept nodes are the checks.
  NodeMap<ir::Value> roots{};  ///< A handle to each fusion root.
  NodeSet hoisted{};           ///< The nodes of the prologue.
  /// For each root that is stored straight into a concatenation: a view that shows it, of an input that stands for the
  /// whole.
  NodeMap<ir::Value> pieces{};
  std::vector<Group> groups{};
  std::vector<Kernel> kernels{};
  BufferAssignment buffers{};
  NodeMap<Size> offsets{};  ///< In bytes, of the tensors that lie in an arena.
  std::vector<plan::Scratch> scratch{};
  Limits limits{};
  SizeValues sizes = 1;               ///< Those that it is tuned for.
  std::vector<plan::Check> checks{};  ///< The distinct ways in which it can fail, once it is part of an assembly.

  /// The leading kernels that touch hoisted tensors, and no others.
  [[nodiscard]] std::span<const Kernel> prologue() const {
    const auto is_hoisted = [&](const Kernel& kernel) {
      return !kernel.tensors.empty() &&
             std::ranges::all_of(kernel.tensors, [&](Tensor x) { return hoisted.contains(x); }) &&
             !kernel.any_value(std::mem_fn(&Instruction::is<tile::Check>));
    };
    return {kernels.begin(), std::ranges::find_if_not(kernels, is_hoisted)};
  }

  /// The number by which a kernel reports that this check has failed.
  [[nodiscard]] std::size_t number_of(const ir::Node& check) const {
    return static_cast<std::size_t>(std::ranges::find(checks, failure_of(check)) - checks.begin());
  }

  [[nodiscard]] Size offset_of(Tensor tensor) const { return offsets.contains(tensor) ? offsets.at(tensor) : 0; }

  /// Where a tensor lies, if its buffer is this argument of a launch.
  [[nodiscard]] plan::View view_of(Tensor tensor, std::size_t argument) const {
    return {argument, offset_of(tensor), byte_count(tensor->type)};
  }

  /// The launch of a kernel that is `equal_to` an earlier one, given the launch of that.
  [[nodiscard]] plan::Launch launch_like(plan::Launch launch, const Kernel& kernel) const {
    for (std::size_t i = 0; i < kernel.tensors.size(); ++i) {
      const std::size_t argument = launch.views.empty() ? i : launch.views[i].argument;
      launch.arguments[argument] = buffers.at(kernel.tensors[i]);
      if (!launch.views.empty()) launch.views[i] = view_of(kernel.tensors[i], argument);
    }
    return launch;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
