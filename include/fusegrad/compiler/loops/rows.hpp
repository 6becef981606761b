// Finds loops that fit inside a kernel. If each row of the states needs only the same row from the step before, one
// worker can take the row through all steps, with a variable for each of its elements. The rows run along the task's N
// axis, and the steps along K.
#pragma once

#include <fusegrad/compiler/loops/open_loop.hpp>
#include <fusegrad/compiler/loops/unroll.hpp>
#include <fusegrad/compiler/tile/translate.hpp>
#include <fusegrad/ir/loop.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// One element of a row's state.
struct LoopVariable {
  ValueId now = 0;  ///< A LocalLoad, which the target replaces by the variable.
  ValueId first = 0;
  ValueId next = 0;
  bool taped = true;  ///< False for a row's partial sum, which no reverse step reads.
};

struct LoopBody {
  std::vector<LoopVariable> variables{};
  std::vector<ValueId> each_step{};  ///< The stores of each step; `at_end` has those after the last.
  std::vector<ValueId> at_end{};
};

/// One launch: a Loop, or its reverse.
struct LoopProgram {
  Task task;
  LoopBody forward{};
  std::optional<LoopBody> backward{};
  bool has_reverse = false;

  /// Of one step for all rows.
  [[nodiscard]] double cycles(const TargetInfo& target) const {
    std::int64_t instructions = 0;
    for (const Instruction& value : task.values) instructions += instructions_for(value);
    return target.row_loop_cycles(task.domain.n, static_cast<double>(instructions));
  }

  /// The body whose steps the launch takes.
  [[nodiscard]] const LoopBody& own() const { return backward ? *backward : forward; }

  [[nodiscard]] std::vector<LoopVariable> taped() const {
    std::vector<LoopVariable> variables = forward.variables;
    std::erase_if(variables, [](const LoopVariable& variable) { return !variable.taped; });
    return variables;
  }

  [[nodiscard]] std::int64_t bytes_of_row(std::span<const LoopVariable> variables) const {
    std::int64_t bytes = 0;
    for (const LoopVariable& variable : variables)
      bytes += std::max<std::int64_t>(bytes_of(task.values[variable.now].element), 4);
    return round_up(bytes, 8);
  }
};

class LoopTranslator : Translator {
 public:
  static constexpr std::int64_t widest = 64;  ///< The most elements that a tensor may have in a row.

  /// The loops are a Loop and at most one ReverseLoop of it, without sums. `forbidden` leaves must not be read.
  static std::optional<LoopProgram> translate(std::span<const OpenLoop> loops, Size rows, Size length,
                                              const NodeSet& forbidden) {
    const NodeSet none;
    return LoopTranslator(none, rows, length).program(loops, forbidden);
  }

 private:
  static constexpr std::size_t most_variables = 160;
  static constexpr std::size_t most_values = 8192;
  static constexpr std::size_t most_nodes = 4096;

  LoopTranslator(const NodeSet& none, Size rows, Size length) : Translator(none, {.n = rows, .k = length}) {}

  [[nodiscard]] Size rows() const { return task().domain.n; }

  /// The coordinates of one row's elements in a tensor. A small tensor without rows belongs to every row. The result is
  /// empty if a row would have too many elements.
  [[nodiscard]] std::vector<Coordinates> places_in(const ir::Node& node) const {
    const std::span shape(node.shape());
    const bool has_rows = node.count().divisible_by(rows());
    const Size width = has_rows ? node.count() / rows() : node.count();
    if (!width.at_most(widest)) return {};
    const Index row = has_rows ? task().domain[Axis::n] : Index();
    std::vector<Coordinates> places;
    const auto [first, last] = axes_of_rows(shape, rows());
    const std::int64_t inner = element_count(shape.subspan(last)).factor();
    for (std::int64_t i = 0; i < width.factor(); ++i) {
      if (first == last) {
        places.push_back(unflatten(row * width + Index{.offset = i}, shape));
        continue;
      }
      Coordinates& at = places.emplace_back(unflatten({.offset = i / inner}, shape.first(first)));
      std::ranges::move(unflatten(row, shape.subspan(first, last - first)), std::back_inserter(at));
      std::ranges::move(unflatten({.offset = i % inner}, shape.subspan(last)), std::back_inserter(at));
    }
    return places;
  }

  std::optional<LoopProgram> program(std::span<const OpenLoop> loops, const NodeSet& forbidden) {
    states_ = forbidden;
    std::vector<ir::Value> results;
    for (const OpenLoop& loop : loops) {
      for (const OpenLoop::State& state : loop.states) {
        states_.insert(state.now.get());
        results.push_back(state.now);
        for (const Coordinates& at : places_in(*state.now)) variables_.insert(read(*state.now, at));
      }
      for (const OpenLoop::Sequence& input : loop.inputs) wholes_[input.slice.get()] = input.whole.get();
      std::ranges::copy(loop.results(), std::back_inserter(results));
    }
    if (variables_.size() > most_variables || !stays_in_rows(results)) return std::nullopt;

    LoopProgram program{.task = {}, .forward = body_of(loops[0], loops.size() == 1)};
    if (loops.size() > 1) program.backward = body_of(loops[1], true);
    if (!reads_own_row()) return std::nullopt;
    program.task = task();
    for (ValueId id = 0; id < program.task.values.size(); ++id) rewire(id, program.task.values[id]);
    return program;
  }

  /// Translates one node at a time, so that it can stop at the first that reads another row.
  bool stays_in_rows(std::span<const ir::Value> results) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    const std::vector<ir::Value> order = ir::topological_order(results);
    const auto needs_other_rows = [](const ir::Value& x) { return is_sum(*x) || x->is<Scatter, Result>(); };
    if (order.size() > most_nodes || std::ranges::any_of(order, needs_other_rows)) return false;
    NodeSet placed = states_;
    for (const ir::Value& result : results) placed.insert(result.get());
    NodeSet varying = states_;
    for (const ir::Value& value : order) {
      if (std::ranges::any_of(value->operands, [&](const ir::Value& x) { return varying.contains(x.get()); })) {
        varying.insert(value.get());
      } else if (!placed.contains(value.get())) {
        continue;
      }
      const std::vector<Coordinates> places = places_in(*value);
      for (const Coordinates& at : places) read(*value, at);
      if (places.empty() || !reads_own_row()) return false;
    }
    return true;
  }

  /// Checks only the values that were added since the last call.
  bool reads_own_row() {
    for (; seen_ < task().values.size(); ++seen_) {
      const auto* load = task().values[seen_].as<tile::Load>();
      if (load != nullptr && states_.contains(load->tensor) && !variables_.contains(seen_)) return false;
    }
    return seen_ <= most_values;
  }

  LoopBody body_of(const OpenLoop& loop, bool stores) {
    LoopBody body;
    const auto store = [&](const ir::Value& to, const Index& index, ValueId value) {
      return add({tile::Store{to.get(), index, to.get()}, {value}, to->element()});
    };
    for (const auto& [first, now, next, last, index] : loop.states) {
      const bool is_share = first->is<ir::op::Constant>();
      for (const Coordinates& at : is_share && !stores ? std::vector<Coordinates>() : places_in(*now)) {
        const Index flat = flatten(at, now->shape());
        const ValueId start = is_share ? read(*first, at) : add({tile::Load{first.get(), flat}, {}, now->element()});
        body.variables.push_back({read(*now, at), start, read(*next, at), !is_share});
        if (stores && last) body.at_end.push_back(store(last, flat, read(*now, at)));
      }
    }
    for (const auto& [whole, slice, index] : loop.outputs) {
      for (const Coordinates& at : stores ? places_in(*slice) : std::vector<Coordinates>()) {
        body.each_step.push_back(store(whole, at_step(*slice, flatten(at, slice->shape())), read(*slice, at)));
      }
    }
    return body;
  }

  [[nodiscard]] Index at_step(const ir::Node& slice, const Index& index) const {
    return task().domain[Axis::k] * slice.count() + index;
  }

  /// States come from variables, and slices straight from their sequences.
  void rewire(ValueId id, Instruction& value) const {
    const auto* load = value.as<tile::Load>();
    if (variables_.contains(id)) {
      value.operation = tile::LocalLoad{id, load->index};
    } else if (load != nullptr && wholes_.contains(load->tensor)) {
      value.operation = tile::Load{wholes_.at(load->tensor), at_step(*load->tensor, load->index)};
      value.axes.insert(AxisSet(Axis::k));
    }
  }

  NodeSet states_;
  NodeMap<Tensor> wholes_;  // the sequence of each slice
  std::set<ValueId> variables_;
  ValueId seen_ = 0;
};

/// A Loop and its ReverseLoops, each as one kernel.
struct KernelLoops {
  /// A state that only accumulates sums over the rows. Each row now has its own partial sum, which starts from zero.
  struct Shared {
    std::size_t loop;
    std::size_t state;
    OpenLoop::State before;
  };

  std::vector<OpenLoop> loops;
  std::vector<LoopProgram> programs{};
  std::vector<Shared> shared{};
};

inline void share_sums(KernelLoops& family, Size rows, const NewLeaf& new_leaf) {
  for (std::size_t loop = 0; loop < family.loops.size(); ++loop) {
    for (std::size_t i = 0; i < family.loops[loop].states.size(); ++i) {
      OpenLoop::State& state = family.loops[loop].states[i];
      const std::vector<ir::Value>& terms = state.next->operands;
      if (!ir::applies(*state.next, ir::Arithmetic::add) || std::ranges::count(terms, state.now) != 1) continue;
      const ir::Value shares = shares_of(terms[terms[0] == state.now ? 1 : 0], rows);
      if (!shares) continue;
      family.shared.push_back({loop, i, state});
      state.first = ir::constant_like(shares, 0);
      state.now = ir::argument(shares->type);
      state.next = state.now + shares;
      if (state.last) state.last = new_leaf(shares->type);
    }
  }
}

inline std::optional<KernelLoops> with_rows(std::span<const OpenLoop> loops, Size rows, Size length,
                                            const NewLeaf& new_leaf) {
  KernelLoops family{{loops.begin(), loops.end()}};
  if (rows != 1) share_sums(family, rows, new_leaf);
  transform(family.loops, [](const ir::Graph& graph) { return unroll_sums(graph, LoopTranslator::widest); });
  NodeSet replaced;
  for (const KernelLoops::Shared& shared : family.shared) replaced.insert(shared.before.now.get());
  for (std::size_t i = 0; i < loops.size(); ++i) {
    std::vector<OpenLoop> both{family.loops[0]};
    if (i > 0) both.push_back(family.loops[i]);
    std::optional<LoopProgram> program = LoopTranslator::translate(both, rows, length, replaced);
    if (!program) return std::nullopt;
    program->has_reverse = loops.size() > 1;
    family.programs.push_back(std::move(*program));
  }
  return family;
}

/// Tries each range of consecutive axes of a state as the rows, starting with the largest, and finally a single row.
inline std::optional<KernelLoops> into_kernels(std::span<const OpenLoop> loops, Size length, const NewLeaf& new_leaf) {
  std::set<std::pair<std::int64_t, Size>, std::greater<>> candidates{{0, 1}};
  for (const OpenLoop& loop : loops) {
    for (const OpenLoop::State& state : loop.states) {
      for (std::span shape(state.now->shape()); !shape.empty(); shape = shape.subspan(1)) {
        for (std::size_t axes = 1; axes <= shape.size(); ++axes) {
          const Size rows = element_count(shape.first(axes));
          candidates.emplace(rows.degree(), rows);
        }
      }
    }
  }
  for (const auto& [degree, rows] : candidates) {
    if (std::optional<KernelLoops> family = with_rows(loops, rows, length, new_leaf)) return family;
  }
  return std::nullopt;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
