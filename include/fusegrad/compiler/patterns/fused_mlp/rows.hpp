// Tensors seen as rows. Whatever its shape, one with `rows * width` elements is a matrix of that many rows.
#pragma once

#include <fusegrad/compiler/analysis/subgraph.hpp>
#include <fusegrad/compiler/tile/translate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What a node does in a fused MLP.
enum class MlpRole : std::uint8_t {
  rowwise,          ///< Makes each row from the same row of its operands, by elementwise work or a reduction.
  matmul,           ///< Multiplies each row by a matrix of weights.
  batch_sum,        ///< Sums along the rows.
  weight_gradient,  ///< Sums the outer products of two operands' rows, or adds two such sums.
};

constexpr bool sums_rows(MlpRole role) { return role == MlpRole::batch_sum || role == MlpRole::weight_gradient; }

inline std::optional<std::int64_t> width_of(const ir::Node& node, Size rows) {
  if (node.count() == 0 || !node.count().divisible_by(rows) || !(node.count() / rows).is_fixed()) return std::nullopt;
  return (node.count() / rows).factor();
}

inline bool is_transposed_matrix(const ir::Node& node) { return node.rank() == 2 && node.is<ir::op::Transpose>(); }

/// The node that holds a matmul operand's elements, in the same order or transposed.
inline const ir::Node& matrix_of(const ir::Node& operand) {
  return without_reshapes(is_transposed_matrix(operand) ? *operand.operands[0] : operand);
}

/// The operands that a matmul or a sum over the batch reads as whole rows.
inline std::vector<const ir::Node*> row_operands(const ir::Node& node, MlpRole role) {
  if (role == MlpRole::weight_gradient && node.is<ir::op::Matmul>()) {
    return {&matrix_of(*node.operands[0]), &without_reshapes(*node.operands[1])};
  }
  if (role == MlpRole::matmul || role == MlpRole::batch_sum) return {&without_reshapes(*node.operands[0])};
  return {};
}

/// For a tensor of this width, the column of the element at `flat`, if that element lies in the current row.
inline std::optional<Index> within_row(Index flat, Size rows, std::int64_t width) {
  const Index start = along(Axis::m, rows) * width;
  if (!start.terms.empty() && std::erase(flat.terms, start.terms[0]) == 0) return std::nullopt;
  return bound_of(flat).at_most(width) ? std::optional(flat) : std::nullopt;
}

/// Translates nodes of one width, with the task's M and N axes as their row and column.
class RowTranslator : public Translator {
 public:
  RowTranslator(const NodeSet& roots, Size rows, std::int64_t width)
      : Translator(roots, {.schedule = Schedule::mlp_stage, .m = rows, .n = width}) {}

  [[nodiscard]] Index own_place() const { return task().domain.position({Axis::m, Axis::n}); }

  /// The node is loaded if it is a root or a leaf, and computed otherwise.
  ValueId read_row(const ir::Node& node) { return read(node, unflatten(own_place(), node.shape())); }

  ValueId define_row(const ir::Node& node) {
    const auto* reduce = node.as<ir::op::Reduce>();
    if (reduce == nullptr) return define(node);
    const Domain own = domain_of(node);
    const Index line = (own_place() / own.n) * own.k + along(Axis::k, own.k);
    const ir::Node& terms = *node.operands[0];
    const ValueId term = read(terms, unflatten(line * own.n + own_place() % own.n, terms.shape()));
    return bind(node, add({tile::Reduce{reduce->kind, own.k}, {term}, node.element()}));
  }
};

/// Whether the node is neither a leaf nor a view.
inline bool is_computed(const ir::Node& node) { return !is_view(node) && !node.operands.empty(); }

/// Finds of which operands a node needs only its own row. All the nodes that it is asked about must outlive it.
class RowLocality {
 public:
  explicit RowLocality(Size rows = 1) : rows_(rows) {}

  /// The tensors behind the node's operands of which each row of the node needs only the same row.
  std::span<const Tensor> local_sources(const ir::Node* node, MlpRole role) {
    if (const std::vector<Tensor>* known = known_.get(node)) return *known;
    Subgraph subgraph({&node, 1}, [](const ir::Node* x) { return is_computed(*x); });
    subgraph.key.add(role);
    return known_[node] = cache_.get(subgraph, [&](std::size_t) { return analyze(*node, role, subgraph.nodes); });
  }

  bool is_local(const ir::Node& node, MlpRole role, const ir::Node& source) {
    return std::ranges::count(local_sources(&node, role), &source) > 0;
  }

 private:
  [[nodiscard]] std::vector<Tensor> analyze(const ir::Node& node, MlpRole role, const NodeSet& nodes) const {
    NodeSet computed;
    for (const ir::Node* x : nodes) {
      if (is_computed(*x)) computed.insert(x);
    }
    NodeSet local;
    NodeSet distant;
    const auto sort_loads = [&](const ir::Node& row, auto translate) {
      RowTranslator translator(computed, rows_, width_of(row, rows_).value_or(1));
      (translator.*translate)(row);
      for (const tile::Load& load : translator.loads()) {
        const std::optional<std::int64_t> width = width_of(*load.tensor, rows_);
        (width && within_row(load.index, rows_, *width) ? local : distant).insert(load.tensor);
      }
    };
    if (role == MlpRole::rowwise) sort_loads(node, &RowTranslator::define_row);
    for (const ir::Node* operand : row_operands(node, role)) sort_loads(*operand, &RowTranslator::read_row);
    if (role == MlpRole::matmul) distant.insert(&behind_views(*node.operands[1]));
    std::vector<Tensor> result(local.begin(), local.end());
    std::erase_if(result, [&](Tensor source) { return distant.contains(source); });
    return result;
  }

  Size rows_;
  NodeMap<std::vector<Tensor>> known_;
  SubgraphCache<std::vector<Tensor>> cache_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
