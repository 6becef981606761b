// What the two modes have in common. Only library bodies include this file.
#pragma once

#include <concepts>
#include <fusegrad/autodiff/gates.hpp>
#include <fusegrad/autodiff/product.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <numeric>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

namespace op = ir::op;

template <class Op, class... Ops>
concept OneOf = (std::same_as<Op, Ops> || ...);

/// Whether a derivative can flow between a node and this operand of it.
inline bool flows(const ir::Node& node, std::size_t operand) {
  if (!is_real(node.element()) || !is_real(node.operands[operand]->element())) return false;
  if (const auto* map = node.as<op::Map>()) return map->function->derivative != nullptr;
  if (node.is<op::Track>()) return operand == 0;
  return !node.is<op::Custom>() || operand > 0;
}

inline void require_real(const Value& x) {
  if (is_real(x->element())) return;
  throw Error(ErrorCode::not_differentiable, fmt::format("grad: {} has no derivative", to_string(x->type)));
}

/// `what` says what `derivative` is to `x`: "gradient", "tangent".
inline void require_fit(std::string_view what, const Value& derivative, const Value& x) {
  if (derivative->type == x->type) return;
  throw Error(derivative->shape() == x->shape() ? ErrorCode::type_mismatch : ErrorCode::shape_mismatch,
              fmt::format("a {} of {} does not fit {}", what, to_string(derivative->type), to_string(x->type)));
}

/// Names the node in any error of `work`.
decltype(auto) at_node(const Value& node, const std::invocable auto& work) {
  return detail::within([&] { return fmt::format("the derivative of {} failed", ir::to_string(node->operation)); },
                        work);
}

/// Visits the operation of `node` with `rule`.
decltype(auto) apply(const auto& rule, const Value& node) {
  return at_node(node, [&] { return std::visit(rule, node->operation); });
}

inline Value number_like(const Value& x, double value) { return ir::constant(value, {{}, x->element()}); }

inline std::vector<std::size_t> axes_of(const op::Reduce& reduce) {
  std::vector<std::size_t> axes(reduce.last - reduce.first);
  std::iota(axes.begin(), axes.end(), reduce.first);
  return axes;
}

/// `seed` times the partial derivative of a reduction in each of its elements. Reverse mode gives it a seed for each
/// result; forward mode gives it one for each element, and sums.
inline Value times_partials(const op::Reduce& reduce, const Value& result, const Value& seed) {
  const Value& x = result->operands[0];
  if (reduce.kind == ir::Reduction::sum) return ir::broadcast(seed, x->shape());
  if (reduce.kind == ir::Reduction::prod) return seed * product_of_others(x, reduce);
  const Value tied = ir::equal(x, result);
  const Value count = ir::reduce(ir::Reduction::sum, ir::cast(tied, x->element()), axes_of(reduce));
  return ir::select(tied, seed / count, number_like(x, 0));
}

/// What a custom rule gives each of the chain's operands.
inline std::vector<Value> call_rule(const decltype(op::Custom::rule)& rule, const ir::Chain& chain) {
  std::vector<Value> gradients = rule(chain);
  if (gradients.size() != chain.operands.size()) {
    throw Error(ErrorCode::not_differentiable,
                fmt::format("its rule gives {} gradients for {} operands", gradients.size(), chain.operands.size()));
  }
  return gradients;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
