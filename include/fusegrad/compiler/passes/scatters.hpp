// Keeps the cost of scatters in step with their terms, where those are few for the table.
#pragma once

#include <cmath>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace scatters {

using ir::Value;

inline bool is_lone_sum(const Value& x, const AnalyzedGraph& graph) {
  return x->is<ir::op::Scatter>() && x->as<ir::op::Scatter>()->kind == ir::Reduction::sum &&
         graph.users(x.get()).size() == 1;
}

/// If a scatter's index is the same across each slice, the indices before they were broadcast. Otherwise no value.
inline Value line_of_indices(const ir::Node& scatter) {
  const Value& indices = scatter.operands[0];
  if (!indices->is<ir::op::Broadcast>()) return {};
  const Value& line = indices->operands[0];
  const std::size_t axis = scatter.as<ir::op::Scatter>()->axis;
  return line->count() == indices->shape()[axis] && line->shape()[axis] == line->count() ? line : Value();
}

/// One scatter for the terms of several, if their lengths differ only by fixed factors.
inline Value joined(std::span<const Value> parts) {
  const ir::op::Scatter& op = *parts[0]->as<ir::op::Scatter>();
  const auto join = [&](const auto& operand_of) {
    std::vector<Value> pieces;
    for (const Value& part : parts) {
      const Value operand = operand_of(*part);
      Dims shape = operand->shape();
      const Size length = std::exchange(shape[op.axis], shape[op.axis].unit());
      shape.insert(std::next(shape.begin(), static_cast<std::ptrdiff_t>(op.axis + 1)), length.factor());
      pieces.push_back(ir::reshape(operand, std::move(shape)));
    }
    return ir::merge_axes(ir::concat(std::move(pieces), op.axis + 1), op.axis);
  };
  const Value terms = join([](const ir::Node& part) { return part.operands[1]; });
  const bool by_slices =
      std::ranges::all_of(parts, [](const Value& x) { return static_cast<bool>(line_of_indices(*x)); });
  const Value indices =
      join([&](const ir::Node& part) { return by_slices ? line_of_indices(part) : part.operands[0]; });
  return ir::scatter(op.kind, ir::broadcast(indices, terms->shape()), terms, op.axis, parts[0]->shape()[op.axis],
                     op.grain);
}

inline bool can_join(const Value& a, const Value& b) {
  const ir::op::Scatter& x = *a->as<ir::op::Scatter>();
  const ir::op::Scatter& y = *b->as<ir::op::Scatter>();
  return x.axis == y.axis && x.grain == y.grain && a->operands[0]->element() == b->operands[0]->element() &&
         a->operands[0]->shape()[x.axis].unit() == b->operands[0]->shape()[x.axis].unit();
}

/// The terms of a tree of additions that nothing else reads: the scatters that can be joined, and the sum of the rest.
struct Summands {
  std::vector<Value> scatters{};
  Value rest{};

  void add_to_rest(const Value& x) { rest = rest ? rest + x : x; }
  void add(const Summands& other) {
    for (const Value& x : other.scatters)
      scatters.empty() || can_join(scatters[0], x) ? scatters.push_back(x) : add_to_rest(x);
    if (other.rest) add_to_rest(other.rest);
  }
};

/// For each term, the first one that goes to the same place. `indices` has them along the axis.
inline Value first_of_equals(const Value& indices, std::size_t axis) {
  const Size count = indices->shape()[axis];
  const auto spread = [&](const Value& x, Size own, Size other) {
    Dims shape = x->shape();
    shape[axis] = own;
    shape.insert(std::next(shape.begin(), static_cast<std::ptrdiff_t>(axis + 1)), other);
    return ir::reshape(x, std::move(shape));
  };
  Dims line(indices->rank(), 1);
  line[axis] = count;
  const Value others = spread(ir::reshape(ir::iota(count, ElementType::int32), line), 1, count);
  const Value never = ir::constant(ir::identity_of(ir::Reduction::min, ElementType::int32), {{}, ElementType::int32});
  const Value equals = ir::select(ir::equal(spread(indices, count, 1), spread(indices, 1, count)), others, never);
  return ir::reshape(ir::reduce(ir::Reduction::min, equals, {axis + 1}), indices->shape());
}

/// If the update adds a multiple of a scatter with few terms to its state, a scatter that assigns just the elements
/// that change. Otherwise no value.
inline Value sparse_update(const ir::Update& update, const AnalyzedGraph& graph, const SizeValues& sizes) {
  using enum ir::Arithmetic;
  const Value& next = update.next;
  const bool adds = ir::applies(*next, add) || ir::applies(*next, subtract);
  if (!adds || next->operands[0] != update.state || graph.users(next.get()).size() != 1) return {};
  Value sums = next->operands[1];
  Value factor;
  for (std::size_t side = 0; side < 2 && ir::applies(*sums, multiply) && graph.users(sums.get()).size() == 1; ++side) {
    const Value& own = sums->operands[side];
    const auto* constant = own->as<ir::op::Constant>();
    // A learned state's update fails if the factor is not finite, so that cannot show in the other elements.
    if (constant != nullptr && is_real(own->element()) && std::isfinite(std::get<double>(constant->value)))
      factor = ir::constant(constant->value, {{}, own->element()});
    if (update.learned && own->is<ir::op::Broadcast>() && own->operands[0]->count() == 1) factor = own->operands[0];
    if (factor) sums = Value(sums->operands[1 - side]);
    if (factor) break;
  }
  if (!is_lone_sum(sums, graph)) return {};
  const std::size_t axis = sums->as<ir::op::Scatter>()->axis;
  const Value& indices = sums->operands[0];
  const Size count = indices->shape()[axis];
  const bool is_by_slices = indices->is<ir::op::Broadcast>() && indices->operands[0]->shape()[axis] == count;
  const Value& distinct = is_by_slices ? indices->operands[0] : indices;
  const auto elements = static_cast<double>(next->count().at(sizes));
  const double comparisons = static_cast<double>(distinct->count().at(sizes)) * static_cast<double>(count.at(sizes));
  if (elements < 1 << 18 || comparisons > 4 * elements ||
      8 * static_cast<double>(indices->count().at(sizes)) > elements)
    return {};
  const Value slots = ir::broadcast(first_of_equals(distinct, axis), indices->shape());
  const Value totals = ir::gather(ir::scatter(ir::Reduction::sum, slots, sums->operands[1], axis, count), slots, axis);
  const Value values = ir::make(
      next->operation, {ir::gather(update.state, indices, axis), factor ? factor * totals : totals}, totals->type);
  return ir::make(ir::op::Scatter{.kind = ir::Reduction::sum, .axis = axis, .assigns = true},
                  {indices, values, update.state}, next->type);
}

}  // namespace scatters

/// The gradients of several gathers from one table become one scatter, and need one table's memory.
inline AnalyzedGraph join_scatters(const AnalyzedGraph& graph, const SizeValues& sizes) {
  NodeMap<scatters::Summands> sums;
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const auto has_scatters = [&](const ir::Value& x) {
      return scatters::is_lone_sum(x, graph) || (sums.contains(x.get()) && graph.users(x.get()).size() == 1);
    };
    if (!ir::applies(*old, ir::Arithmetic::add) || std::ranges::none_of(old->operands, has_scatters))
      return with_operands(old, std::move(operands));
    scatters::Summands own;
    for (std::size_t i = 0; i < 2; ++i) {
      const ir::Value& term = old->operands[i];
      const scatters::Summands parts = !has_scatters(term)         ? scatters::Summands{.rest = operands[i]}
                                       : sums.contains(term.get()) ? sums.at(term.get())
                                                                   : scatters::Summands{{operands[i]}};
      own.add(parts);
    }
    // A term of the joined scatter is picked from among all parts, which costs more than small tables do.
    std::int64_t terms = 0;
    for (const ir::Value& scatter : own.scatters) terms += scatter->operands[0]->count().at(sizes);
    if (terms > 8 * old->count().at(sizes)) return with_operands(old, std::move(operands));
    sums[old.get()] = own;
    if (own.scatters.size() == 1) return with_operands(old, std::move(operands));
    return own.rest ? own.rest + scatters::joined(own.scatters) : scatters::joined(own.scatters);
  });
}

inline AnalyzedGraph make_updates_sparse(const AnalyzedGraph& source, const SizeValues& sizes) {
  ir::Graph graph = *source;
  for (ir::Update& update : graph.updates) {
    if (const ir::Value sparse = scatters::sparse_update(update, source, sizes)) update.next = sparse;
  }
  return ir::roots_of(graph) == ir::roots_of(*source) ? source : AnalyzedGraph(std::move(graph));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
