// Arithmetic, comparisons, logic and selection. Operands broadcast as in NumPy, and a number takes the element type of
// the expression beside it.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <memory>
#include <type_traits>

namespace fusegrad::inline FUSEGRAD_ABI {

template <class X>
concept Operand = Expression<X> || Number<X>;

/// Expressions and numbers, but not numbers alone.
template <class... X>
concept Operands = (Operand<X> && ...) && (Expression<X> || ...);

namespace detail {
namespace untyped {

inline ir::Value converted(const ir::Value& x, ElementType element) {
  return x->element() == element ? x : ir::cast(x, element);
}

/// `x` in its working type, so that a composition rounds to 16 bits once, at its end.
inline ir::Value widened(const ir::Value& x) {
  return is_short_real(x->element()) ? ir::cast(x, ElementType::float32) : x;
}

}  // namespace untyped

/// The element type of a dot product, or of a scatter, of `T`s. Bytes and booleans would overflow after a few terms.
template <Element T>
using Accumulated = std::conditional_t<sizeof(T) == 1, std::int64_t, T>;

/// The node of `x`, with elements of type `To`.
template <Element To>
ir::Value node_as(const Expression auto& x) {
  return untyped::converted(x.value(), element_type_of<To>);
}

/// That of the first expression. Numbers alone are `float` if one is real, and `int` otherwise.
template <Operand... X>
struct CommonElement {
  using Type = std::conditional_t<(std::floating_point<X> || ...), float, int>;
};
template <Expression First, Operand... X>
struct CommonElement<First, X...> {
  using Type = ElementOf<First>;
};
template <Number First, Operand... X>
  requires(Expression<X> || ...)
struct CommonElement<First, X...> : CommonElement<X...> {};

template <Element T, Expression X>
const X& lift(const X& x) {
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): used within the caller's expression only
}
template <Element T, Number X>
Tensor<Shape<>, T> lift(X number) {
  static_assert(Floating<T> || std::integral<X>, "a real number cannot meet a tensor of integers: cast the tensor");
  return Tensor<Shape<>, T>(ir::literal(number, {{}, element_type_of<T>}, "the number {} beside a tensor"));
}

template <Element First, Element... Rest>
inline constexpr bool same_elements = (std::same_as<First, Rest> && ...);

template <ShapeType... S>
constexpr void require_broadcast() {
  static_assert(fits<rule::Broadcast, S...>, "the operands' shapes do not broadcast");
}

template <int axis, ShapeType S>
constexpr void require_axis() {
  static_assert(fits<rule::Along, S, At<axis>>, "the axis does not exist in this shape");
}

template <Element T>
constexpr void require_floating() {
  static_assert(Floating<T>, "this function takes real numbers: cast its operand");
}

template <Element... T>
constexpr void require_same_elements() {
  static_assert(same_elements<T...>, "the operands' element types differ: cast one of them");
}

template <Name name, Element Result, Expression... X>
auto map(const std::shared_ptr<const ir::Elementwise>& function, const X&... x) {
  require_same_elements<ElementOf<X>...>();
  require_broadcast<ShapeOf<X>...>();
  return express<name, ShapeBy<rule::Broadcast, ShapeOf<X>...>, Result>(ir::map(function, {x.value()...}), x...);
}

template <Name name, Operand... X>
auto arithmetic(ir::Arithmetic function, const X&... x) {
  using T = typename CommonElement<X...>::Type;
  return detail::map<name, T>(ir::definition_of(function), lift<T>(x)...);
}

template <class A, class B>
auto divide(const A& a, const B& b, ir::Place place) {
  const ir::Caller caller(place.file, place.line);
  return arithmetic<"divide">(ir::Arithmetic::divide, a, b);
}

template <Name name, Operand... X>
auto predicate(ir::Arithmetic function, const X&... x) {
  using T = typename CommonElement<X...>::Type;
  return detail::map<name, bool>(ir::definition_of(function), lift<T>(x)...);
}

template <Name name, Operand... X>
auto logic(ir::Arithmetic function, const X&... x) {
  static_assert(std::same_as<typename CommonElement<X...>::Type, bool>, "&&, || and ! take tensors of bool");
  return predicate<name>(function, x...);
}

template <Expression C, Expression A, Expression B>
auto select(const C& condition, const A& yes, const B& no) {
  require_same_elements<ElementOf<A>, ElementOf<B>>();
  require_broadcast<ShapeOf<C>, ShapeOf<A>, ShapeOf<B>>();
  return express<"where", ShapeBy<rule::Broadcast, ShapeOf<C>, ShapeOf<A>, ShapeOf<B>>, ElementOf<A>>(
      ir::select(condition.value(), yes.value(), no.value()), condition, yes, no);
}

}  // namespace detail

template <Operand A, Operands<A> B>
auto operator+(const A& a, const B& b) {
  return detail::arithmetic<"add">(ir::Arithmetic::add, a, b);
}
template <Operand A, Operands<A> B>
auto operator-(const A& a, const B& b) {
  return detail::arithmetic<"subtract">(ir::Arithmetic::subtract, a, b);
}
template <Operand A, Operands<A> B>
auto operator*(const A& a, const B& b) {
  return detail::arithmetic<"multiply">(ir::Arithmetic::multiply, a, b);
}
template <Expression X>
auto operator-(const X& x) {
  return detail::arithmetic<"negate">(ir::Arithmetic::negate, x);
}

/// A variable that can be given another expression: a `Tensor`, or one declared `auto` from an operation. Inputs and
/// state cannot.
template <class X>
concept TensorVariable =
    Expression<X> && !std::is_const_v<X> && (std::same_as<X, typename X::Plain> || detail::is_expr<X>);

namespace detail {

template <TensorVariable X, Expression Y>
X& assign(X& x, const Y& y) {
  static_assert(fits<rule::Same, ShapeOf<X>, ShapeOf<Y>>,
                "+=, -=, *= and /= cannot change the shape of their left side");
  if constexpr (fits<rule::Same, ShapeOf<X>, ShapeOf<Y>>) static_cast<typename X::Plain&>(x) = y;
  return x;
}

}  // namespace detail

/// These make `x` stand for another expression. What was built from the old one stays as it is.
template <TensorVariable X>
X& operator+=(X& x, const Operand auto& y) {
  return detail::assign(x, x + y);
}
template <TensorVariable X>
X& operator-=(X& x, const Operand auto& y) {
  return detail::assign(x, x - y);
}
template <TensorVariable X>
X& operator*=(X& x, const Operand auto& y) {
  return detail::assign(x, x * y);
}
template <TensorVariable X>
X& operator/=(X& x, const Operand auto& y) {
  return detail::assign(x, x / y);
}

/// In these two a NaN wins, and a tie gives each side half the gradient.
template <Operand A, Operands<A> B>
auto maximum(const A& a, const B& b) {
  return detail::arithmetic<"maximum">(ir::Arithmetic::maximum, a, b);
}
template <Operand A, Operands<A> B>
auto minimum(const A& a, const B& b) {
  return detail::arithmetic<"minimum">(ir::Arithmetic::minimum, a, b);
}

template <Operand A, Operands<A> B>
auto operator<(const A& a, const B& b) {
  return detail::predicate<"less">(ir::Arithmetic::less, a, b);
}
template <Operand A, Operands<A> B>
auto operator<=(const A& a, const B& b) {
  return detail::predicate<"less_equal">(ir::Arithmetic::less_equal, a, b);
}
template <Operand A, Operands<A> B>
auto operator>(const A& a, const B& b) {
  return detail::predicate<"less">(ir::Arithmetic::less, b, a);
}
template <Operand A, Operands<A> B>
auto operator>=(const A& a, const B& b) {
  return detail::predicate<"less_equal">(ir::Arithmetic::less_equal, b, a);
}
template <Operand A, Operands<A> B>
auto operator==(const A& a, const B& b) {
  return detail::predicate<"equal">(ir::Arithmetic::equal, a, b);
}
template <Operand A, Operands<A> B>
auto operator!=(const A& a, const B& b) {
  return detail::predicate<"not_equal">(ir::Arithmetic::not_equal, a, b);
}

template <Operand A, Operands<A> B>
auto operator&&(const A& a, const B& b) {
  return detail::logic<"and">(ir::Arithmetic::minimum, a, b);
}
template <Operand A, Operands<A> B>
auto operator||(const A& a, const B& b) {
  return detail::logic<"or">(ir::Arithmetic::maximum, a, b);
}
template <Expression X>
auto operator!(const X& x) {
  return detail::logic<"not">(ir::Arithmetic::equal, x, false);
}

/// Selects in both directions: the side not taken never reaches the value, and is sent a gradient of 0.
template <Expression C, Operand A, Operand B>
auto where(const C& condition, const A& yes, const B& no) {
  static_assert(std::same_as<ElementOf<C>, bool>, "where: the condition must be a tensor of bool");
  using T = typename detail::CommonElement<A, B>::Type;
  return detail::select(condition, detail::lift<T>(yes), detail::lift<T>(no));
}

/// A NaN passes, and so does the gradient on both bounds. If the bounds cross, `high` wins.
template <Expression X, Operand Low, Operand High>
auto clamp(const X& x, const Low& low, const High& high) {
  const auto raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

/// Reals go to integers towards zero, saturating, with NaN as 0. Integers wrap. Whatever is not 0 is true.
template <Element To, Expression X>
auto cast(const X& x, FUSEGRAD_CALLER) {
  return detail::express<"cast", ShapeOf<X>, To>(ir::cast(x.value(), element_type_of<To>), x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
