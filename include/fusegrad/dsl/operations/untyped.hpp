// The vocabulary in which the library's compositions are written: formulas on nodes and numbers. Being untyped, each is
// compiled once for all shapes and element types. Only -inl.hpp files include this.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <fusegrad/dsl/types/shape_rules.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

using ir::Value;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline Value scalar(ir::Scalar value, ElementType element) { return ir::constant(value, {{}, element}); }

/// A node, or a number that takes the element type of the node beside it.
class Term {
 public:
  Term(Value node) : node_(std::move(node)) {}  // NOLINT(*-explicit-*)
  Term(double number) : number_(number) {}      // NOLINT(*-explicit-*)

  [[nodiscard]] Value beside(const Term& other) const {
    return node_ ? node_ : scalar(number_, other.node_->element());
  }

 private:
  Value node_;
  double number_ = 0;
};

inline Value combine(ir::Arithmetic function, const Term& a, const Term& b) {
  return ir::map(function, {a.beside(b), b.beside(a)});
}

inline Value operator+(const Term& a, const Term& b) { return combine(ir::Arithmetic::add, a, b); }
inline Value operator-(const Term& a, const Term& b) { return combine(ir::Arithmetic::subtract, a, b); }
inline Value operator*(const Term& a, const Term& b) { return combine(ir::Arithmetic::multiply, a, b); }
inline Value operator/(const Term& a, const Term& b) { return combine(ir::Arithmetic::divide, a, b); }
inline Value operator<(const Term& a, const Term& b) { return combine(ir::Arithmetic::less, a, b); }
inline Value maximum(const Term& a, const Term& b) { return combine(ir::Arithmetic::maximum, a, b); }
inline Value minimum(const Term& a, const Term& b) { return combine(ir::Arithmetic::minimum, a, b); }
/// `==` and `&&` would ask about the handles.
inline Value equal(const Term& a, const Term& b) { return combine(ir::Arithmetic::equal, a, b); }
inline Value both(const Value& a, const Value& b) { return minimum(a, b); }

inline Value where(const Value& condition, const Term& yes, const Term& no) {
  return ir::select(condition, yes.beside(no), no.beside(yes));
}

template <ElementwiseDefinition F, std::same_as<Value>... More>
Value apply(const Value& x, const More&... more) {
  constexpr std::size_t arity = 1 + sizeof...(more);
  const bool wide = x->element() == ElementType::float64;
  return ir::map(wide ? definition<F, double, arity>() : definition<F, float, arity>(), {x, more...});
}

inline Value abs(const Value& x) { return untyped::apply<Abs>(x); }
inline Value exp(const Value& x) { return untyped::apply<Exp>(x); }
inline Value log(const Value& x) { return untyped::apply<Log>(x); }
inline Value sqrt(const Value& x) { return untyped::apply<Sqrt>(x); }
inline Value pow(const Value& x, double power) { return untyped::apply<Pow>(x, scalar(power, x->element())); }

inline std::int64_t length_of(const Value& x, std::size_t axis) { return x->shape()[axis].number(); }

/// `x` with these sizes in place of one axis.
inline Value split_axis(const Value& x, std::size_t axis, const Dims& sizes) {
  Dims shape = x->shape();
  shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)), sizes.begin(), sizes.end());
  return ir::reshape(x, std::move(shape));
}

/// The other axes keep their order.
inline Value move_axis(const Value& x, std::size_t from, std::size_t to) {
  std::vector<std::size_t> order;
  for (std::size_t axis = 0; axis < x->rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  order.insert(order.begin() + static_cast<std::ptrdiff_t>(to), from);
  return ir::transpose(x, std::move(order));
}

/// `x` with a new axis of size 1.
inline Value with_axis(const Value& x, std::size_t axis) {
  Dims shape = x->shape();
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  return ir::reshape(x, std::move(shape));
}

inline Dims resized(Dims shape, std::size_t axis, Size size) {
  shape[axis] = size;
  return shape;
}

/// So many copies of `x` along a new axis.
inline Value repeated(const Value& x, std::size_t axis, Size count) {
  const Value once = with_axis(x, axis);
  return ir::broadcast(once, resized(once->shape(), axis, count));
}

inline Value without_axes(const Value& x, const std::vector<std::size_t>& axes) {
  Dims shape;
  for (std::size_t axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x->shape()[axis]);
  }
  return ir::reshape(x, std::move(shape));
}

/// The elements of `x` in a row along one of `rank` axes.
inline Value laid_along(const Value& x, std::size_t axis, std::size_t rank) {
  Dims shape(rank, 1);
  shape[axis] = x->count();
  return ir::reshape(x, std::move(shape));
}

/// Where an axis, as users write it, is among `rank` axes that come from `x`.
inline std::size_t index_among(std::size_t rank, std::string_view operation, const Value& x, std::int64_t axis) {
  const std::size_t index = axis_index(axis, rank);
  if (index < rank) return index;
  throw Error(ErrorCode::shape_mismatch, fmt::format("{}: {} has no axis {}", operation, to_string(x->shape()), axis));
}

inline std::size_t index_of(std::string_view operation, const Value& x, std::int64_t axis) {
  return index_among(x->rank(), operation, x, axis);
}

/// No axes stand for all of them.
inline std::vector<std::size_t> indices_of(std::string_view operation, const Value& x, Numbers axes) {
  std::vector<std::size_t> indices(axes.empty() ? x->rank() : axes.size());
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = axes.empty() ? i : index_of(operation, x, axes[i]);
  return indices;
}

/// Some axes of one tensor, and reductions along them of anything in its shape. Results keep their rank until `finish`.
class Lines {
 public:
  Lines(std::string_view operation, const Value& x, Numbers axes)
      : axes_(indices_of(operation, x, axes)), shape_(x->rank(), 1) {
    for (const std::size_t axis : axes_) shape_[axis] = x->shape()[axis];
  }
  Lines(std::string_view operation, const Value& x, std::int64_t axis) : Lines(operation, x, Numbers(&axis, 1)) {}

  /// The shape and the element count of one line.
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] Size length() const { return element_count(shape_); }
  /// 0, 1, 2... along a line.
  [[nodiscard]] Value positions() const { return ir::reshape(ir::iota(length(), ElementType::int32), shape_); }

  [[nodiscard]] Value reduce(ir::Reduction kind, const Value& x) const { return ir::reduce(kind, x, axes_); }
  [[nodiscard]] Value sum(const Value& x) const { return reduce(ir::Reduction::sum, x); }
  [[nodiscard]] Value mean(const Value& x) const { return sum(x) / ir::size_of(length(), x->element()); }
  /// The largest entry as a constant, or 0 of none: a shift or a scale that a formula's true value does not depend on.
  [[nodiscard]] Value peak(const Value& x) const {
    return ir::stop_gradient(reduce(length() == 0 ? ir::Reduction::sum : ir::Reduction::max, x));
  }

  [[nodiscard]] Value finish(const Value& reduced, bool keep = false) const {
    return keep ? reduced : without_axes(reduced, axes_);
  }

 private:
  std::vector<std::size_t> axes_;
  Dims shape_;
};

inline void require_same_shape(std::string_view operation, const Value& a, const Value& b,
                               ErrorCode code = ErrorCode::shape_mismatch) {
  if (a->shape() == b->shape()) return;
  throw Error(code,
              fmt::format("{}: the shapes differ: {} and {}", operation, to_string(a->shape()), to_string(b->shape())));
}

/// `what` names the operand, as in "scatter_add: the values".
inline void require_shape(std::string_view what, const Value& x, const Dims& shape,
                          ErrorCode code = ErrorCode::shape_mismatch) {
  if (x->shape() == shape) return;
  throw Error(code, fmt::format("{} must be {}, not {}", what, to_string(shape), to_string(x->shape())));
}

/// `layout` names the axes that `x` should have, as in "[batch, channels, ...]".
inline void require_layout(bool holds, std::string_view operation, const Value& x, std::string_view layout) {
  if (holds) return;
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("{}: the input must be {}, not {}", operation, layout, to_string(x->shape())));
}

inline Value stretched(std::string_view what, const Value& x, const Dims& shape) {
  const auto stretches = [](Size from, Size to) { return from == 1 || from == to; };
  const Dims& own = x->shape();
  if (own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), stretches)) {
    return ir::broadcast(x, shape);
  }
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("{} must broadcast to {}, which {} does not", what, to_string(shape), to_string(own)));
}

/// `what` names the option, as in "huber: delta", and `rule` says what `holds` tested, as in "above 0".
inline void require_option(bool holds, std::string_view what, double value, std::string_view rule) {
  if (!holds) throw Error(ErrorCode::invalid_option, fmt::format("{} must be {}, not {}", what, rule, value));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
