// Merges equal nodes, folds constants and cancels views. No rule changes a NaN, an infinity or the sign of a zero.
// Afterwards no Custom or Track node is left, nothing is empty but constants and leaves, and checks have no users.
#pragma once

#include <algorithm>
#include <bit>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/key.hpp>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline std::uint64_t bits_of(ir::Scalar value) {
  return std::visit([](auto number) { return std::bit_cast<std::uint64_t>(number); }, value);
}

class Simplifier {
 public:
  using Value = ir::Value;
  using Values = std::vector<Value>;

  /// Like `remake`, for a node that is not built yet.
  Value make(const ir::Operation& operation, Values operands, const TensorType& type) {
    return remake(ir::make(operation, std::move(operands), type));
  }

  /// The simplest node that equals this one, whose operands have come from here. Equal nodes become one.
  Value remake(const Value& node) {
    if (node->count() == 0 && !node->operands.empty()) return constant(0.0, node->type);
    if (is_view(*node) && is_constant(node->operands[0])) return constant(value_of(node->operands[0]), node->type);
    if (Value simpler = std::visit([&](const auto& op) { return reduce(op, *node); }, node->operation)) return simpler;
    key_.clear().add(node->operation, node->type);
    for (const Value& operand : node->operands) key_.add(operand.get());
    const auto [number, is_new] = numbers_.intern(key_);
    return is_new ? nodes_.emplace_back(node) : nodes_[number];
  }

  /// Computes the transpose of a matmul, or of a sum of matmuls, by swapping and transposing their operands.
  Value transposed_matmul(const Value& x) {
    if (x->is<ir::op::Matmul>())
      return make(ir::op::Matmul{}, {transpose(x->operands[1]), transpose(x->operands[0])}, ir::transpose(x)->type);
    if (!ir::applies(*x, ir::Arithmetic::add)) return transpose(x);
    return remake(transposed_matmul(x->operands[0]) + transposed_matmul(x->operands[1]));
  }

 private:
  /// A kernel picks among this many pieces at most.
  static constexpr std::size_t max_pieces = 8;

  static bool is_constant(const Value& x) { return x->is<ir::op::Constant>(); }
  static ir::Scalar value_of(const Value& x) { return x->as<ir::op::Constant>()->value; }
  static bool holds(const Value& x, double number) {
    return is_constant(x) && bits_of(value_of(x)) == bits_of(ir::convert(number, x->element()));
  }

  Value transpose(const Value& x) { return remake(ir::transpose(x)); }

  Value constant(ir::Scalar value, const TensorType& type) { return remake(ir::constant(value, type)); }
  Value reshape(const Value& x, const Dims& shape) { return make(ir::op::Reshape{}, {x}, {shape, x->element()}); }
  Value broadcast(const Value& x, const Dims& shape) { return make(ir::op::Broadcast{}, {x}, {shape, x->element()}); }

  // Each rule returns no value if the node is as simple as it gets.

  static Value reduce(const std::convertible_to<ir::Operation> auto& /*op*/, const ir::Node& /*node*/) { return {}; }
  static Value reduce(const ir::op::Custom& /*op*/, const ir::Node& node) { return node.operands[0]; }
  static Value reduce(const ir::op::Track& /*op*/, const ir::Node& node) { return node.operands[0]; }

  Value reduce(const ir::op::SizeOf& op, const ir::Node& node) {
    return op.size.is_fixed() ? constant(op.size.factor(), node.type) : Value();
  }

  Value reduce(const ir::op::Map& op, const ir::Node& node) {
    using enum ir::Arithmetic;
    const Values& x = node.operands;
    if (std::ranges::all_of(x, is_constant)) {
      return is_real(x[0]->element()) ? fold<double>(op.function->host_real, node)
                                      : fold<std::int64_t>(op.function->host_integer, node);
    }
    if (ir::applies(node, multiply) && holds(x[0], 1)) return x[1];
    if ((ir::applies(node, multiply) || ir::applies(node, divide)) && holds(x[1], 1)) return x[0];
    if (ir::applies(node, subtract) && holds(x[1], 0)) return x[0];
    if (ir::applies(node, negate) && ir::applies(*x[0], negate)) return x[0]->operands[0];
    const Value settled = settle_logic(node);
    return settled ? settled : before_broadcast(node);
  }

  /// On booleans the maximum is an "or" and the minimum an "and", so one constant operand decides the result.
  static Value settle_logic(const ir::Node& node) {
    const bool is_or = ir::applies(node, ir::Arithmetic::maximum);
    if (node.element() != ElementType::boolean || (!is_or && !ir::applies(node, ir::Arithmetic::minimum))) return {};
    const Values& x = node.operands;
    const std::size_t known = is_constant(x[0]) ? 0 : 1;
    if (!is_constant(x[known])) return {};
    return holds(x[known], is_or ? 1 : 0) ? x[known] : x[1 - known];
  }

  template <Element T>
  Value fold(const std::function<T(std::span<const T>)>& function, const ir::Node& node) {
    std::vector<T> arguments(node.operands.size());
    std::ranges::transform(node.operands, arguments.begin(), [](const Value& x) { return std::get<T>(value_of(x)); });
    return function ? constant(function(arguments), node.type) : Value();
  }

  Value reduce(const ir::op::Select& /*op*/, const ir::Node& node) {
    const Values& x = node.operands;
    if (is_constant(x[0])) return holds(x[0], 0) ? x[2] : x[1];
    return x[1] == x[2] ? x[1] : before_broadcast(node);
  }

  Value reduce(const ir::op::Cast& /*op*/, const ir::Node& node) {
    const Value& x = node.operands[0];
    if (x->element() == node.element()) return x;
    return is_constant(x) ? constant(value_of(x), node.type) : before_broadcast(node);
  }

  /// Moves elementwise work before a broadcast, along the axes that all its operands broadcast.
  Value before_broadcast(const ir::Node& node) {
    const auto source = [](const Value& x) { return x->is<ir::op::Broadcast>() ? x->operands[0] : x; };
    Dims shape(node.rank(), 1);
    for (const Value& operand : node.operands) {
      for (std::size_t axis = 0; axis < shape.size() && !is_constant(operand); ++axis) {
        if (source(operand)->shape()[axis] != 1) shape[axis] = node.shape()[axis];
      }
    }
    if (shape == node.shape()) return {};
    Values operands = node.operands;
    for (Value& operand : operands) operand = broadcast(source(operand), shape);
    return broadcast(make(node.operation, std::move(operands), {shape, node.element()}), node.shape());
  }

  Value reduce(const ir::op::Reshape& /*op*/, const ir::Node& node) {
    const Value& x = node.operands[0];
    if (x->shape() == node.shape()) return x;
    if (x->is<ir::op::Broadcast>() && x->operands[0]->count() == 1) {
      return broadcast(reshape(x->operands[0], Dims(node.rank(), 1)), node.shape());
    }
    return x->is<ir::op::Reshape>() ? reshape(x->operands[0], node.shape()) : Value();
  }

  Value reduce(const ir::op::Broadcast& /*op*/, const ir::Node& node) {
    const Value& x = node.operands[0];
    if (x->shape() == node.shape()) return x;
    return x->is<ir::op::Broadcast>() ? broadcast(x->operands[0], node.shape()) : Value();
  }

  Value reduce(const ir::op::Transpose& op, const ir::Node& node) {
    const Value& x = node.operands[0];
    std::vector<std::size_t> order = op.order;
    if (const auto* inner = x->as<ir::op::Transpose>()) {
      for (std::size_t& axis : order) axis = inner->order[axis];
      return remake(ir::transpose(x->operands[0], order));
    }
    std::erase_if(order, [&](std::size_t axis) { return x->shape()[axis] == 1; });
    return std::ranges::is_sorted(order) ? reshape(x, node.shape()) : Value();
  }

  static Value reduce(const ir::op::Slice& /*op*/, const ir::Node& node) {
    return node.operands[0]->shape() == node.shape() ? node.operands[0] : Value();
  }

  Value reduce(const ir::op::Concat& op, const ir::Node& node) {
    Values pieces = node.operands;
    std::erase_if(pieces, [](const Value& piece) { return piece->count() == 0; });
    if (pieces.size() == 1) return pieces[0];
    if (pieces.size() > max_pieces) {
      Values runs;
      for (std::span rest(pieces); !rest.empty(); rest = rest.subspan(std::min(max_pieces, rest.size()))) {
        const std::span run = rest.first(std::min(max_pieces, rest.size()));
        runs.push_back(remake(ir::concat({run.begin(), run.end()}, op.axis)));
      }
      pieces = std::move(runs);
    }
    return pieces == node.operands ? Value() : make(op, std::move(pieces), node.type);
  }

  Value reduce(const ir::op::Reduce& op, const ir::Node& node) {
    const Value& x = node.operands[0];
    if (x->count() == 0) return constant(ir::identity_of(op.kind, node.element()), node.type);
    if (x->shape() == node.shape()) return x;
    // A sum of equal terms is a multiplication.
    const Size copies = x->count() / node.count();
    if (op.kind != ir::Reduction::sum || !is_real(node.element()) || !copies.is_fixed()) return {};
    const bool is_broadcast = x->is<ir::op::Broadcast>() && x->operands[0]->shape() == node.shape();
    if (!is_broadcast && !is_constant(x)) return {};
    return remake((is_broadcast ? x->operands[0] : constant(value_of(x), node.type)) *
                  constant(copies.factor(), node.type));
  }

  static Value reduce(const ir::op::Cumsum& op, const ir::Node& node) {
    return node.shape()[op.axis] == 1 ? node.operands[0] : Value();
  }

  Value reduce(const ir::op::Gather& /*op*/, const ir::Node& node) {
    const Value& x = node.operands[0];
    return is_constant(x) ? constant(value_of(x), node.type) : x->count() == 0 ? constant(0.0, node.type) : Value();
  }

  Value reduce(const ir::op::Scatter& op, const ir::Node& node) {
    const Value& x = node.operands[1];
    if (x->count() == 0) return constant(ir::identity_of(op.kind, node.element()), node.type);
    return node.shape()[op.axis] == 1 ? remake(ir::reduce(op.kind, x, {op.axis})) : Value();
  }

  /// A matmul with a vector reuses nothing, so it becomes elementwise work and a sum, whose schedules suit it better.
  Value reduce(const ir::op::Matmul& /*op*/, const ir::Node& node) {
    const Value& a = node.operands[0];
    const Value& b = node.operands[1];
    const std::size_t last = node.rank() - 1;
    if (a->count() == 0) return constant(0.0, node.type);
    const auto sum_of_products = [&](const Value& matrix, const Value& vector, std::size_t axis) {
      const Value products = remake(matrix * broadcast(transpose(vector), matrix->shape()));
      return remake(ir::reduce(ir::Reduction::sum, products, {axis}));
    };
    if (a->shape()[last] == 1) return remake(broadcast(a, node.shape()) * broadcast(b, node.shape()));
    // Either way the sum runs over the matrix as it lies in memory.
    if (node.shape()[last] == 1) {
      return a->is<ir::op::Transpose>() ? reshape(sum_of_products(transpose(a), transpose(b), last - 1), node.shape())
                                        : sum_of_products(a, b, last);
    }
    if (node.shape()[last - 1] != 1) return {};
    if (!b->is<ir::op::Transpose>()) return sum_of_products(b, a, last - 1);
    return reshape(sum_of_products(transpose(b), transpose(a), last), node.shape());
  }

  ir::Key key_;  ///< Reused, to save allocations.
  ir::Interner numbers_;
  Values nodes_;  ///< For each number.
};

/// Whether `x` is a matmul or a short sum of matmuls, none of which has another use.
inline bool is_lone_matmul(const ir::Value& x, const AnalyzedGraph& graph, int most_terms = 32) {
  const auto is_term = [&](const ir::Value& term) { return is_lone_matmul(term, graph, most_terms - 1); };
  return most_terms > 0 && graph.users(x.get()).size() == 1 &&
         (x->is<ir::op::Matmul>() ||
          (ir::applies(*x, ir::Arithmetic::add) && std::ranges::all_of(x->operands, is_term)));
}

inline AnalyzedGraph simplify(const AnalyzedGraph& graph) {
  Simplifier simplifier;
  std::vector<ir::Value> checks;
  NodeSet known_checks;
  const auto rule = [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (old->is<ir::op::Check>()) {
      const ir::Value check = simplifier.remake(with_operands(old, operands));
      if (check->count() != 0 && known_checks.insert(check.get()).second) checks.push_back(check);
      return operands[0];
    }
    // A matmul that is only used transposed, as a weight's gradient is, can be computed transposed.
    if (swaps_last_axes(*old) && is_lone_matmul(old->operands[0], graph))
      return simplifier.transposed_matmul(operands[0]);
    return simplifier.remake(with_operands(old, std::move(operands)));
  };
  return rewrite(graph, rule, [&](ir::Graph& result) {
    result.kept = std::move(checks);
    std::erase_if(result.updates, [](const ir::Update& update) { return update.next == update.state; });
  });
}

inline ir::Graph simplify(ir::Graph graph) { return *simplify(AnalyzedGraph(std::move(graph))); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
