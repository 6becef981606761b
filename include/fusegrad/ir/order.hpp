// Elements as signed integers of the same order, which atomics and radix sorts can work on.
#pragma once

#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {
namespace order {

inline Value lowest(ElementType element) { return constant(identity_of(Reduction::max, element), {{}, element}); }
inline Value highest(ElementType element) { return constant(identity_of(Reduction::min, element), {{}, element}); }

/// From sign and magnitude to two's complement, and back.
inline Value complemented(const Value& bits) {
  return select(less(bits, constant(0.0, {{}, bits->element()})), lowest(bits->element()) - bits, bits);
}

}  // namespace order

/// Keys have 32 bits, or 64 if `x` has. Both zeros have one key, and every NaN has the largest.
inline Value order_key(const Value& x) {
  if (is_short_real(x->element())) return order_key(cast(x, ElementType::float32));
  const ElementType key = bytes_of(x->element()) == 8 ? ElementType::int64 : ElementType::int32;
  if (is_real(x->element())) return select(equal(x, x), order::complemented(bitcast(x, key)), order::highest(key));
  return x->element() == ElementType::uint32 ? cast(x, key) + order::lowest(key) : cast(x, key);
}

inline Value from_order_key(const Value& key, ElementType element) {
  if (is_real(element)) return bitcast(order::complemented(key), element);
  return cast(element == ElementType::uint32 ? key + order::lowest(key->element()) : key, element);
}

/// Integers in the opposite order. Unlike a negation, this cannot overflow.
inline Value reverse_order(const Value& x) { return order::lowest(x->element()) + order::highest(x->element()) - x; }

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
