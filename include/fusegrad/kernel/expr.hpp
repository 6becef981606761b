// Expressions of the kernel IR: immutable typed trees, built with C++'s own operators. Those fold integer constants
// and identities such as `x * 1`, so a lowering needs no special case for an axis of extent 1.
#pragma once

#include <algorithm>
#include <concepts>
#include <fusegrad/kernel/type.hpp>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

enum class Op : std::uint8_t {
  integer,    ///< Its `value`.
  constant,   ///< Any other literal, as its `text`.
  variable,   ///< The innermost declaration that has the name `text`.
  parameter,  ///< The function's parameter number `value`. Its name does not count when trees are compared.
  symbol,     ///< The name of a function, inside a formula.
  call,       ///< Of the function `text`, which is OpenCL's own or comes from the target's library.
  formula,    ///< An elementwise function as its author wrote it, with `{0}`, `{1}`... for operands and `{T}`, `{U}`.
  subscript,
  swizzle,  ///< The lanes that `text` names: "s3", "lo".
  vector,
  cast,
  dereference,
  address,
  logical_not,
  multiply,
  divide,
  remainder,
  add,
  subtract,
  shift_left,
  shift_right,
  less,
  less_equal,
  greater,
  greater_equal,
  equal,
  not_equal,
  bit_and,
  bit_xor,
  bit_or,
  logical_and,
  logical_or,
  select,
};

constexpr bool is_binary(Op op) { return op >= Op::multiply && op <= Op::logical_or; }
constexpr bool is_comparison(Op op) { return op >= Op::less && op <= Op::not_equal; }

struct Node;

/// A handle to a node. Integers and booleans convert to it.
class Expr {
 public:
  Expr() = default;
  explicit Expr(Node node);
  Expr(std::integral auto number)  // NOLINT(*-explicit-*)
      : Expr(static_cast<std::int64_t>(number), std::same_as<decltype(number), bool>) {}
  // Lowerings hold thousands of temporaries, and compile far more slowly with a copy of these two at each.
  FUSEGRAD_NOINLINE Expr(const Expr&) = default;
  FUSEGRAD_NOINLINE ~Expr() = default;
  Expr(Expr&&) = default;
  FUSEGRAD_NOINLINE Expr& operator=(const Expr&) = default;
  FUSEGRAD_NOINLINE Expr& operator=(Expr&&) = default;

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_.get(); }
  [[nodiscard]] Type type() const;
  [[nodiscard]] std::int64_t lanes() const { return type().lanes; }
  /// Whether it is this integer or boolean.
  [[nodiscard]] bool is(std::int64_t number) const;

  Expr operator[](const Expr& position) const;
  Expr operator*() const;

  /// Compares the trees. `eq` builds a comparison.
  friend bool operator==(const Expr& a, const Expr& b);

 private:
  Expr(std::int64_t number, bool is_boolean);

  std::shared_ptr<const Node> node_;
};

struct Node {
  Op op = Op::integer;
  Type type{};
  std::vector<Expr> operands{};
  std::string text{};
  std::int64_t value = 0;
};

FUSEGRAD_NOINLINE inline Expr::Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
FUSEGRAD_NOINLINE inline Expr::Expr(std::int64_t number, bool is_boolean)
    : Expr(Node{.type = is_boolean                            ? boolean
                        : std::in_range<std::int32_t>(number) ? i32
                                                              : i64,
                .value = number}) {}

inline Type Expr::type() const { return node_->type; }
inline bool Expr::is(std::int64_t number) const { return node_->op == Op::integer && node_->value == number; }

inline bool operator==(const Expr& a, const Expr& b) {
  if (a.node_ == b.node_ || !a || !b) return a.node_ == b.node_;
  return a->op == b->op && a->type == b->type && a->value == b->value &&
         (a->op == Op::parameter || a->text == b->text) && a->operands == b->operands;
}

FUSEGRAD_NOINLINE inline Expr make(Op op, Type type, std::initializer_list<Expr> operands, std::string_view text = {}) {
  return Expr(Node{op, type, operands, std::string(text)});
}

inline Expr constant(Type type, std::string_view text) { return make(Op::constant, type, {}, text); }
inline Expr variable(Type type, std::string_view name) { return make(Op::variable, type, {}, name); }
inline Expr call(Type result, std::string_view function, std::initializer_list<Expr> arguments = {}) {
  return make(Op::call, result, arguments, function);
}

inline Expr Expr::operator[](const Expr& position) const {
  return make(Op::subscript, type().pointee(), {*this, position});
}
inline Expr Expr::operator*() const {
  return node_->op == Op::address ? node_->operands[0] : make(Op::dereference, type().pointee(), {*this});
}

/// `&pointer[position]`. Unlike `pointer + position`, it adds up the position before it scales it.
inline Expr address(const Expr& pointer, const Expr& position) {
  return make(Op::address, pointer.type(), {pointer[position]});
}

/// Converts a scalar, repeats it in each lane of a vector, or reinterprets a pointer.
inline Expr cast(Type type, const Expr& x) { return x.type() == type ? x : make(Op::cast, type, {x}); }
inline Expr broadcast(const Expr& x, std::int64_t lanes) { return cast(x.type().x(lanes), x); }
/// The same address, as that of a `pointee`.
inline Expr pointer_to(Type pointee, const Expr& pointer) {
  return cast(pointee.pointer(pointer.type().space, pointer.type().is_const), pointer);
}
/// The vector that starts at an aligned address.
inline Expr vector_at(const Expr& pointer, std::int64_t lanes) { return *cast(pointer.type().x(lanes), pointer); }

/// A vector of `scalar`s, from what `lane` gives for each number.
template <std::invocable<std::int64_t> Lane>
Expr make_vector(Type scalar, std::int64_t lanes, const Lane& lane) {
  std::vector<Expr> parts;
  parts.reserve(static_cast<std::size_t>(lanes));
  for (std::int64_t i = 0; i < lanes; ++i) parts.emplace_back(lane(i));
  return lanes == 1 ? parts[0] : Expr(Node{Op::vector, scalar.x(lanes), std::move(parts)});
}
/// 0, 1, 2...
inline Expr lane_numbers(Type scalar, std::int64_t lanes) {
  return make_vector(scalar, lanes, [](std::int64_t lane) { return lane; });
}
/// A scalar stands for all lanes.
inline Expr lane_of(const Expr& x, std::int64_t lane) {
  constexpr std::string_view digits = "0123456789abcdef";
  return x.lanes() == 1 ? x : make(Op::swizzle, x.type().x(1), {x}, std::string{'s', digits[lane]});
}
inline Expr low_half(const Expr& x) { return make(Op::swizzle, x.type().x(x.lanes() / 2), {x}, "lo"); }
inline Expr high_half(const Expr& x) { return make(Op::swizzle, x.type().x(x.lanes() / 2), {x}, "hi"); }

/// What a comparison of such values gives: a boolean, or in a vector 0 or -1 in lanes of their own width.
constexpr Type mask_of(Type compared) {
  return compared.lanes == 1 ? boolean : (compared.is_wide() ? i64 : i32).x(compared.lanes);
}

/// The type to which OpenCL converts both.
constexpr Type common_type(Type a, Type b) {
  if (a.is_pointer() || a.lanes > 1) return a;
  return b.lanes > 1 ? b : Type{std::max({a.scalar, b.scalar, Scalar::i32})};
}

inline std::optional<std::int64_t> fold_integers(Op op, std::int64_t a, std::int64_t b) {
  switch (op) {
    case Op::multiply: return a * b;
    case Op::divide: return b == 0 ? std::nullopt : std::optional(a / b);
    case Op::remainder: return b == 0 ? std::nullopt : std::optional(a % b);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::bit_and: return a & b;
    default: return std::nullopt;
  }
}

/// No expression if nothing folds.
inline Expr fold(Op op, const Expr& a, const Expr& b) {
  using enum Op;
  if (a.type().is_real() || b.type().is_real()) return {};
  if (a->op == integer && b->op == integer) {
    if (const auto number = fold_integers(op, a->value, b->value)) return *number;
    if (op == equal) return a->value == b->value;
  }
  const bool has_identity = op == multiply || op == add || op == bit_or || op == logical_and;
  const std::int64_t identity = op == multiply || op == divide || op == logical_and ? 1 : 0;
  if (has_identity && a.is(identity)) return b;
  if ((has_identity || op == divide || op == subtract || op == shift_right) && b.is(identity)) return a;
  const bool is_zero = op == multiply || op == bit_and ? a.is(0) || b.is(0) : op == remainder && b.is(1);
  return is_zero && a.lanes() == 1 && b.lanes() == 1 ? Expr(0) : Expr();
}

/// A sum of integers associates to the left. Drivers then find the constant part of an address, and put it into the
/// instruction.
FUSEGRAD_NOINLINE inline Expr binary(Op op, const Expr& a, const Expr& b) {
  if (Expr folded = fold(op, a, b)) return folded;
  const Type type = common_type(a.type(), b.type());
  if (op == Op::add && b->op == Op::add && !type.is_real())
    return binary(op, binary(op, a, b->operands[0]), b->operands[1]);
  return make(op, is_comparison(op) || op >= Op::logical_and ? mask_of(type) : type, {a, b});
}

inline Expr operator*(const Expr& a, const Expr& b) { return binary(Op::multiply, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return binary(Op::divide, a, b); }
inline Expr operator%(const Expr& a, const Expr& b) { return binary(Op::remainder, a, b); }
inline Expr operator+(const Expr& a, const Expr& b) { return binary(Op::add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return binary(Op::subtract, a, b); }
inline Expr operator<<(const Expr& a, const Expr& b) { return binary(Op::shift_left, a, b); }
inline Expr operator>>(const Expr& a, const Expr& b) { return binary(Op::shift_right, a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return binary(Op::less, a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return binary(Op::less_equal, a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return binary(Op::greater, a, b); }
inline Expr operator>=(const Expr& a, const Expr& b) { return binary(Op::greater_equal, a, b); }
inline Expr eq(const Expr& a, const Expr& b) { return binary(Op::equal, a, b); }
inline Expr ne(const Expr& a, const Expr& b) { return binary(Op::not_equal, a, b); }
inline Expr operator&(const Expr& a, const Expr& b) { return binary(Op::bit_and, a, b); }
inline Expr operator^(const Expr& a, const Expr& b) { return binary(Op::bit_xor, a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return binary(Op::bit_or, a, b); }
inline Expr operator&&(const Expr& a, const Expr& b) { return binary(Op::logical_and, a, b); }
inline Expr operator||(const Expr& a, const Expr& b) { return binary(Op::logical_or, a, b); }
inline Expr logical_not(const Expr& x) { return make(Op::logical_not, mask_of(x.type()), {x}); }

/// A vector as the condition chooses lane by lane.
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  if (condition.is(1)) return a;
  return make(Op::select, a.type() == b.type() ? a.type() : common_type(a.type(), b.type()), {condition, a, b});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
