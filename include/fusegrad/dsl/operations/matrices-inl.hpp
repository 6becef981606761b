#pragma once

#include <fusegrad/dsl/operations/matrices.hpp>
#include <fusegrad/dsl/operations/positions.hpp>
#include <fusegrad/dsl/operations/views.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// The offset of the diagonal that each element of such matrices lies on.
inline Value offsets_in(Size rows, Size columns) {
  return ir::iota(columns, ElementType::int32) - with_axis(ir::iota(rows, ElementType::int32), 1);
}

inline std::pair<Size, Size> matrix_sizes(std::string_view operation, const Value& x) {
  require_layout(x->rank() >= 2, operation, x, "[..., rows, columns]");
  return {x->shape()[x->rank() - 2], x->shape().back()};
}

FUSEGRAD_FUNC Value triangle(bool lower, const Value& x, std::int64_t offset) {
  const auto [rows, columns] = matrix_sizes(lower ? "tril" : "triu", x);
  const Value own = offsets_in(rows, columns);
  const auto edge = static_cast<double>(offset);
  return where(lower ? edge < own : own < edge, 0, x);
}

FUSEGRAD_FUNC Value diagonal(const Value& x, std::int64_t offset) {
  const auto [rows, columns] = matrix_sizes("diagonal", x);
  const bool is_fixed = rows.is_fixed() && columns.is_fixed();
  require_layout(is_fixed || rows == columns, "diagonal", x, "square, or of fixed sizes, in its last two axes");
  const Size length = is_fixed ? diagonal_length(rows.number(), columns.number(), offset) : rows - std::abs(offset);
  const Lines across("diagonal", x, -1);
  const Value each_row =
      across.finish(across.sum(where(equal(offsets_in(rows, columns), static_cast<double>(offset)), x, 0)));
  return ir::slice(each_row, x->rank() - 2, length == 0 ? 0 : std::max<std::int64_t>(-offset, 0), length);
}

FUSEGRAD_FUNC Value diag_embed(const Value& x, std::int64_t offset) {
  const std::size_t last = index_of("diag_embed", x, -1);
  const Value columns = ir::pad(x, last, std::max<std::int64_t>(offset, 0), std::max<std::int64_t>(-offset, 0));
  const Size size = columns->shape().back();
  return where(equal(offsets_in(size, size), static_cast<double>(offset)), with_axis(columns, last), 0);
}

FUSEGRAD_FUNC Value diag(const Value& x, std::int64_t offset) {
  require_layout(x->rank() == 1 || x->rank() == 2, "diag", x, "one vector or one matrix");
  return x->rank() == 1 ? diag_embed(x, offset) : diagonal(x, offset);
}

FUSEGRAD_FUNC Value cross(const Value& a, const Value& b, std::int64_t axis) {
  for (const Value& x : {a, b}) {
    require_layout(x->shape()[index_of("cross", x, axis)] == 3 && (axis < 0 || a->rank() == b->rank()), "cross", x,
                   "3 long on the axis, with the rank of the other operand unless the axis is negative");
  }
  const auto ahead = [&](const Value& x, std::int64_t steps) { return roll(widened(x), axis, -steps); };
  return converted((ahead(a, 1) * ahead(b, 2)) - (ahead(a, 2) * ahead(b, 1)), a->element());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
