// Merges equal nodes, folds constants and cancels views. No rule changes a NaN, an infinity or the sign of a zero.
// Afterwards no Custom or Track node is left, nothing is empty but constants and leaves, and checks have no users.
#pragma once

#include <algorithm>
#include <bit>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <numeric>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline std::uint64_t bits_of(ir::Scalar value) {
  return std::visit([](auto number) { return std::bit_cast<std::uint64_t>(number); }, value);
}

class Simplifier {
 public:
  using Value = ir::Value;
  using Values = std::vector<Value>;

  /// The simplest node for `operation`, whose operands have come from here.
  Value make(const ir::Operation& operation, Values operands, const TensorType& type) {
    const Value node = ir::make(operation, std::move(operands), type);
    if (node->count() == 0 && !node->operands.empty()) return constant(0.0, type);
    if (is_view(*node) && is_constant(node->operands[0])) return constant(value_of(node->operands[0]), type);
    const Value simpler = std::visit([&](const auto& op) { return reduce(op, *node); }, operation);
    return simpler ? simpler : known_.try_emplace(key_of(*node), node).first->second;
  }

  /// The transpose of a product, or of a sum of products, as such.
  Value turn_product(const Value& x) {
    if (x->is<ir::op::Matmul>())
      return make(ir::op::Matmul{}, {transpose(x->operands[1]), transpose(x->operands[0])}, ir::transpose(x)->type);
    if (!ir::applies(*x, ir::Arithmetic::add)) return transpose(x);
    return remake(turn_product(x->operands[0]) + turn_product(x->operands[1]));
  }

 private:
  /// A kernel picks among this many pieces at most.
  static constexpr std::size_t max_pieces = 8;

  static bool is_constant(const Value& x) { return x->is<ir::op::Constant>(); }
  static ir::Scalar value_of(const Value& x) { return x->as<ir::op::Constant>()->value; }
  static bool holds(const Value& x, double number) {
    return is_constant(x) && bits_of(value_of(x)) == bits_of(ir::convert(number, x->element()));
  }

  static std::string key_of(const ir::Node& node) {
    std::string key = ir::key_of(node.operation);
    for (const Value& operand : node.operands) key += fmt::format(" {}", fmt::ptr(operand.get()));
    return key + to_string(node.type);
  }

  Value transpose(const Value& x) { return remake(ir::transpose(x)); }
  Value remake(const Value& x) { return make(x->operation, x->operands, x->type); }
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

  /// On booleans the maximum is an "or", which true settles, and the minimum an "and", which false does.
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

  /// Does elementwise work before an axis is stretched, if all operands stretch it.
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
    // A sum of copies is a product.
    const Size copies = x->count() / node.count();
    if (op.kind != ir::Reduction::sum || !is_real(node.element()) || !copies.is_fixed()) return {};
    const bool stretched = x->is<ir::op::Broadcast>() && x->operands[0]->shape() == node.shape();
    if (!stretched && !is_constant(x)) return {};
    return remake((stretched ? x->operands[0] : constant(value_of(x), node.type)) *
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

  /// A product with a vector reuses nothing, so it is better off with the schedules for elementwise work and sums.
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

  std::unordered_map<std::string, Value> known_;
};

/// Whether `x` is a product or a short sum of products, none of which has another use.
inline bool is_lone_product(const ir::Value& x, NodeMap<int>& uses, int most_terms = 32) {
  const auto is_term = [&](const ir::Value& term) { return is_lone_product(term, uses, most_terms - 1); };
  return uses[x.get()] == 1 && most_terms > 0 &&
         (x->is<ir::op::Matmul>() ||
          (ir::applies(*x, ir::Arithmetic::add) && std::ranges::all_of(x->operands, is_term)));
}

inline ir::Graph simplify(const ir::Graph& graph) {
  NodeMap<int> uses;
  for (const ir::Value& value : ir::topological_order(graph)) {
    for (const ir::Value& operand : value->operands) ++uses[operand.get()];
  }
  for (const ir::Value& output : graph.outputs) ++uses[output.get()];

  Simplifier simplifier;
  std::vector<ir::Value> checks;
  ir::Graph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (old->is<ir::op::Check>()) {
      const ir::Value check = simplifier.make(old->operation, operands, old->type);
      if (check->count() != 0 && std::ranges::find(checks, check) == checks.end()) checks.push_back(check);
      return operands[0];
    }
    // A product that is only wanted transposed, as a weight's gradient is, can be computed that way round.
    if (turns_matrices(*old) && is_lone_product(old->operands[0], uses)) return simplifier.turn_product(operands[0]);
    return simplifier.make(old->operation, std::move(operands), old->type);
  });
  result.kept = std::move(checks);
  std::erase_if(result.updates, [](const ir::Update& update) { return update.next == update.state; });
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
