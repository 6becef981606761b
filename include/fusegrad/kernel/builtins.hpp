// Calls of OpenCL's built-in functions, with their types.
#pragma once

#include <fusegrad/kernel/expr.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

/// Converts each lane to `scalar`.
inline Expr convert(Type scalar, const Expr& x, bool saturates = false) {
  const Type type = scalar.x(x.lanes());
  return x.type() == type ? x : call(type, "convert_" + name_of(type) + (saturates ? "_sat" : ""), {x});
}
/// The same bits as another type.
inline Expr bitcast(Type type, const Expr& x) {
  if (x->op == Op::call && x->text.starts_with("as_")) return bitcast(type, x->operands[0]);
  return x.type() == type ? x : call(type, "as_" + name_of(type), {x});
}

/// These two need no alignment.
inline Expr vload(const Expr& pointer, std::int64_t lanes) {
  return lanes == 1 ? *pointer : call(pointer.type().pointee().x(lanes), with_lanes("vload", lanes), {0, pointer});
}
inline Expr vstore(const Expr& x, const Expr& pointer) {
  return call(none, with_lanes("vstore", x.lanes()), {x, 0, pointer});
}

inline Expr min(const Expr& a, const Expr& b) { return call(common_type(a.type(), b.type()), "min", {a, b}); }
inline Expr fma(const Expr& a, const Expr& b, const Expr& c) { return call(c.type(), "fma", {a, b, c}); }
inline Expr fabs(const Expr& x) { return call(x.type(), "fabs", {x}); }
inline Expr is_finite(const Expr& x) { return call(mask_of(x.type()), "isfinite", {x}); }
inline Expr all(const Expr& mask) { return mask.lanes() == 1 ? mask : call(boolean, "all", {mask}); }

/// `get_local_id`, `get_group_id` and their like. Launches have one dimension.
inline Expr launch_query(std::string_view function) { return call(u64, function, {0}); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
