// Moves elements between positions that are themselves a tensor. Only -inl.hpp files include this.
#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

inline Value position(Size size) { return ir::size_of(size, ElementType::int32); }

/// Each element's own position along the axis.
inline Value positions_in(const Dims& shape, std::size_t axis) {
  return ir::broadcast(laid_along(ir::iota(shape[axis], ElementType::int32), axis, shape.size()), shape);
}

/// Like `ir::gather`, but the axis may be empty. What a position outside it reads must not be used.
inline Value peek(const Value& x, const Value& positions, std::size_t axis) {
  const Size size = x->shape()[axis];
  return ir::gather(size.is_fixed() && size != 0 ? x : ir::pad(x, axis, 0, 1), positions, axis);
}

/// For each of `size` destinations, the last of the `positions` that names it, or a negative number.
inline Value last_writers(const Value& positions, std::size_t axis, Size size) {
  return ir::scatter(ir::Reduction::max, positions, positions_in(positions->shape(), axis), axis, size);
}

/// A one-to-one matching between some positions of two tensors. Those without a partner hold a negative number.
struct Matching {
  Value sources;       ///< For each element of the result.
  Value destinations;  ///< For each element of the operand.
};

/// A gather, with zeros where there is no source. Its adjoint is the same with the two sides swapped, so no derivative
/// needs a scatter of reals.
inline Value moved(const Value& x, const Matching& matching, std::size_t axis) {
  const auto rule = [axis](const ir::Chain& c) {
    return std::vector<Value>{moved(c.seed, {c.operands[2], c.operands[1]}, axis), {}, {}};
  };
  return ir::custom({"move", rule}, where(matching.sources < 0, 0, peek(x, matching.sources, axis)),
                    {x, matching.sources, matching.destinations});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
