// Tensors seen as rows. Whatever its shape, one with `rows * width` elements is a matrix of that many rows.
#pragma once

#include <fusegrad/compiler/tile/translate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What a node does in a resident region.
enum class Part : std::uint8_t {
  rowwise,   ///< Makes each row from the same row of its operands, by elementwise work or a reduction.
  product,   ///< Multiplies each row by a matrix of weights.
  total,     ///< Sums along the rows.
  gradient,  ///< Sums the outer products of two operands' rows, or adds two such sums.
};

constexpr bool sums_rows(Part part) { return part == Part::total || part == Part::gradient; }

inline std::optional<std::int64_t> width_of(const ir::Node& node, Size rows) {
  if (node.count() == 0 || !node.count().divisible_by(rows) || !(node.count() / rows).is_fixed()) return std::nullopt;
  return (node.count() / rows).factor();
}

inline const ir::Node& without_reshapes(const ir::Node& node) {
  return node.is<ir::op::Reshape>() ? without_reshapes(*node.operands[0]) : node;
}

/// The node that a chain of views shows.
inline const ir::Node& behind_views(const ir::Node& node) {
  const ir::Node* source = &node;
  while (is_view(*source)) source = source->operands[0].get();
  return *source;
}

inline bool is_transposed_matrix(const ir::Node& node) { return node.rank() == 2 && node.is<ir::op::Transpose>(); }

/// What holds a factor's elements, in their order or transposed.
inline const ir::Node& matrix_of(const ir::Node& factor) {
  return without_reshapes(is_transposed_matrix(factor) ? *factor.operands[0] : factor);
}

/// The operands that a sum reads as whole rows.
inline std::vector<const ir::Node*> row_operands(const ir::Node& node, Part part) {
  if (part == Part::gradient && node.is<ir::op::Matmul>()) {
    return {&matrix_of(*node.operands[0]), &without_reshapes(*node.operands[1])};
  }
  if (part == Part::product || part == Part::total) return {&without_reshapes(*node.operands[0])};
  return {};
}

/// The position within the row of an element of a tensor of this width, if it lies in the row at hand.
inline std::optional<Index> within_row(Index flat, Size rows, std::int64_t width) {
  const Index start = along(Axis::m, rows) * width;
  if (!start.terms.empty() && std::erase(flat.terms, start.terms[0]) == 0) return std::nullopt;
  return bound_of(flat).at_most(width) ? std::optional(flat) : std::nullopt;
}

/// Translates nodes of one width, with the task's axes as their row and column.
class RowTranslator : public Translator {
 public:
  RowTranslator(const NodeSet& anchors, Size rows, std::int64_t width)
      : Translator(anchors, {.schedule = Schedule::mlp_stage, .m = rows, .n = width}) {}

  [[nodiscard]] Index own_place() const { return task().domain.position({Axis::m, Axis::n}); }

  /// Loaded if it is an anchor or a leaf.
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

/// All but leaves and views.
inline NodeSet computed_among(std::span<const ir::Value> nodes) {
  NodeSet computed;
  for (const ir::Value& value : nodes) {
    if (!is_view(*value) && !value->operands.empty()) computed.insert(value.get());
  }
  return computed;
}

/// The `computed` nodes of which this one needs only its own row.
inline NodeSet read_by_rows(const ir::Node& node, Part part, Size rows, const NodeSet& computed) {
  NodeSet local;
  NodeSet distant;
  const auto sort_loads = [&](const ir::Node& row, auto translate) {
    RowTranslator translator(computed, rows, width_of(row, rows).value_or(1));
    (translator.*translate)(row);
    for (const tile::Load& load : translator.loads()) {
      const std::optional<std::int64_t> width = width_of(*load.tensor, rows);
      (width && within_row(load.index, rows, *width) ? local : distant).insert(load.tensor);
    }
  };
  if (part == Part::rowwise) sort_loads(node, &RowTranslator::define_row);
  for (const ir::Node* operand : row_operands(node, part)) sort_loads(*operand, &RowTranslator::read_row);
  if (part == Part::product) distant.insert(&behind_views(*node.operands[1]));
  std::erase_if(local, [&](const ir::Node* source) { return distant.contains(source); });
  return local;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
