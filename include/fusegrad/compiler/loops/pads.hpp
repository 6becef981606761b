// The gradient of several slices of one tensor is a sum of padded pieces. Where those do not overlap, it is also their
// concatenation, of which each piece can be computed on its own.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// No value unless `a` and `b` are concatenations along one axis, and at each position one of them is zero.
inline ir::Value joined_pads(const ir::Value& a, const ir::Value& b) {
  if (!a->is<ir::op::Concat>() || !b->is<ir::op::Concat>()) return {};
  const std::size_t axis = a->as<ir::op::Concat>()->axis;
  const auto is_fixed = [&](const ir::Value& piece) { return piece->shape()[axis].is_fixed(); };
  if (b->as<ir::op::Concat>()->axis != axis || !std::ranges::all_of(a->operands, is_fixed) ||
      !std::ranges::all_of(b->operands, is_fixed))
    return {};
  std::multimap<std::int64_t, ir::Value> by_start;
  for (const ir::Value& padded : {a, b}) {
    for (std::int64_t start = 0; const ir::Value& piece : padded->operands) {
      if (!is_zero(*piece)) by_start.emplace(start, piece);
      start += piece->shape()[axis].factor();
    }
  }
  std::vector<ir::Value> pieces;
  std::int64_t end = 0;
  const auto fill_up_to = [&](std::int64_t start) {
    if (start > end) pieces.push_back(ir::constant_like(ir::slice(a, axis, end, start - end), 0));
  };
  for (const auto& [start, piece] : by_start) {
    if (start < end) return {};
    fill_up_to(start);
    const bool has_met_zero = ir::applies(*piece, ir::Arithmetic::add) && is_zero(*piece->operands[1]);
    pieces.push_back(has_met_zero ? piece : piece + ir::constant_like(piece, 0));  // which makes 0 of -0
    end = start + piece->shape()[axis].factor();
  }
  fill_up_to(a->shape()[axis].factor());
  return ir::concat(std::move(pieces), axis);
}

inline ir::Graph join_pads(const ir::Graph& graph) {
  return rewrite(graph, [](const ir::Value& old, std::vector<ir::Value> operands) {
    const ir::Value joined =
        ir::applies(*old, ir::Arithmetic::add) ? joined_pads(operands[0], operands[1]) : ir::Value();
    return joined ? joined : with_operands(old, std::move(operands));
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
