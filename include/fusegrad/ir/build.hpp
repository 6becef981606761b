// Makes nodes, and checks their shapes and element types. A broken rule throws an Error that shows the operands.
// Arithmetic on 16-bit reals becomes arithmetic on floats between casts.
#pragma once

#include <concepts>
#include <fusegrad/core/convert.hpp>
#include <fusegrad/ir/node.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

FUSEGRAD_FUNC Value input(std::string name, TensorType type);
FUSEGRAD_FUNC Value state(std::shared_ptr<detail::Cell> cell);
/// `value` is converted to the element type as by `cast`.
FUSEGRAD_FUNC Value constant(Scalar value, TensorType type);
FUSEGRAD_FUNC Value constant_like(const Value& model, double value);
FUSEGRAD_FUNC Value iota(Size count, ElementType element);
FUSEGRAD_FUNC Value size_of(Size size, ElementType element);

/// These broadcast their operands as NumPy does. A run-time size never stretches.
FUSEGRAD_FUNC Value map(std::shared_ptr<const Elementwise> function, std::vector<Value> operands);
FUSEGRAD_FUNC Value select(const Value& condition, const Value& yes, const Value& no);
FUSEGRAD_FUNC Value cast(const Value& x, ElementType element);
/// Between types of 4 or of 8 bytes.
FUSEGRAD_FUNC Value bitcast(const Value& x, ElementType element);

FUSEGRAD_FUNC Value reshape(const Value& x, Dims shape);
FUSEGRAD_FUNC Value transpose(const Value& x, std::vector<std::size_t> order);
/// Swaps the last two axes.
FUSEGRAD_FUNC Value transpose(const Value& x);
/// Adds leading axes as needed. Returns `x` itself if it has the shape.
FUSEGRAD_FUNC Value broadcast(const Value& x, const Dims& shape);
FUSEGRAD_FUNC Value flip(const Value& x, std::size_t axis);
/// Where these need run-time sizes to be large enough, each call checks that: see ir/sizes.hpp.
FUSEGRAD_FUNC Value slice(const Value& x, std::size_t axis, Size start, Size count);
FUSEGRAD_FUNC Value concat(std::vector<Value> pieces, std::size_t axis);
/// As many windows as fit, each of `taps` elements. There must be room for one.
FUSEGRAD_FUNC Value window(const Value& x, op::Window how, std::int64_t taps);
/// Made of slices and a concatenation. A negative number cuts positions off, and no other width may be negative.
FUSEGRAD_FUNC Value pad(const Value& x, std::size_t axis, Size before, Size after, double value = 0);
/// Each element along the axis, followed by `step - 1` zeros.
FUSEGRAD_FUNC Value spread(const Value& x, std::size_t axis, std::int64_t step);
/// Makes one axis of this one and the next.
FUSEGRAD_FUNC Value merge_axes(const Value& x, std::size_t axis);

/// Any set of axes. They stay in the result with size 1.
FUSEGRAD_FUNC Value reduce(Reduction kind, const Value& x, std::vector<std::size_t> axes);
/// Operands have two axes or more, and their leading axes broadcast.
FUSEGRAD_FUNC Value matmul(const Value& a, const Value& b);
FUSEGRAD_FUNC Value cumsum(const Value& x, std::size_t axis);

/// `indices` has the shape of `x` off the axis, and gives the result its own. Neither of these two checks their range.
FUSEGRAD_FUNC Value gather(const Value& x, const Value& indices, std::size_t axis, Grain grain = Grain::fine);
/// The result is shaped like `values`, but with `size` along the axis. `kind` is `sum`, `max` or `min`. Only
/// a sum has a derivative of its own.
FUSEGRAD_FUNC Value scatter(Reduction kind, const Value& indices, const Value& values, std::size_t axis, Size size,
                            Grain grain = Grain::fine);

/// `what` opens the error message, as in "cross_entropy: label".
FUSEGRAD_FUNC Value check(const Value& x, Size limit, std::string what);
FUSEGRAD_FUNC Value custom(op::Custom derivative, const Value& result, std::vector<Value> operands);
FUSEGRAD_FUNC Value stop_gradient(const Value& x);
FUSEGRAD_FUNC Value track(op::Track statistic, const Value& x, const Value& seen);

/// The same operation, for operands that have a new first axis.
FUSEGRAD_FUNC Operation one_axis_in(Operation operation);

/// What `cast` does to one element.
FUSEGRAD_FUNC Scalar convert(Scalar value, ElementType to);
/// The result of a reduction over nothing, and so where a running one starts.
FUSEGRAD_FUNC Scalar identity_of(Reduction kind, ElementType element);

/// Throws `out_of_range` if `convert` would do more than round a real. `what` opens the message, with `{}` for the
/// value.
FUSEGRAD_FUNC void require_value(Scalar value, ElementType of, std::string_view what);

/// A constant from a user's number, which must pass `require_value`.
template <std::convertible_to<double> Number>
Value literal(Number number, TensorType type, std::string_view what) {
  const bool is_integer = std::integral<Number> && detail::is_value_of<std::int64_t>(number);
  const Scalar value = is_integer ? Scalar(static_cast<std::int64_t>(number)) : Scalar(static_cast<double>(number));
  require_value(value, type.element, what);
  return constant(value, std::move(type));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/ir/build-inl.hpp>
#endif
