// From nodes to tile values. Views disappear here: each only changes the coordinates at which its operand is read.
#pragma once

#include <fusegrad/compiler/passes/fusion_roots.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/tile/task.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// An attention task holds one element for each row, or one for each row and column.
inline std::optional<Index> place_in_attention(const ir::Node& anchor, const Domain& domain) {
  using enum Axis;
  if (anchor.is<ir::op::Scatter, ir::op::Check>()) return std::nullopt;
  if (is_sum(anchor)) {
    Domain own = attention_domain(anchor);
    if (anchor.is<ir::op::Reduce>()) own.n = domain.n;
    if (own != domain) return std::nullopt;
  }
  if (anchor.count() == domain.batch * domain.m) return domain.position({batch, m});
  return anchor.count() == domain.results() ? std::optional(domain.position({batch, m, n})) : std::nullopt;
}

/// Where a task over `domain` holds an anchor's element: once for each result, or in a row task at every depth.
/// For a scatter, it is the element that it adds.
inline std::optional<Index> place_of(const ir::Node& anchor, const Domain& domain) {
  using enum Axis;
  if (domain.schedule == Schedule::attention) return place_in_attention(anchor, domain);
  const Domain own = domain_of(anchor);
  const bool sweeps = domain.schedule == Schedule::reduction || domain.schedule == Schedule::scan;
  if (own.schedule == Schedule::scan ? own == domain
                                     : !is_sum(anchor) && sweeps && own.n == domain.m * domain.k * domain.n) {
    return domain.position({m, k, n});
  }
  const bool fits = is_sum(anchor) ? own == domain : domain.splits == 1 && own.n == domain.results();
  return fits ? std::optional(domain.position({split, batch, m, n})) : std::nullopt;
}

/// Adds anchors to a task, operands first. What an anchor needs of an earlier one is passed on directly; other anchors
/// and leaves are loaded.
class Translator {
 public:
  Translator(const NodeSet& anchors, const Domain& domain) : anchors_(&anchors), task_{.domain = domain} {}

  /// The anchor must have a place in the domain.
  ValueId define(const ir::Node& anchor) { return bind(anchor, compute(anchor)); }
  ValueId bind(const ir::Node& anchor, ValueId id) { return defined_[&anchor] = id; }

  void store(const ir::Node& anchor, Tensor to, bool guarded = false) {
    if (anchor.is<ir::op::Scatter>()) return;
    add({tile::Store{to, place(anchor), &anchor, guarded}, {defined_.at(&anchor)}, anchor.element()});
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
    if (const Index* index = instruction.index()) add_offsets(*index, instruction.operands);
    std::string key = to_string(instruction.operation, [](Tensor tensor) { return fmt::ptr(tensor); });
    if (const auto* map = instruction.as<tile::Map>()) key += fmt::format("{}", fmt::ptr(map->function.get()));
    if (const auto* check = instruction.as<tile::Check>()) key += fmt::format("{}", fmt::ptr(check->check));
    if (const auto* reduce = instruction.as<tile::Reduce>()) key += to_code(reduce->k);
    if (const auto* constant = instruction.as<tile::Constant>()) key += std::to_string(bits_of(constant->value));
    key += fmt::format("{}{}", instruction.operands, name_of(instruction.element));
    const auto [known, fresh] = numbers_.try_emplace(std::move(key), task_.values.size());
    if (!fresh) return known->second;

    for (const ValueId operand : instruction.operands) instruction.axes.insert(task_.values[operand].axes);
    if (const Index* index = instruction.index()) instruction.axes.insert(axes_of(*index));
    if (instruction.is<tile::Reduce, tile::Dot>()) instruction.axes.erase(Axis::k);
    if (instruction.is<tile::Scores>()) {
      instruction.axes.erase(Axis::n);
      for (const Axis axis : {Axis::m, Axis::k}) instruction.axes.insert(AxisSet(axis));
    }
    task_.values.push_back(std::move(instruction));
    return known->second;
  }

 protected:
  ValueId read(const ir::Node& node, const Coordinates& at) {
    if (const auto member = defined_.find(&node); member != defined_.end()) return member->second;
    const Index flat = flatten(at, node.shape());
    const std::pair key(&node, to_code(flat));
    if (const auto known = seen_.find(key); known != seen_.end()) return known->second;
    const bool in_memory = is_given(node) || anchors_->contains(&node);
    const ValueId id = in_memory ? add({tile::Load{&node, flat}, {}, node.element()}) : expand(node, at);
    return seen_[key] = id;
  }

 private:
  [[nodiscard]] Index place(const ir::Node& anchor) const {
    const std::optional<Index> index = place_of(anchor, task_.domain);
    if (!index) detail::internal_error("an anchor does not fit its task");
    return *index;
  }

  ValueId compute(const ir::Node& anchor) {
    using enum Axis;
    const auto operand = [&](std::size_t i, std::initializer_list<Axis> axes) {
      const ir::Node& node = *anchor.operands[i];
      return read(node, unflatten(task_.domain.position(axes), node.shape()));
    };
    if (const auto* reduce = anchor.as<ir::op::Reduce>()) {
      const bool attends = task_.domain.schedule == Schedule::attention;
      const ValueId term = attends ? operand(0, {batch, m, k}) : operand(0, {m, k, n});
      return add({tile::Reduce{reduce->kind, task_.domain.k}, {term}, anchor.element()});
    }
    if (anchor.is<ir::op::Matmul>()) {
      return add({tile::Dot{}, {operand(0, {batch, m, k}), operand(1, {batch, k, n})}, anchor.element()});
    }
    if (const auto* cumsum = anchor.as<ir::op::Cumsum>()) {
      const ValueId running = add({tile::Scan{}, {operand(0, {m, k, n})}, anchor.element(), AxisSet(k)});
      if (cumsum->parts == 1) return running;
      return add(
          {tile::Map{ir::definition_of(ir::Arithmetic::add)}, {running, operand(1, {split, m, n})}, anchor.element()});
    }
    if (const auto* scatter = anchor.as<ir::op::Scatter>()) {
      Coordinates at = unflatten(place(anchor), anchor.operands[0]->shape());
      const ValueId term = read(*anchor.operands[1], at);
      at[scatter->axis] = as_index(read(*anchor.operands[0], at), anchor.shape()[scatter->axis]);
      return add({tile::Accumulate{&anchor, flatten(at, anchor.shape()), scatter->kind}, {term}, anchor.element()});
    }
    return expand(anchor, unflatten(place(anchor), anchor.shape()));
  }

  ValueId expand(const ir::Node& node, Coordinates at) {
    const auto source = [&]() -> const ir::Node& { return *node.operands[0]; };
    const auto elementwise = [&](const tile::Operation& operation) {
      std::vector<ValueId> operands;
      operands.reserve(node.operands.size());
      for (const ir::Value& operand : node.operands) operands.push_back(read(*operand, at));
      return add({operation, std::move(operands), node.element()});
    };
    return std::visit(
        detail::Overloaded{
            [&](const std::convertible_to<tile::Operation> auto& op) { return elementwise(op); },
            [&](const ir::op::Check& op) { return elementwise(tile::Check{&node, op.limit}); },
            [&](const ir::op::Iota&) { return add({tile::Position{at[0]}, {}, node.element()}); },
            [&](const ir::op::Concat& op) { return choose_piece(node, op.axis, at); },
            [&](const ir::op::Matmul&) { return inner_product(node, at); },
            [&](const ir::op::Reshape&) {
              return read(source(), unflatten(flatten(at, node.shape()), source().shape()));
            },
            [&](const ir::op::Transpose& op) {
              Coordinates from(at.size());
              for (std::size_t axis = 0; axis < at.size(); ++axis) from[op.order[axis]] = at[axis];
              return read(source(), from);
            },
            [&](const ir::op::Broadcast&) {
              for (std::size_t axis = 0; axis < at.size(); ++axis) {
                if (source().shape()[axis] == 1) at[axis] = {};
              }
              return read(source(), at);
            },
            [&](const ir::op::Slice& op) {
              at[op.axis].offset += op.start;
              return read(source(), at);
            },
            [&](const ir::op::Flip& op) {
              at[op.axis] = mirrored(at[op.axis], node.shape()[op.axis]);
              return read(source(), at);
            },
            [&](const ir::op::Window& op) {
              at[op.axis] = at[op.axis] * op.stride + at[op.axis + 1] * op.dilation;
              at.erase(at.begin() + static_cast<std::ptrdiff_t>(op.axis) + 1);
              return read(source(), at);
            },
            [&](const ir::op::Gather& op) {
              at[op.axis] = as_index(read(*node.operands[1], at), source().shape()[op.axis]);
              return read(source(), at);
            },
            [](const auto&) -> ValueId { detail::internal_error("this node cannot be computed in place"); },
        },
        node.operation);
  }

  /// The factor that goes with the task's rows comes first.
  ValueId inner_product(const ir::Node& node, const Coordinates& at) {
    const Size length = node.operands[0]->shape().back();
    const auto factor = [&](std::size_t i) {
      Coordinates from = at;
      from[at.size() - 1 - i] = along(Axis::n, length);
      return read(*node.operands[i], from);
    };
    std::vector operands{factor(0), factor(1)};
    if (axes_of(at.back()).contains(Axis::m)) std::swap(operands[0], operands[1]);
    return add({tile::Scores{length.factor()}, std::move(operands), node.element()});
  }

  /// Every piece that the coordinate can reach is read, at a position inside it, and one is selected. Clamping whole
  /// runs keeps the loads contiguous.
  ValueId choose_piece(const ir::Node& node, std::size_t axis, Coordinates at) {
    constexpr std::int64_t widest_run = 16;
    const Index position = at[axis];
    const std::int64_t total = node.shape()[axis].factor();
    const ElementType counter = std::in_range<std::int32_t>(total) ? ElementType::int32 : ElementType::int64;
    std::optional<ValueId> result;
    std::int64_t end = 0;
    for (const ir::Value& piece : node.operands) {
      const std::int64_t start = std::exchange(end, end + piece->shape()[axis].factor());
      if (end <= position.offset || bound_of(position).at_most(start)) continue;
      const std::int64_t common = std::gcd(std::gcd(start, end), widest_run);
      const std::int64_t unit = common < 4 ? 1 : common;
      at[axis] = clamped(position / unit, start / unit, (end - start) / unit) * unit + position % unit;
      const ValueId value = read(*piece, at);
      if (!result) {
        result = value;
        continue;
      }
      const ValueId before =
          add({tile::Map{ir::definition_of(ir::Arithmetic::less)},
               {add({tile::Position{position}, {}, counter}), add({tile::Constant{start}, {}, counter})},
               ElementType::boolean});
      result = add({tile::Select{}, {before, *result, value}, node.element()});
    }
    if (!result) detail::internal_error("a position lies in no piece");
    return *result;
  }

  Index as_index(ValueId value, Size size) {
    if (size == 1) return {};
    const auto [known, fresh] = offsets_.try_emplace({value, size});
    if (!fresh) return known->second;
    Atom atom{.kind = Atom::Kind::data, .size = size, .start = std::ssize(task_.values), .extent = size};
    for (const ValueId id : task_.needs(std::array{value}, [](ValueId) { return false; })) {
      const Instruction& source = task_.values[id];
      if (source.is<tile::Reduce, tile::Dot, tile::Scores, tile::Scan, tile::LocalMatmul>()) {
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
      if (term.atom->kind == Atom::Kind::data) operands.push_back(static_cast<ValueId>(term.atom->start));
      add_offsets(term.atom->operand, operands);
    }
  }

  const NodeSet* anchors_;
  Task task_;
  NodeMap<ValueId> defined_;
  std::map<std::pair<const ir::Node*, std::string>, ValueId> seen_;
  std::map<std::pair<ValueId, Size>, Index> offsets_;
  std::unordered_map<std::string, ValueId> numbers_;
};

/// The loads of one anchor, were it alone in a task over `domain`.
inline std::vector<tile::Load> loads_of(const ir::Node& anchor, const Domain& domain, const NodeSet& anchors) {
  Translator translator(anchors, domain);
  translator.define(anchor);
  return translator.loads();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
