// The matmuls of a step that one thread runs. They are small and mostly have a single row, so nothing is packed while
// they run: weights that suit the vectors badly get a copy in the prologue instead.
#pragma once

#include <fusegrad/compiler/passes/hoist.hpp>
#include <fusegrad/compiler/rewrite.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The simplifier turns a vector times a matrix into a sum of products. If that matrix lies in memory, this gives the
/// matmul back, and otherwise no value.
inline ir::Value as_matvec(const ir::Node& sum) {
  const auto* reduce = sum.as<ir::op::Reduce>();
  if (reduce == nullptr || reduce->kind != ir::Reduction::sum || !is_real(sum.element()) ||
      !ir::applies(*sum.operands[0], ir::Arithmetic::multiply))
    return {};
  const Domain domain = domain_of(sum);
  if (domain.m != 1 && domain.n != 1) return {};
  for (const std::size_t side : {0, 1}) {
    const ir::Value& matrix = sum.operands[0]->operands[side];
    const ir::Value& repeated = sum.operands[0]->operands[1 - side];
    if (!is_given(behind_views(*matrix)) || !repeated->is<ir::op::Broadcast>()) continue;
    const ir::Value& vector = repeated->operands[0];
    const std::span summed = std::span(vector->shape()).subspan(reduce->first, reduce->last - reduce->first);
    if (vector->count() != domain.k || element_count(summed) != domain.k) continue;
    const Dims shape = domain.m == 1 ? Dims{domain.k, domain.n} : Dims{domain.m, domain.k};
    const ir::Value flat =
        matrix->shape() == shape ? matrix : ir::reshape(matrix, shape);  // or it would pass for a copy
    const ir::Value rhs = domain.m == 1 ? flat : ir::transpose(flat);
    return ir::reshape(ir::matmul(ir::reshape(vector, {1, domain.k}), rhs), sum.shape());
  }
  return {};
}

inline AnalyzedGraph recover_matvecs(const AnalyzedGraph& graph) {
  return rewrite(graph, [](const ir::Value& old, std::vector<ir::Value> operands) {
    const ir::Value node = with_operands(old, std::move(operands));
    const ir::OriginScope origin(old->origin);
    const ir::Value matmul = as_matvec(*node);
    return matmul ? matmul : node;
  });
}

/// Whether the node is a copy that `pack_right_operands` has made.
inline bool is_packed(const ir::Node& node) {
  return node.is<ir::op::Reshape>() && node.shape() == node.operands[0]->shape();
}

/// A right operand that is contiguous along K needs a sum across the lanes for each result. Where that costs more, it
/// is stored transposed. Invariant ones are also padded to whole vectors.
inline AnalyzedGraph pack_right_operands(const AnalyzedGraph& graph, std::int64_t vector_width,
                                         std::span<const ir::Update> updates) {
  constexpr std::int64_t least_rows = 4;  // that pay for a copy in every call
  const NodeSet varying = hoisting::find_varying(graph, updates);
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (!old->is<ir::op::Matmul>() || domain_of(*old).batch != 1) return with_operands(old, std::move(operands));
    const Domain domain = domain_of(*old);
    const std::int64_t n = domain.n.number();
    const std::int64_t k = domain.k.number();
    const std::int64_t width = std::max<std::int64_t>(vector_width / (bytes_of(old->element()) == 8 ? 2 : 1), 1);
    const std::int64_t lanes = std::min(width, ceil_pow2(n));
    const bool is_invariant = !varying.contains(old->operands[1].get());
    const std::int64_t padding = is_invariant ? round_up(n, lanes) - n : 0;

    const std::int64_t halvings = std::countr_zero(static_cast<std::uint64_t>(width));
    const std::int64_t by_columns = k * ceil_div(n, lanes);
    const std::int64_t by_dots = n * (k / width + k % width + 2 * halvings);
    const bool pays = is_strided_view(*operands[1])
                          ? by_columns < by_dots && (is_invariant || domain.m.number() >= least_rows)
                          : padding > 0;
    if (!pays) return with_operands(old, std::move(operands));
    const std::size_t last = old->rank() - 1;
    const ir::Value packed = copy_of(padding > 0 ? ir::pad(operands[1], last, 0, padding) : operands[1]);
    const ir::Value product = ir::make(ir::op::Matmul{}, {operands[0], packed}, ir::matmul(operands[0], packed)->type);
    return padding > 0 ? ir::slice(product, last, 0, n) : product;
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
