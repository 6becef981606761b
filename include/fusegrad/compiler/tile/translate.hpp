// Translates graph nodes to tile IR. Views disappear here: each only changes the coordinates at which its operand is
// read.
#pragma once

#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/tile/task.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Whether a task over `domain` computes a whole row of this stack at each position.
inline bool is_stack(const ir::Node& root, const Domain& domain) {
  return domain.schedule == Schedule::pointwise && is_stack(root) && root.shape()[0] == domain.results();
}

/// Whether the root is the partial sums of the columns of the matrix whose rows a task over `domain` reduces.
inline bool sums_columns(const ir::Node& root, const Domain& domain) {
  const auto* reduce = root.as<ir::op::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::Reduction::sum || reduce->splits == 1 || domain.n != 1 || domain.k == 1)
    return false;
  return domain_of(root) ==
             Domain{.schedule = domain.schedule, .splits = reduce->splits, .n = domain.k, .k = domain.m} &&
         domain.splits == 1;
}

/// If a matmul over `domain` can compute this sum of an operand, the axis that the operand shares with its result.
inline std::optional<Axis> summed_side(const ir::Node& root, const Domain& domain) {
  if (domain.schedule != Schedule::matmul || !sums_operand(root)) return std::nullopt;
  const Domain own = domain_of(root);
  const Axis outer = own.n == 1 ? Axis::m : Axis::n;
  const bool fits = own.splits == domain.splits && own.k == domain.k && own.extent(outer) == domain.extent(outer);
  return fits && domain.batch == 1 ? std::optional(outer) : std::nullopt;
}

/// The axes along which a task over `domain` computes the root's elements: one for each result, or in a reduction or a
/// scan one for each position along K too. For a scatter, those are the terms that it adds. Empty if it does not fit.
inline std::span<const Axis> axes_in(const ir::Node& root, const Domain& domain) {
  using enum Axis;
  static constexpr std::array per_row{batch, m};
  static constexpr std::array per_position{m, k, n};
  static constexpr std::array per_result{split, batch, m, n};
  if (domain.schedule == Schedule::attention) {
    Domain own = is_sum(root) ? attention_domain(root) : domain;
    if (root.is<ir::op::Reduce>()) own.n = domain.n;
    if (own != domain || root.is<ir::op::Scatter, ir::op::Check>()) return {};
    if (root.count() == domain.batch * domain.m) return per_row;
    return root.count() == domain.results() ? per_result : std::span<const Axis>();
  }
  if (is_stack(root, domain)) return per_result;
  const Domain own = domain_of(root);
  const bool loops_over_k = domain.schedule == Schedule::reduction || domain.schedule == Schedule::scan;
  if (own.schedule == Schedule::scan ? own == domain
                                     : !is_sum(root) && loops_over_k && own.n == domain.m * domain.k * domain.n)
    return per_position;
  const bool fits = is_sum(root) ? own == domain : domain.splits == 1 && own.n == domain.results();
  return fits ? per_result : std::span<const Axis>();
}

/// Which of the root's elements a task over `domain` computes at each position.
inline std::optional<Index> place_of(const ir::Node& root, const Domain& domain) {
  const std::span<const Axis> axes = axes_in(root, domain);
  return axes.empty() ? std::nullopt : std::optional(domain.position(axes));
}

/// Adds fusion roots to a task, operands first. A root gets the value of an earlier one in the task directly, and loads
/// other roots and leaves.
class Translator {
 public:
  Translator(const NodeSet& roots, const Domain& domain) : roots_(&roots), task_{.domain = domain} {}

  /// The root must fit the domain.
  ValueId define(const ir::Node& root) { return bind(root, compute(root)); }
  ValueId bind(const ir::Node& root, ValueId id) { return defined_[&root] = id; }

  void store(const ir::Node& root, Tensor to, bool guarded = false) {
    const auto write = [&](Index index, ValueId value) {
      add({tile::Store{to, std::move(index), &root, guarded}, {value}, root.element()});
    };
    if (is_stack(root, task_.domain)) {
      for (std::int64_t column = 0; const ValueId value : columns_of(root))
        write(place(root) * root.shape()[1] + Index{.offset = column++}, value);
    } else if (!accumulates(root) && !sums_columns(root, task_.domain) && !summed_side(root, task_.domain)) {
      write(root.is<ir::op::Scatter>() ? destination(root) : place(root), defined_.at(&root));
    }
  }

  [[nodiscard]] const Task& task() const { return task_; }

  [[nodiscard]] std::vector<tile::Load> loads() const {
    std::vector<tile::Load> found;
    for (const Instruction& value : task_.values) {
      if (const auto* load = value.as<tile::Load>()) found.push_back(*load);
      if (value.is<tile::Accumulate>()) found.push_back({value.tensor(), *value.index()});
    }
    return found;
  }

  /// Equal instructions are one value.
  ValueId add(Instruction instruction) {
    if (divides_negation(instruction)) {
      Instruction negation = task_.values[instruction.operands[0]];
      instruction.operands[0] = negation.operands[0];
      return add({std::move(negation.operation), {add(std::move(instruction))}, negation.element});
    }
    if (const Index* index = instruction.index()) add_offsets(*index, instruction.operands);
    add_to(key_.clear(), instruction);
    const auto [number, is_new] = instructions_.intern(key_);
    if (!is_new) return ids_[number];
    ids_.push_back(task_.values.size());

    for (const ValueId operand : instruction.operands) instruction.axes.insert(task_.values[operand].axes);
    if (const Index* index = instruction.index()) instruction.axes.insert(axes_of(*index));
    if (instruction.is<tile::Reduce, tile::Dot, tile::RangeSum>()) instruction.axes.erase(Axis::k);
    if (instruction.is<tile::Scores>()) {
      instruction.axes.erase(Axis::n);
      for (const Axis axis : {Axis::m, Axis::k}) instruction.axes.insert(AxisSet(axis));
    }
    task_.values.push_back(std::move(instruction));
    return ids_.back();
  }

 protected:
  ValueId read(const ir::Node& node, const Coordinates& at) { return read(node, at, flatten(at, node.shape())); }

 private:
  /// Such a quotient is negated instead, so that `a / b` and `-a / b` share their division.
  [[nodiscard]] bool divides_negation(const Instruction& value) const {
    return applies(value, ir::Arithmetic::divide) && is_real(value.element) &&
           applies(task_.values[value.operands[0]], ir::Arithmetic::negate);
  }

  /// `flat` is the row-major position of the coordinates.
  ValueId read(const ir::Node& node, const Coordinates& at, const Index& flat) {
    if (const ValueId* member = defined_.get(&node)) return *member;
    if (is_given(node) || roots_->contains(&node)) return add({tile::Load{&node, flat, piece_}, {}, node.element()});
    add_to(key_.clear().add(&node, piece_), flat);
    const auto [number, is_new] = elements_.intern(key_);
    if (!is_new) return values_of_elements_[number];
    values_of_elements_.emplace_back();
    const ValueId id = expand(node, at, flat);
    return values_of_elements_[number] = id;
  }

  [[nodiscard]] Index place(const ir::Node& root) const {
    const std::optional<Index> index = place_of(root, task_.domain);
    if (!index) detail::internal_error("a fusion root does not fit its task");
    return *index;
  }

  Index destination(const ir::Node& scatter) {
    const std::size_t axis = scatter.as<ir::op::Scatter>()->axis;
    Coordinates at = unflatten(place(scatter), scatter.operands[0]->shape());
    at[axis] = as_index(read(*scatter.operands[0], at), scatter.shape()[axis]);
    return flatten(at, scatter.shape());
  }

  std::vector<ValueId> columns_of(const ir::Node& stack) {
    std::vector<ValueId> columns;
    columns.reserve(stack.operands.size());
    for (const ir::Value& column : stack.operands) columns.push_back(read(*column, {place(stack), {}}));
    return columns;
  }

  ValueId plus(ValueId a, ValueId b) {
    return add({tile::Map{ir::definition_of(ir::Arithmetic::add)}, {a, b}, task_.values[a].element});
  }

  ValueId compute(const ir::Node& root) {
    using enum Axis;
    const auto operand = [&](std::size_t i, std::initializer_list<Axis> axes) {
      const ir::Node& node = *root.operands[i];
      return read(node, unflatten(task_.domain.position(axes), node.shape()));
    };
    if (sums_columns(root, task_.domain)) {
      task_.row_splits = root.as<ir::op::Reduce>()->splits;
      return add({tile::BatchSum{&root}, {operand(0, {m, k})}, root.element(), AxisSet(k)});
    }
    if (const std::optional<Axis> outer = summed_side(root, task_.domain)) {
      const ValueId term = outer == m ? operand(0, {m, k}) : operand(0, {k, n});
      return add({tile::BatchSum{&root}, {term}, root.element(), AxisSet(k)});
    }
    if (const auto* reduce = root.as<ir::op::Reduce>()) {
      const bool is_attention = task_.domain.schedule == Schedule::attention;
      const ValueId term = is_attention ? operand(0, {batch, m, k}) : operand(0, {m, k, n});
      return add({tile::Reduce{reduce->kind, task_.domain.k}, {term}, root.element()});
    }
    if (root.is<ir::op::Matmul>()) {
      return add({tile::Dot{}, {operand(0, {batch, m, k}), operand(1, {batch, k, n})}, root.element()});
    }
    if (const auto* cumsum = root.as<ir::op::Cumsum>()) {
      const ValueId running = add({tile::Scan{}, {operand(0, {m, k, n})}, root.element(), AxisSet(k)});
      return cumsum->splits == 1 ? running : plus(running, operand(1, {split, m, n}));
    }
    if (root.is<ir::op::RadixRank>()) {
      const ValueId rank = add({tile::Scan{.ranks = true}, {operand(0, {m, k})}, root.element(), AxisSet(k)});
      return plus(rank, operand(1, {m, k}));
    }
    if (const auto* scatter = root.as<ir::op::Scatter>()) {
      const ValueId term = read(*root.operands[1], unflatten(place(root), root.operands[0]->shape()));
      const Index index = destination(root);
      return accumulates(root) ? add({tile::Accumulate{&root, index, scatter->kind}, {term}, root.element()}) : term;
    }
    if (is_stack(root, task_.domain)) return columns_of(root).front();
    const Coordinates at = unflatten(place(root), root.shape());
    return root.is<ir::op::SegmentSum>() ? sum_segments(root, at) : expand(root, at, flatten(at, root.shape()));
  }

  ValueId sum_segments(const ir::Node& root, const Coordinates& at) {
    std::optional<ValueId> total;
    for (std::span rest(root.operands); !rest.empty(); rest = rest.subspan(4)) {
      const Size rows = rest[0]->shape()[0];
      const ValueId term = read(*rest[0], {as_index(read(*rest[1], {along(Axis::k, rows)}), rows), at[1]});
      const ValueId sum = add({tile::RangeSum{root.shape()[1].factor()},
                               {term, read(*rest[2], {at[0]}), read(*rest[3], {at[0]})},
                               root.element()});
      total = total ? plus(*total, sum) : sum;
    }
    return total.value_or(0);
  }

  ValueId expand(const ir::Node& node, const Coordinates& at, const Index& flat) {
    const auto elementwise = [&](const tile::Operation& operation) {
      std::vector<ValueId> operands;
      operands.reserve(node.operands.size());
      for (const ir::Value& operand : node.operands) operands.push_back(read(*operand, at, flat));
      return add({operation, std::move(operands), node.element()});
    };
    return std::visit(
        detail::Overloaded{
            [&](const std::convertible_to<tile::Operation> auto& op) { return elementwise(op); },
            [&](const ir::op::Check& op) { return elementwise(tile::Check{&node, op.limit}); },
            [&](const ir::op::Iota&) { return add({tile::Position{at[0]}, {}, node.element()}); },
            [&](const ir::op::Concat& op) { return choose_piece(node, op.axis, at); },
            [&](const ir::op::Matmul&) { return scores(node, at); },
            [&](const ir::op::Reshape&) { return read(*node.operands[0], unflatten(flat, node.operands[0]->shape())); },
            [&](const auto&) { return read_through(node, at); },
        },
        node.operation);
  }

  /// Reads the element of its first operand that a view or a gather shows at these coordinates.
  ValueId read_through(const ir::Node& node, Coordinates at) {
    const ir::Node& source = *node.operands.at(0);
    std::visit(detail::Overloaded{
                   [&](const ir::op::Transpose& op) {
                     Coordinates shown = std::exchange(at, Coordinates(at.size()));
                     for (std::size_t axis = 0; axis < at.size(); ++axis) at[op.order[axis]] = std::move(shown[axis]);
                   },
                   [&](const ir::op::Broadcast&) {
                     for (std::size_t axis = 0; axis < at.size(); ++axis) {
                       if (source.shape()[axis] == 1) at[axis] = {};
                     }
                   },
                   [&](const ir::op::Slice& op) {
                     at[op.axis] = op.start.is_fixed()
                                       ? Index{at[op.axis].terms, at[op.axis].offset + op.start.number()}
                                       : at[op.axis] + constant_index(op.start);
                   },
                   [&](const ir::op::Flip& op) { at[op.axis] = mirrored(at[op.axis], node.shape()[op.axis]); },
                   [&](const ir::op::Window& op) {
                     at[op.axis] = at[op.axis] * op.stride + at[op.axis + 1] * op.dilation;
                     at.erase(at.begin() + static_cast<std::ptrdiff_t>(op.axis) + 1);
                   },
                   [&](const ir::op::Gather& op) {
                     at[op.axis] = as_index(read(*node.operands[1], at), source.shape()[op.axis]);
                   },
                   [](const auto&) { detail::internal_error("this node must be a fusion root"); },
               },
               node.operation);
    return read(source, at);
  }

  /// The operand that varies along the task's M axis comes first.
  ValueId scores(const ir::Node& node, const Coordinates& at) {
    const Size length = node.operands[0]->shape().back();
    const auto operand = [&](std::size_t i) {
      Coordinates from = at;
      from[at.size() - 1 - i] = along(Axis::n, length);
      return read(*node.operands[i], from);
    };
    std::vector operands{operand(0), operand(1)};
    if (axes_of(at.back()).contains(Axis::m)) std::swap(operands[0], operands[1]);
    return add({tile::Scores{length.factor()}, std::move(operands), node.element()});
  }

  /// Reads every piece of a concatenation that the coordinate can reach, at a position clamped into it, and selects
  /// one. Clamping whole vectors keeps the loads contiguous.
  ValueId choose_piece(const ir::Node& node, std::size_t axis, Coordinates at) {
    constexpr std::int64_t widest_vector = 16;
    const Index position = at[axis];
    const bool is_short = node.shape()[axis].at_most(std::numeric_limits<std::int32_t>::max());
    const ElementType counter = is_short ? ElementType::int32 : ElementType::int64;
    std::optional<ValueId> result;
    Size end = 0;
    for (const ir::Value& piece : node.operands) {
      const Size length = piece->shape()[axis];
      const Size start = std::exchange(end, end + length);
      if (end.at_most(position.offset) || bound_of(position).never_exceeds(start)) continue;
      const std::int64_t common = std::gcd(std::gcd(start.factor(), length.factor()), widest_vector);
      const bool may_hold_vectors =
          element_count(std::span(node.shape()).subspan(axis + 1)) == 1 || is_strided_view(*piece);
      const std::int64_t unit = common >= 4 && may_hold_vectors ? common : 1;
      at[axis] = clamped(position / unit, start / unit, length / unit) * unit + position % unit;
      // No task runs if one of its own extents is 0.
      const bool can_be_empty = !(task_.domain.results() * piece_).divisible_by(length.unit());
      const Size outer = std::exchange(piece_, can_be_empty ? piece_ * length.unit() : piece_);
      const ValueId value = read(*piece, at);
      piece_ = outer;
      result = result ? join(position, start, counter, *result, value) : value;
    }
    if (!result) detail::internal_error("a position lies in no piece");
    return *result;
  }

  /// `earlier` before `start`, and `later` from there on. The tests of several pads with one value become one guard.
  ValueId join(const Index& position, Size start, ElementType counter, ValueId earlier, ValueId later) {
    const auto test = [&](ir::Arithmetic function, ValueId a, ValueId b) {
      return add({tile::Map{ir::definition_of(function)}, {a, b}, ElementType::boolean});
    };
    const auto is_constant = [&](ValueId id) { return task_.values[id].is<tile::Constant>(); };
    const ValueId at = add({tile::Position{position}, {}, counter});
    const ValueId border =
        add({start.is_fixed() ? tile::Operation(tile::Constant{start.number()}) : tile::SizeOf{start}, {}, counter});
    std::vector choice = is_constant(earlier)
                             ? std::vector{test(ir::Arithmetic::less_equal, border, at), later, earlier}
                             : std::vector{test(ir::Arithmetic::less, at, border), earlier, later};
    const Instruction inner = task_.values[choice[1]];
    if (inner.is<tile::Select>() && inner.operands[2] == choice[2] && is_constant(choice[2]))
      choice = {test(ir::Arithmetic::minimum, choice[0], inner.operands[0]), inner.operands[1], choice[2]};
    return add({tile::Select{}, std::move(choice), inner.element});
  }

  Index as_index(ValueId value, Size size) {
    if (size == 1) return {};
    const auto [known, is_new] = offsets_.try_emplace({value, size});
    if (!is_new) return known->second;
    Atom atom{.kind = Atom::Kind::data, .size = size, .start = std::ssize(task_.values), .extent = size};
    for (const ValueId id : task_.needs(std::array{value}, [](ValueId) { return false; })) {
      const Instruction& source = task_.values[id];
      if (source.is<tile::Reduce, tile::Dot, tile::Scores, tile::Scan, tile::RangeSum, tile::LocalMatmul>()) {
        atom.sources = {task_.domain[Axis::m], task_.domain[Axis::n]};
        if (task_.values[value].axes.contains(Axis::k)) atom.sources.push_back(task_.domain[Axis::k]);
        break;
      }
      if (source.index() != nullptr) atom.sources.push_back(*source.index());
    }
    known->second = make_index(std::move(atom));
    task_.values.push_back({tile::Offset{known->second}, {value}, ElementType::int64, task_.values[value].axes});
    return known->second;
  }

  static void add_offsets(const Index& index, std::vector<ValueId>& operands) {
    for (const Term& term : index.terms) {
      if (term.atom->kind == Atom::Kind::data) operands.push_back(static_cast<ValueId>(term.atom->start.number()));
      add_offsets(term.atom->operand, operands);
    }
  }

  const NodeSet* roots_;
  Task task_;
  Size piece_ = 1;  ///< If it is 0, a concatenation that is being read has no elements in this piece.
  NodeMap<ValueId> defined_;
  std::map<std::pair<ValueId, Size>, Index> offsets_;
  ir::Key key_;  ///< Reused, to save allocations.
  ir::Interner instructions_;
  std::vector<ValueId> ids_;  ///< Of each distinct instruction.
  ir::Interner elements_;     ///< Numbers each pair of a node and a position in it that was read.
  std::vector<ValueId> values_of_elements_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
