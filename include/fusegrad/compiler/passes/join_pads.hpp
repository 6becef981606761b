// The gradient of a tensor that is split into slices is a sum of the slices' gradients, each padded with zeros. This
// makes a concatenation of it.
#pragma once

#include <cmath>
#include <fusegrad/compiler/passes/relayouts.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace pads {

/// What lies between the zeros of each term, by where it starts along the axis.
struct Pieces {
  std::optional<std::size_t> axis{};
  std::map<std::int64_t, ir::Value> by_start{};
};

inline bool is_margin(const ir::Value& x) {
  const auto* constant = x->as<ir::op::Constant>();
  const double* value = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
  return value != nullptr && *value == 0 && !std::signbit(*value);
}

/// Returns false unless `sum` is made of at most `most` pads along one axis.
inline bool collect(const ir::Node& sum, int most, Pieces& pieces) {
  if (ir::applies(sum, ir::Arithmetic::add)) {
    return most > 1 &&
           std::ranges::all_of(sum.operands, [&](const ir::Value& x) { return collect(*x, most - 1, pieces); });
  }
  const auto* concat = sum.as<ir::op::Concat>();
  if (concat == nullptr || concat->axis != pieces.axis.value_or(concat->axis) || !sum.shape()[concat->axis].is_fixed())
    return false;
  pieces.axis = concat->axis;
  for (std::int64_t start = 0; const ir::Value& piece : sum.operands) {
    if (!is_margin(piece) && !pieces.by_start.emplace(start, piece).second) return false;
    start += piece->shape()[concat->axis].factor();
  }
  return true;
}

/// The sum would have turned minus zero into zero. So does this, where the piece is computed.
inline ir::Value plus_zero(const ir::Value& piece) {
  if (!is_relayout(*piece)) return piece + ir::constant_like(piece, 0);
  ir::Value source = piece;
  while (is_view(*source)) source = ir::Value(source->operands[0]);
  return with_source(*piece, source + ir::constant_like(source, 0));
}

/// No value unless the pieces fill the axis exactly.
inline ir::Value join(const ir::Node& sum) {
  constexpr int most_pieces = 4;
  Pieces pieces;
  if (!collect(sum, most_pieces, pieces) || !pieces.axis) return {};
  std::vector<ir::Value> parts;
  std::int64_t end = 0;
  for (const auto& [start, piece] : pieces.by_start) {
    if (start != end) return {};
    end += piece->shape()[*pieces.axis].factor();
    parts.push_back(plus_zero(piece));
  }
  return end == sum.shape()[*pieces.axis] ? ir::concat(std::move(parts), *pieces.axis) : ir::Value();
}

}  // namespace pads

/// Small sums are left alone: they fuse with the work around them.
inline AnalyzedGraph join_pads(const AnalyzedGraph& graph, const SizeValues& sizes) {
  constexpr std::int64_t least_elements = 1 << 18;
  const auto is_candidate = [&](const ir::Value& x) {
    return ir::applies(*x, ir::Arithmetic::add) && x->count().at(sizes) >= least_elements &&
           std::ranges::any_of(x->operands, &ir::Node::is<ir::op::Concat>);
  };
  if (std::ranges::none_of(graph.order(), is_candidate)) return graph;
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const ir::Value node = with_operands(old, std::move(operands));
    const ir::Value joined = is_candidate(node) ? pads::join(*node) : ir::Value();
    return joined ? joined : node;
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
