// The modules of a step, which run one after the other, and the buffers through which they pass tensors. Each leaf of a
// module has one buffer in the plan: a state is identified by its cell, and an input by its name.
#pragma once

#include <fusegrad/compiler/loops/rows.hpp>
#include <fusegrad/compiler/loops/user_launch.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/tile/staged_loop.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A loop that runs inside the single kernel of a module.
struct KernelLoop {
  LoopProgram program;
  LoopMeaning meaning{};
  std::vector<ir::Value> owned{};  ///< Keeps the program's tensors alive.
};

struct Piece {
  Module module;
  std::map<plan::Argument, plan::Argument> wiring{};  ///< From the module's buffers to the plan's.
  std::optional<KernelLoop> loop{};
  std::optional<StagedLoop> staged_loop{};
  std::optional<UserPiece> user{};               ///< Its module is then empty.
  std::vector<plan::Argument> loop_arguments{};  ///< They follow all others, and are the plan's own.
  /// In the body of a loop: the module's buffers that are slices of what they are wired to, and the number of the step.
  std::map<plan::Argument, TensorType> slices{};
  plan::Argument step{};

  [[nodiscard]] std::size_t launches() const { return user ? 1 : module.kernels.size(); }

  /// Lets the kernels find a slice in its sequence, instead of in a buffer of its own.
  void index_directly(plan::Argument slice, plan::Argument whole, const TensorType& type) {
    for (auto& [own, wired] : wiring) {
      if (wired != slice) continue;
      wired = whole;
      slices[own] = type;
      for (Kernel& kernel : module.kernels) kernel.equal_to.reset();
    }
  }

  /// Translates a launch of one of the module's kernels to the plan's buffers.
  [[nodiscard]] plan::Launch wire(plan::Launch launch) const {
    for (plan::Argument& argument : launch.arguments) {
      if (wiring.contains(argument)) argument = wiring.at(argument);
    }
    launch.arguments.insert(launch.arguments.end(), loop_arguments.begin(), loop_arguments.end());
    return launch;
  }
};

/// A pass may replace a check by several of its kind, for some batch sizes only. This list stays the same, so the plans
/// of all size classes can report to one status buffer.
inline std::vector<plan::Check> distinct_checks(const ir::Graph& graph) {
  std::vector<plan::Check> checks;
  for (const ir::Value& check : graph.kept) {
    plan::Check failure = failure_of(*check);
    if (std::ranges::find(checks, failure) == checks.end()) checks.push_back(std::move(failure));
  }
  return checks;
}

/// A whole step. Its checks and updates are all in the last piece, so the others see the old state.
class Assembly {
 public:
  using Role = plan::Argument::Role;

  explicit Assembly(const AnalyzedGraph& source) {
    for (const ir::Value& value : source.order()) {
      if (const auto* input = value->as<ir::op::Input>()) {
        named_.emplace(input->name, plan::Argument{Role::input, inputs.size()});
        inputs.push_back(value);
      } else if (const auto* state = value->as<ir::op::State>()) {
        if (cells_.try_emplace(state->cell.get(), states.size()).second) states.push_back(value);
      }
    }
  }

  /// Makes an input with a unique name. It has no memory until `allocate` is called.
  ir::Value new_leaf(std::string_view kind, TensorType type) {
    std::string name;
    while (name.empty() || named_.contains(name)) name = fmt::format("{} {}", kind, leaves_++);
    leaf_types_.emplace(named_.emplace(name, new_scratch()).first->second, type);
    return ir::input(std::move(name), std::move(type));
  }

  plan::Argument new_scratch() {
    scratch.emplace_back();
    return {Role::scratch, scratch.size() - 1};
  }

  [[nodiscard]] plan::Argument place_of(const ir::Node& leaf) const {
    if (const auto* state = leaf.as<ir::op::State>()) return {Role::state, cells_.at(state->cell.get())};
    return named_.at(leaf.as<ir::op::Input>()->name);
  }

  /// That of the leaf which has this place.
  [[nodiscard]] const TensorType& type_at(plan::Argument place) const {
    if (place.role == Role::scratch) return leaf_types_.at(place);
    return (place.role == Role::input ? inputs : states).at(place.index)->type;
  }

  /// Gives a new leaf its memory.
  plan::Argument allocate(const ir::Node& leaf) {
    const plan::Argument place = place_of(leaf);
    scratch[place.index] = {{byte_count(leaf.type)}, "of a scan or a kernel, " + to_string(leaf.type)};
    return place;
  }

  /// Appends a module, whose outputs go to the `destinations`. A module's scratch buffers are dead once it ends, so all
  /// modules share them, but for the persistent ones.
  Piece& add(Module module, std::span<const plan::Argument> destinations) {
    Piece& piece = pieces.emplace_back();
    piece.module = std::move(module);
    piece.module.checks = distinct_checks(piece.module.graph);
    const Module& own = piece.module;
    for (std::size_t i = 0; i < own.inputs.size(); ++i) piece.wiring[{Role::input, i}] = place_of(*own.inputs[i]);
    for (std::size_t i = 0; i < own.states.size(); ++i) piece.wiring[{Role::state, i}] = place_of(*own.states[i]);
    for (std::size_t i = 0; i < destinations.size(); ++i) piece.wiring[{Role::output, i}] = destinations[i];
    for (std::size_t i = 0, taken = 0; i < own.scratch.size(); ++i) {
      plan::Argument& place = piece.wiring[{Role::scratch, i}];
      if (own.scratch[i].is_persistent) {
        place = new_scratch();
        scratch[place.index] = own.scratch[i];
        continue;
      }
      if (taken == shared_.size()) shared_.push_back(new_scratch());
      place = shared_[taken++];
      plan::Scratch& shared = scratch[place.index];
      if (own.scratch[i].bytes(own.sizes) > shared.bytes(own.sizes)) shared.largest = own.scratch[i].largest;
      std::ranges::copy(own.scratch[i].tensor_bytes, std::back_inserter(shared.tensor_bytes));
    }
    launches += own.kernels.size();
    limits.add(own.limits);
    return piece;
  }

  void add(UserPiece kernel) {
    pieces.emplace_back().user = std::move(kernel);
    ++launches;
  }

  [[nodiscard]] const std::vector<plan::Check>& checks() const { return pieces.back().module.checks; }

  /// Lists the failure of a barrier across work-groups after the graph's own checks, whether or not this plan has one.
  void add_stall_check() {
    pieces.back().module.checks.push_back({"scan", {}, plan::Check::Kind::stall});
    for (Piece& piece : pieces) {
      if (piece.staged_loop) piece.module.checks = checks();
    }
  }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes): what the plan is made of
  std::vector<ir::Value> inputs;  ///< Inputs and states are those of the source graph, so some may be unused.
  std::vector<ir::Value> states;
  std::vector<Piece> pieces;
  std::vector<plan::Scratch> scratch;
  std::vector<plan::Loop> loops;
  std::size_t launches = 0;
  Limits limits;
  // NOLINTEND(*-non-private-member-variables-in-classes)

 private:
  std::unordered_map<std::string, plan::Argument> named_;
  std::unordered_map<const detail::Cell*, std::size_t> cells_;
  std::map<plan::Argument, TensorType> leaf_types_;
  std::vector<plan::Argument> shared_;
  std::size_t leaves_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
