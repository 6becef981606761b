// Scalar replacement for small vectors. Where each row of a tensor has a few elements, and slices, concatenations and
// short sums shuffle those, every element becomes a tensor of its own: a column. Nothing but elementwise work on
// columns is left, so one work-item takes a row through all of it in registers.
#pragma once

#include <functional>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/tile/domain.hpp>
#include <numeric>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler::scalarization {

using ir::Value;

/// The elements in each row of a small tensor, or 0.
inline std::int64_t width_of(const ir::Node& node) {
  if (node.rank() == 0) return 0;
  const Size width = element_count(std::span(node.shape()).subspan(1));
  return width.at_most(widest_stack) ? width.factor() : 0;
}

/// Whether each row of the node is computed from that row of its operands.
inline bool is_rowwise(const ir::Node& node) {
  using namespace ir::op;  // NOLINT(*-using-namespace)
  const auto has_same_rows = [&](const Value& x) {
    return width_of(*x) > 0 && (x->shape()[0] == node.shape()[0] || node.is<Broadcast>());
  };
  if (width_of(node) == 0 || !std::ranges::all_of(node.operands, has_same_rows)) return false;
  if (const auto* reduce = node.as<Reduce>()) return reduce->first > 0 && reduce->splits == 1;
  if (const auto* transpose = node.as<Transpose>()) return transpose->order[0] == 0;
  if (const auto* slice = node.as<Slice>()) return slice->start.is_fixed();
  if (const auto* flip = node.as<Flip>()) return flip->axis > 0;
  if (const auto* matmul = node.as<Matmul>()) return node.rank() > 2 && matmul->splits == 1;
  return node.is<Map, Select, Cast, Bitcast, Reshape, Broadcast, Concat>();
}

/// Connected rowwise nodes, none of which waits for work outside that in turn waits for another.
struct Region {
  std::int64_t shuffles = 0;  ///< Those that no other schedule fuses with their operands.
  std::int64_t cuts = 0;      ///< Slices of computed values, which would otherwise be stored.
  std::int64_t matmuls = 0;
  std::int64_t sums = 0;
  std::int64_t columns = 0;
  std::int64_t results = 0;
  NodeSet sources{};

  /// Each result computes all that it needs by itself.
  [[nodiscard]] bool pays(std::int64_t most_tensors) const {
    constexpr std::int64_t most_columns = 1 << 13;  // a driver takes more than linear time to build a kernel
    const bool gains = (shuffles >= 2 && shuffles + sums >= 4) || cuts >= 6 || matmuls > 0;
    return gains && columns * results <= 4 * most_columns && columns <= most_columns &&
           std::ssize(sources) <= most_tensors;
  }
};

/// For each node in order, the number of its region, or -1.
inline std::vector<int> find_regions(const AnalyzedGraph& graph, const std::function<bool(const ir::Node&)>& is_free) {
  const std::span order = graph.order();
  std::vector<int> leader(order.size(), -1);
  std::vector<int> phase(order.size());  // how often a path to the node leaves a region
  const auto find = [&](int at) {
    while (leader[at] != at) at = leader[at] = leader[leader[at]];
    return at;
  };
  for (int at = 0; const Value& value : order) {
    if (is_rowwise(*value) && is_free(*value)) leader[at] = at;
    for (const Value& operand : value->operands) {
      const std::size_t from = graph.position(operand.get());
      phase[at] = std::max(phase[at], phase[from] + (leader[from] >= 0 && leader[at] < 0 ? 1 : 0));
    }
    for (const Value& operand : value->operands) {
      const auto from = static_cast<int>(graph.position(operand.get()));
      if (leader[at] >= 0 && leader[from] >= 0 && phase[from] == phase[at] && operand->shape()[0] == value->shape()[0])
        leader[find(from)] = find(at);
    }
    ++at;
  }
  for (int at = 0; at < std::ssize(leader); ++at) leader[at] = leader[at] < 0 ? -1 : find(at);
  return leader;
}

class Scalarizer {
 public:
  /// Nodes for which `is_free` is false belong to a pattern.
  Scalarizer(const AnalyzedGraph& graph, const std::function<bool(const ir::Node&)>& is_free,
             const Settings& settings) {
    constexpr std::int64_t least_rows = 16;
    const std::vector<int> numbers = find_regions(
        graph, [&](const ir::Node& x) { return x.shape()[0].at(settings.sizes) >= least_rows && is_free(x); });
    const auto number_of = [&](const ir::Node* x) { return x == nullptr ? -1 : numbers[graph.position(x)]; };
    std::unordered_map<int, Region> regions;
    for (const Value& value : graph.order()) {
      const int number = number_of(value.get());
      if (number < 0) continue;
      Region& region = regions[number];
      const auto is_outside = [&](const ir::Node* x) { return number_of(x) != number; };
      count_into(region, *value, std::ranges::any_of(graph.users(value.get()), is_outside));
      for (const Value& operand : value->operands) {
        if (number_of(operand.get()) != number && !operand->is<ir::op::Constant>())
          region.sources.insert(operand.get());
      }
    }
    for (const Value& value : graph.order()) {
      const int number = number_of(value.get());
      if (number >= 0 && regions.at(number).pays(settings.most_buffers / 4)) members_.emplace(value.get(), {number});
    }
  }

  [[nodiscard]] bool has_work() const { return !members_.empty(); }

  /// The nodes that compute columns, which are never stored, and the stacks of those that other nodes read.
  [[nodiscard]] const NodeSet& columns() const { return columns_; }
  [[nodiscard]] const NodeSet& stacks() const { return stacks_; }

  Value operator()(const Value& old, std::vector<Value> operands) {
    if (!members_.contains(old.get())) return with_operands(old, std::move(operands));
    std::vector<Row> rows;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Member* const source = members_.get(old->operands[i].get());
      rows.push_back(source != nullptr && source->region == members_.at(old.get()).region
                         ? source->row
                         : load(operands[i], old->shape()[0]));
    }
    Row& row = members_.at(old.get()).row;
    for (std::int64_t at = 0; at < width_of(*old); ++at) row.push_back(column(*old, rows, at));
    if (std::ranges::all_of(row, [](const Value& x) { return is_view(*x) || x->operands.empty(); }) && is_view(*old))
      return with_operands(old, std::move(operands));
    const Value& stack =
        kept_.emplace_back(ir::make(ir::op::Concat{1}, row, {{old->shape()[0], std::ssize(row)}, old->element()}));
    stacks_.insert(stack.get());
    return ir::reshape(stack, old->shape());
  }

 private:
  using Row = std::vector<Value>;  ///< Each is [rows, 1].

  struct Member {
    int region;
    Row row{};
  };

  static void count_into(Region& region, const ir::Node& node, bool is_result) {
    region.shuffles += node.is<ir::op::Concat, ir::op::Matmul>() ? 1 : 0;
    region.cuts += node.is<ir::op::Slice>() && is_elementwise(behind_views(node)) ? 1 : 0;
    region.matmuls += node.is<ir::op::Matmul>() ? 1 : 0;
    region.sums += node.is<ir::op::Reduce>() ? 1 : 0;
    region.results += is_result ? 1 : 0;
    if (!is_view(node) && !node.is<ir::op::Concat>())
      region.columns += width_of(node) * (is_sum(node) ? domain_of(node).k.factor() : 1);
  }

  /// The elements of a few operations on positions, such as a mask, as constants. Empty for any other node.
  Row folded(const ir::Node& node, Size rows, int depth = 8) {
    if (depth == 0 || !node.count().at_most(widest_stack)) return {};
    if (node.is<ir::op::Reshape>()) return folded(*node.operands[0], rows, depth);
    const auto* constant = node.as<ir::op::Constant>();
    const bool is_leaf = constant != nullptr || node.is<ir::op::Iota>();
    if (!is_leaf && (!is_rowwise(node) || node.shape()[0] != 1)) return {};
    std::vector<Row> operands;
    for (const Value& operand : node.operands) {
      if (operands.emplace_back(folded(*operand, rows, depth - 1)).empty()) return {};
    }
    Row row;
    for (std::int64_t at = 0; at < node.count().factor(); ++at) {
      row.push_back(is_leaf ? simplifier_.remake(
                                  ir::constant(constant != nullptr ? constant->value : at, {{rows, 1}, node.element()}))
                            : column(node, operands, at));
    }
    return row;
  }

  Row load(const Value& x, Size rows) {
    if (Row constants = x->shape()[0] == 1 ? folded(*x, rows) : Row(); !constants.empty()) return constants;
    const Value matrix = simplifier_.remake(ir::reshape(x, {x->shape()[0], width_of(*x)}));
    known_.insert(&without_reshapes(*x));
    Row row;
    for (std::int64_t at = 0; at < width_of(*x); ++at)
      row.push_back(simplifier_.remake(ir::broadcast(simplifier_.remake(ir::slice(matrix, 1, at, 1)), {rows, 1})));
    return row;
  }

  Value compute(const ir::Operation& operation, std::vector<Value> operands, ElementType element) {
    const TensorType type{operands[0]->shape(), element};
    Value result = simplifier_.make(operation, std::move(operands), type);
    if (!is_view(*result) && !result->operands.empty() && !known_.contains(result.get())) columns_.insert(result.get());
    return result;
  }

  /// The element of a row that a view or a concatenation shows at this place.
  static Value shown(const ir::Node& node, std::span<const Row> rows, std::int64_t place) {
    if (node.is<ir::op::Reshape>()) return rows[0][place];
    std::vector<std::int64_t> at(node.rank());
    for (std::size_t axis = node.rank(); axis-- > 1; place /= node.shape()[axis].factor())
      at[axis] = place % node.shape()[axis].factor();
    std::size_t piece = 0;
    const auto extent = [&](std::size_t axis) { return node.operands[piece]->shape()[axis].factor(); };
    if (const auto* op = node.as<ir::op::Concat>()) {
      for (; at[op->axis] >= extent(op->axis); ++piece) at[op->axis] -= extent(op->axis);
    } else if (const auto* transpose = node.as<ir::op::Transpose>()) {
      for (std::size_t axis = 0; const std::int64_t coordinate : std::vector(at))
        at[transpose->order[axis++]] = coordinate;
    } else if (const auto* slice = node.as<ir::op::Slice>()) {
      at[slice->axis] += slice->start.number();
    } else if (const auto* flip = node.as<ir::op::Flip>()) {
      at[flip->axis] = extent(flip->axis) - 1 - at[flip->axis];
    }
    std::int64_t from = 0;
    for (std::size_t axis = 1; axis < at.size(); ++axis)
      from = (from * extent(axis)) + (extent(axis) == 1 ? 0 : at[axis]);
    return rows[piece][from];
  }

  Value column(const ir::Node& node, std::span<const Row> rows, std::int64_t place) {
    if (is_view(node) || node.is<ir::op::Concat>()) return shown(node, rows, place);
    if (!is_sum(node)) {
      Row operands;
      for (const Row& row : rows) operands.push_back(row[place]);
      return compute(node.operation, std::move(operands), node.element());
    }
    const Domain domain = domain_of(node);
    const auto* reduce = node.as<ir::op::Reduce>();
    const std::int64_t n = domain.n.factor();
    const std::int64_t length = domain.k.factor();
    const std::int64_t line = place / n;
    const auto apply = [&](const auto function, const Value& a, const Value& b) {
      return compute(ir::op::Map{ir::definition_of(function)}, {a, b}, node.element());
    };
    const auto term = [&](std::int64_t k) {
      if (reduce != nullptr) return rows[0][(((line * length) + k) * n) + (place % n)];
      return apply(ir::Arithmetic::multiply, rows[0][(line * length) + k],
                   rows[1][(((line / domain.m.factor() * length) + k) * n) + (place % n)]);
    };
    Value total = term(0);
    for (std::int64_t k = 1; k < length; ++k)
      total = apply(reduce != nullptr ? reduce->kind : ir::Reduction::sum, total, term(k));
    return total;
  }

  NodeMap<Member> members_;
  Simplifier simplifier_;
  NodeSet columns_;
  NodeSet stacks_;
  NodeSet known_;            ///< The sources, which may be a column as they are.
  std::vector<Value> kept_;  ///< Keeps the `stacks_` alive, so that no later node has the address of one.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler::scalarization
