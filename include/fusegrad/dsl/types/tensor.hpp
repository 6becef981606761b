// Expressions. A type says what is computed, from what, and in which shape; a value is a handle to a graph node.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/convert.hpp>
#include <fusegrad/core/element.hpp>
#include <fusegrad/core/name.hpp>
#include <fusegrad/core/shape.hpp>
#include <fusegrad/dsl/types/shape_rules.hpp>
#include <fusegrad/ir/node.hpp>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

template <class T>
concept Real = Element<T> && std::floating_point<T>;

/// A real of any width, including those that are only stored.
template <class T>
concept Floating = Real<T> || ShortReal<T>;

template <class T>
concept Integer = Element<T> && std::integral<T> && !std::same_as<T, bool>;

/// The type that arithmetic on `T` is done in.
template <Element T>
using Working = std::conditional_t<ShortReal<T>, float, T>;

namespace detail {

/// For a `static_assert` that fails only when its template is used.
template <class...>
inline constexpr bool never = false;

/// An operand that notes the line on which it is used, as an operator cannot by a default argument.
template <class X>
struct Located {
  Located(const X& x, const char* in = __builtin_FILE(), int at = __builtin_LINE())  // NOLINT(*-explicit-*)
      : operand(&x), place{in, at} {}

  const X* operand;
  ir::Place place;
};

template <class X>
concept TensorLike = requires { typename X::Plain::ElementOf; };

template <class A, class B>
auto divide(const A& a, const B& b, ir::Place place);

}  // namespace detail

/// Any expression of one shape and element type: the type for variables, containers and function signatures.
template <ShapeType S, Element T = float>
class Tensor {
 public:
  using ShapeOf = S;
  using ElementOf = T;
  using Plain = Tensor;
  /// The size of the tree that the type names.
  static constexpr std::size_t nodes = 1;

  /// Throws unless the node has this shape and element type.
  explicit Tensor(ir::Value value) : value_(std::move(value)) {
    detail::require_type(value_->type, S::value, element_type_of<T>);
  }
  /// To `AnyShape` and, with a check at run time, from it.
  template <ShapeType From>
    requires detail::fits<detail::rule::Same, From, S>
  Tensor(const Tensor<From, T>& other) : Tensor(other.value()) {}  // NOLINT(*-explicit-*)

  // A move copies, so there is no such thing as an empty tensor.
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;
  ~Tensor() = default;

  [[nodiscard]] const ir::Value& value() const { return value_; }
  [[nodiscard]] const Dims& shape() const { return value_->shape(); }

  /// Integers round towards zero, and give 0 for a divisor of 0. Of the four operators this is the one that makes NaN
  /// of finite numbers, so it alone knows its line.
  template <class Divisor>
    requires detail::TensorLike<Divisor> || Number<Divisor>
  friend auto operator/(detail::Located<Tensor> a, const Divisor& b) {
    return detail::divide(*a.operand, b, a.place);
  }
  friend auto operator/(const Number auto& a, detail::Located<Tensor> b) {
    return detail::divide(a, *b.operand, b.place);
  }

  // The rest answers what a tensor can do in an eager library.

  template <detail::TensorLike X>
    requires(!std::convertible_to<X, Tensor>)
  Tensor& operator=(const X& /*other*/) {
    static_assert(detail::never<X>, "=: a variable keeps its shape and element type, so give the result a new one");
    return *this;
  }
  template <Number N>
  explicit operator N() const {
    static_assert(!std::same_as<N, bool>, "an expression has no value to branch on: use where(condition, yes, no)");
    static_assert(std::same_as<N, bool>, "an expression has no values: compile it, and read the result of a call");
    return {};
  }
  template <Number N = double>
  [[nodiscard]] N item() const {
    return static_cast<N>(*this);
  }
  template <Number N = double>
  [[nodiscard]] std::vector<Working<T>> to_vector() const {
    return {static_cast<Working<T>>(item<N>())};
  }
  template <std::integral Index>
  Tensor<AnyShape, T> operator[](Index /*index*/) const {
    static_assert(detail::never<Index>, "[]: use select<axis, position>(x), slice or gather");
    return Tensor<AnyShape, T>(value_);
  }
  template <class... None>
  void backward() const {
    static_assert(detail::never<None...>, "backward: use grad(loss, x), or compile minimize(loss, model, optimizer)");
  }

 private:
  ir::Value value_;
};

template <Element T = float>
using AnyTensor = Tensor<AnyShape, T>;

template <class X>
concept Expression = std::derived_from<X, Tensor<typename X::ShapeOf, typename X::ElementOf>>;

template <Expression X>
using ShapeOf = typename X::ShapeOf;
template <Expression X>
using ElementOf = typename X::ElementOf;

/// What an operation returns. `Parts` are its axes, if it has any, and its operands.
template <Name operation, Expression Result, class... Parts>
class Expr : public Result {
 public:
  static constexpr std::size_t nodes = (1 + ... + Parts::nodes);

  explicit Expr(ir::Value value) : Result(std::move(value)) {}

  /// So that `h = tanh(h)` works on a variable that is declared `auto`.
  template <Expression X>
  Expr& operator=(const X& other) {
    Result::operator=(other);
    return *this;
  }
};

namespace detail {

template <class X>
inline constexpr bool is_expr = false;
template <Name operation, Expression Result, class... Parts>
inline constexpr bool is_expr<Expr<operation, Result, Parts...>> = true;

/// Beyond this many nodes a type names its operands by shape and element type alone. Uncut, the names of types grow
/// exponentially with the depth of a residual network.
inline constexpr std::size_t max_named_nodes = 8;

template <Name operation, Expression Result, class... Parts>
struct Named {
  using Type = std::conditional_t<(1 + ... + Parts::nodes) <= max_named_nodes, Expr<operation, Result, Parts...>,
                                  Expr<operation, Result, typename Parts::Plain...>>;
};

/// Gives the node that an operation made from `operands` its type.
template <Name operation, ShapeType S, Element T, RuleArgument... Attributes, Expression... X>
typename Named<operation, Tensor<S, T>, Attributes..., X...>::Type express(ir::Value value,
                                                                           [[maybe_unused]] const X&... operands) {
  if constexpr (sizeof...(X) > 1) {
    Sizes agreed;  // equal names must have equal values, though a value of 1 would broadcast
    (agreed.learn(X::ShapeOf::value, operands.shape()), ...);
  }
  return typename Named<operation, Tensor<S, T>, Attributes..., X...>::Type(std::move(value));
}

/// `x` with its shape left to run time. Compositions work on these, so each is instantiated once for all shapes.
template <Expression X>
AnyTensor<typename X::ElementOf> erase(const X& x) {
  return AnyTensor<typename X::ElementOf>(x.value());
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
