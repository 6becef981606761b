// Operators that take integers only. Each is defined for all operands, alike on the host and on every device.
#pragma once

#include <concepts>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/tensor.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {
namespace untyped {

FUSEGRAD_FUNC ir::Value remainder(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value shift_left(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value shift_right(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value bit_and(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value bit_or(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value bit_xor(const ir::Value& a, const ir::Value& b);

}  // namespace untyped

using BinaryBuilder = ir::Value (*)(const ir::Value&, const ir::Value&);

template <Name name, Expression A, Expression B>
auto on_integer_tensors(BinaryBuilder build, const A& a, const B& b) {
  static_assert(std::integral<ElementOf<A>>,
                "%, shifts and bitwise operators take integers: cast the tensor, or use fmod or pow");
  require_same_elements<ElementOf<A>, ElementOf<B>>();
  require_broadcast<ShapeOf<A>, ShapeOf<B>>();
  return express<name, ShapeBy<rule::Broadcast, ShapeOf<A>, ShapeOf<B>>, ElementOf<A>>(build(a.value(), b.value()), a,
                                                                                       b);
}

template <Name name, Operand A, Operand B>
auto on_integers(BinaryBuilder build, const A& a, const B& b) {
  using T = typename CommonElement<A, B>::Type;
  return on_integer_tensors<name>(build, lift<T>(a), lift<T>(b));
}

}  // namespace detail

/// With the sign of `a`, as in C++, so that `a / b * b + a % b` is `a`. For a divisor of 0 that leaves `a`.
template <Operand A, Operands<A> B>
auto operator%(const A& a, const B& b) {
  return detail::on_integers<"remainder">(detail::untyped::remainder, a, b);
}

/// In both shifts, a count that is negative or not below the width shifts every bit out.
template <Operand A, Operands<A> B>
auto operator<<(const A& a, const B& b) {
  return detail::on_integers<"shift_left">(detail::untyped::shift_left, a, b);
}
/// Copies the sign of a signed type.
template <Operand A, Operands<A> B>
auto operator>>(const A& a, const B& b) {
  return detail::on_integers<"shift_right">(detail::untyped::shift_right, a, b);
}

template <Operand A, Operands<A> B>
auto operator&(const A& a, const B& b) {
  return detail::on_integers<"bit_and">(detail::untyped::bit_and, a, b);
}
template <Operand A, Operands<A> B>
auto operator|(const A& a, const B& b) {
  return detail::on_integers<"bit_or">(detail::untyped::bit_or, a, b);
}
template <Operand A, Operands<A> B>
auto operator^(const A& a, const B& b) {
  return detail::on_integers<"bit_xor">(detail::untyped::bit_xor, a, b);
}
template <Expression X>
auto operator~(const X& x) {
  return x ^ static_cast<ElementOf<X>>(-1);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/integers-inl.hpp>
#endif
