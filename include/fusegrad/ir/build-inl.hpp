#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <limits>
#include <numeric>
#include <optional>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::ir {
namespace rules {

[[noreturn]] inline void wrong_shape(const std::string& message) { throw Error(ErrorCode::shape_mismatch, message); }

inline std::optional<Dims> common_shape(Dims a, Dims b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 1) a[i] = b[i];
    if (b[i] != 1 && b[i] != a[i]) return std::nullopt;
  }
  return a;
}

inline Dims broadcast_together(std::string_view name, std::vector<Value>& operands) {
  Dims shape;
  for (const Value& operand : operands) {
    const std::optional<Dims> common = common_shape(shape, operand->shape());
    if (!common) {
      wrong_shape(fmt::format("{}: {} and {} do not broadcast", name, to_string(shape), to_string(operand->shape())));
    }
    shape = *common;
  }
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return shape;
}

inline void same_element(std::string_view name, const Value& a, const Value& b) {
  if (a->element() == b->element()) return;
  throw Error(ErrorCode::type_mismatch,
              fmt::format("{}: the element types differ: {} and {}", name, to_string(a->type), to_string(b->type)));
}

inline Size axis_size(std::string_view name, const Value& x, std::size_t axis) {
  if (axis >= x->rank()) wrong_shape(fmt::format("{}: {} has no axis {}", name, to_string(x->shape()), axis));
  return x->shape()[axis];
}

/// Whether that is so for all values of the run-time sizes.
inline bool exceeds(Size a, Size b) { return (b + 1).never_exceeds(a); }

inline std::vector<std::size_t> axes_of(const Value& x) {
  std::vector<std::size_t> axes(x->rank());
  std::iota(axes.begin(), axes.end(), std::size_t{0});
  return axes;
}

inline void require_indices(std::string_view name, const Value& indices) {
  if (!is_real(indices->element()) && indices->element() != ElementType::boolean) return;
  throw Error(ErrorCode::type_mismatch, fmt::format("{} must be integers, not {}", name, to_string(indices->type)));
}

inline Value as_float(const Value& x) { return cast(x, ElementType::float32); }

template <Element T>
T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return value <= static_cast<double>(Limits::lowest()) ? Limits::lowest() : static_cast<T>(value);
}

}  // namespace rules

FUSEGRAD_FUNC Scalar convert(Scalar value, ElementType to) {
  return detail::visit_element(to, [&]<Element T>(T) {
    return std::visit(
        []<class From>(From from) -> Scalar {
          if constexpr (!std::integral<T>) {
            return static_cast<double>(static_cast<T>(from));
          } else if constexpr (std::floating_point<From> && !std::same_as<T, bool>) {
            return static_cast<std::int64_t>(rules::saturate<T>(from));
          } else {
            return static_cast<std::int64_t>(static_cast<T>(from));
          }
        },
        value);
  });
}

FUSEGRAD_FUNC Scalar identity_of(Reduction kind, ElementType element) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (kind == Reduction::max) return convert(element == ElementType::boolean ? 0.0 : -infinity, element);
  return convert(kind == Reduction::min ? infinity : kind == Reduction::prod ? 1.0 : 0.0, element);
}

FUSEGRAD_FUNC void require_value(Scalar value, ElementType of, std::string_view what) {
  const auto describe = [&] { return fmt::format(fmt::runtime(what), to_string(value)); };
  detail::visit_element(
      of, [&]<Element T>(T) { std::visit([&](auto number) { detail::checked_element<T>(number, describe); }, value); });
}

FUSEGRAD_FUNC Value input(std::string name, TensorType type) {
  return make(op::Input{std::move(name)}, {}, std::move(type));
}

FUSEGRAD_FUNC Value state(std::shared_ptr<detail::Cell> cell) {
  TensorType type = cell->type;
  return make(op::State{std::move(cell)}, {}, std::move(type));
}

FUSEGRAD_FUNC Value constant(Scalar value, TensorType type) {
  const Scalar converted = convert(value, type.element);
  return make(op::Constant{converted}, {}, std::move(type));
}

FUSEGRAD_FUNC Value constant_like(const Value& model, double value) { return constant(value, model->type); }

FUSEGRAD_FUNC Value iota(Size count, ElementType element) {
  if (!count.is_fixed() && bytes_of(element) < 4 && element != ElementType::bfloat16) {
    // A batch may outgrow these types, and only a call can tell.
    constexpr std::int64_t halves = 65520;  // the least number that rounds to infinity
    const std::int64_t limit = element == ElementType::boolean ? 2 : element == ElementType::uint8 ? 256 : halves;
    return cast(check(iota(count, ElementType::int32), limit, fmt::format("iota of {}: position", name_of(element))),
                element);
  }
  if (count.is_fixed() && count != 0) require_value(count.factor() - 1, element, "iota: the last position, {},");
  return make(op::Iota{}, {}, {{count}, element});
}

FUSEGRAD_FUNC Value size_of(Size size, ElementType element) { return make(op::SizeOf{size}, {}, {{}, element}); }

FUSEGRAD_FUNC Value map(std::shared_ptr<const Elementwise> function, std::vector<Value> operands) {
  const ElementType element = operands.at(0)->element();
  for (const Value& operand : operands) rules::same_element(function->name, operands[0], operand);
  if ((is_real(element) ? function->opencl_real : function->opencl_integer).empty()) {
    throw Error(ErrorCode::type_mismatch, fmt::format("{}: not defined for {}", function->name, name_of(element)));
  }
  if (is_short_real(element)) {
    std::ranges::transform(operands, operands.begin(), rules::as_float);
    const Value result = map(function, std::move(operands));
    return function->predicate ? result : cast(result, element);
  }
  TensorType type{rules::broadcast_together(function->name, operands),
                  function->predicate ? ElementType::boolean : element};
  return make(op::Map{std::move(function)}, std::move(operands), std::move(type));
}

FUSEGRAD_FUNC Value select(const Value& condition, const Value& yes, const Value& no) {
  rules::same_element("where", yes, no);
  if (condition->element() != ElementType::boolean) {
    throw Error(ErrorCode::type_mismatch, "where: the condition must be bool, not " + to_string(condition->type));
  }
  std::vector<Value> operands{condition, yes, no};
  Dims shape = rules::broadcast_together("where", operands);
  return make(op::Select{}, std::move(operands), {std::move(shape), yes->element()});
}

FUSEGRAD_FUNC Value cast(const Value& x, ElementType element) { return make(op::Cast{}, {x}, {x->shape(), element}); }

FUSEGRAD_FUNC Value bitcast(const Value& x, ElementType element) {
  if (bytes_of(element) < 4 || bytes_of(element) != bytes_of(x->element())) {
    throw Error(ErrorCode::type_mismatch,
                fmt::format("bitcast: {} cannot be read as {}", to_string(x->type), name_of(element)));
  }
  return make(op::Bitcast{}, {x}, {x->shape(), element});
}

FUSEGRAD_FUNC Value reshape(const Value& x, Dims shape) {
  if (element_count(shape) != x->count()) {
    rules::wrong_shape(
        fmt::format("reshape: the element counts differ: {} to {}", to_string(x->shape()), to_string(shape)));
  }
  return make(op::Reshape{}, {x}, {std::move(shape), x->element()});
}

FUSEGRAD_FUNC Value transpose(const Value& x, std::vector<std::size_t> order) {
  if (!std::ranges::is_permutation(order, rules::axes_of(x))) {
    rules::wrong_shape(fmt::format("transpose: {} is no order of the axes of {}", order, to_string(x->shape())));
  }
  Dims shape(order.size());
  std::ranges::transform(order, shape.begin(), [&](std::size_t axis) { return x->shape()[axis]; });
  return make(op::Transpose{std::move(order)}, {x}, {std::move(shape), x->element()});
}

FUSEGRAD_FUNC Value transpose(const Value& x) {
  rules::axis_size("transpose", x, 1);
  std::vector<std::size_t> order = rules::axes_of(x);
  std::swap(order[x->rank() - 2], order[x->rank() - 1]);
  return transpose(x, std::move(order));
}

FUSEGRAD_FUNC Value broadcast(const Value& x, const Dims& shape) {
  if (x->shape() == shape) return x;
  if (rules::common_shape(x->shape(), shape) != shape) {
    rules::wrong_shape(fmt::format("broadcast: {} does not stretch to {}", to_string(x->shape()), to_string(shape)));
  }
  Dims padded = x->shape();
  padded.insert(padded.begin(), shape.size() - x->rank(), 1);
  return make(op::Broadcast{}, {x->rank() == shape.size() ? x : reshape(x, padded)}, {shape, x->element()});
}

FUSEGRAD_FUNC Value slice(const Value& x, std::size_t axis, Size start, Size count) {
  const Size size = rules::axis_size("slice", x, axis);
  if (rules::exceeds(0, start) || rules::exceeds(0, count) || rules::exceeds(count, size - start)) {
    rules::wrong_shape(fmt::format("slice: {} elements from {} do not lie in axis {} of {}", to_string(count),
                                   to_string(start), axis, to_string(x->shape())));
  }
  TensorType type = x->type;
  type.shape[axis] = count;
  return make(op::Slice{axis, start}, {x}, std::move(type));
}

FUSEGRAD_FUNC Value flip(const Value& x, std::size_t axis) {
  rules::axis_size("flip", x, axis);
  return make(op::Flip{axis}, {x}, x->type);
}

FUSEGRAD_FUNC Value concat(std::vector<Value> pieces, std::size_t axis) {
  if (pieces.empty()) rules::wrong_shape("concat: there is nothing to join");
  TensorType type = pieces[0]->type;
  Size total = 0;
  for (const Value& piece : pieces) {
    rules::same_element("concat", pieces[0], piece);
    total = total + rules::axis_size("concat", piece, axis);
    type.shape[axis] = piece->shape()[axis];
    if (piece->shape() != type.shape) {
      rules::wrong_shape(fmt::format("concat: {} and {} differ off axis {}", to_string(pieces[0]->shape()),
                                     to_string(piece->shape()), axis));
    }
  }
  type.shape[axis] = total;
  return make(op::Concat{axis}, std::move(pieces), std::move(type));
}

FUSEGRAD_FUNC Value window(const Value& x, op::Window how, std::int64_t taps) {
  const Size size = rules::axis_size("window", x, how.axis);
  if (std::min({taps, how.stride, how.dilation}) < 1 || rules::exceeds(taps - 1, floor_div(size - 1, how.dilation))) {
    rules::wrong_shape(fmt::format("window: {} taps, {} apart and with stride {}, do not fit axis {} of {}", taps,
                                   how.dilation, how.stride, how.axis, to_string(x->shape())));
  }
  TensorType type = x->type;
  type.shape[how.axis] = floor_div(size - 1 - ((taps - 1) * how.dilation), how.stride) + 1;
  type.shape.insert(type.shape.begin() + static_cast<std::ptrdiff_t>(how.axis) + 1, taps);
  return make(how, {x}, std::move(type));
}

FUSEGRAD_FUNC Value pad(const Value& x, std::size_t axis, Size before, Size after, double value) {
  const Size size = rules::axis_size("pad", x, axis);
  const auto margin = [&](Size count) {
    TensorType type = x->type;
    type.shape[axis] = count;
    return constant(value, std::move(type));
  };
  const auto cut = [](Size width) { return width.at_most(0) ? 0 - width : 0; };
  const Size kept = size - cut(before) - cut(after);
  if (kept.at_most(0)) return margin(before + size + after);
  // A run-time size may be less than what is cut off, so it is padded first.
  std::vector<Value> pieces{kept == size || !size.is_fixed() ? x : slice(x, axis, cut(before), kept)};
  if (!before.at_most(0)) pieces.insert(pieces.begin(), margin(before));
  if (!after.at_most(0)) pieces.push_back(margin(after));
  const Value padded = pieces.size() == 1 ? pieces[0] : concat(std::move(pieces), axis);
  return kept == size || size.is_fixed() ? padded : slice(padded, axis, cut(before), before + size + after);
}

FUSEGRAD_FUNC Value spread(const Value& x, std::size_t axis, std::int64_t step) {
  rules::axis_size("spread", x, axis);
  if (step == 1) return x;
  Dims shape = x->shape();
  shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, 1);
  return merge_axes(pad(reshape(x, std::move(shape)), axis + 1, 0, step - 1), axis);
}

FUSEGRAD_FUNC Value merge_axes(const Value& x, std::size_t axis) {
  const Size inner = rules::axis_size("merge_axes", x, axis + 1);
  Dims shape = x->shape();
  shape[axis] = shape[axis] * inner;
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1);
  return reshape(x, std::move(shape));
}

FUSEGRAD_FUNC Value reduce(Reduction kind, const Value& x, std::vector<std::size_t> axes) {
  if (is_short_real(x->element())) return cast(reduce(kind, rules::as_float(x), std::move(axes)), x->element());
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) {
    rules::wrong_shape(fmt::format("{}: the axes {} name one twice", name_of(kind), axes));
  }
  Dims shape = x->shape();
  for (const std::size_t axis : axes) {
    if (rules::axis_size(name_of(kind), x, axis) == 0 && needs_an_element(kind)) {
      rules::wrong_shape(fmt::format("{}: axis {} of {} is empty", name_of(kind), axis, to_string(x->shape())));
    }
    shape[axis] = 1;
  }
  const std::size_t last = axes.empty() ? 0 : axes.back() + 1;
  const std::size_t first = last - axes.size();
  if (axes.empty() || axes.front() == first) return make(op::Reduce{kind, first, last}, {x}, {shape, x->element()});

  // Scattered axes move next to the innermost of them, which keeps the order of the others.
  std::vector<std::size_t> order = rules::axes_of(x);
  std::ranges::set_difference(std::views::iota(std::size_t{0}, last), axes, order.begin());
  std::ranges::copy(axes, &order[first]);
  std::iota(axes.begin(), axes.end(), first);
  return reshape(reduce(kind, transpose(x, std::move(order)), std::move(axes)), std::move(shape));
}

FUSEGRAD_FUNC Value matmul(const Value& a, const Value& b) {
  const auto refuse = [&](std::string_view why) {
    return Error(ErrorCode::shape_mismatch,
                 fmt::format("matmul: {}: {} times {}", why, to_string(a->shape()), to_string(b->shape())));
  };
  rules::same_element("matmul", a, b);
  if (is_short_real(a->element())) return cast(matmul(rules::as_float(a), rules::as_float(b)), a->element());
  if (a->rank() < 2 || b->rank() < 2) throw refuse("an operand has fewer than two axes");
  const Size rows = a->shape()[a->rank() - 2];
  const Size depth = a->shape().back();
  const Size columns = b->shape().back();
  if (depth != b->shape()[b->rank() - 2]) throw refuse("the inner sizes differ");
  const std::optional<Dims> leading =
      rules::common_shape({a->shape().begin(), a->shape().end() - 2}, {b->shape().begin(), b->shape().end() - 2});
  if (!leading) throw refuse("the leading axes do not broadcast");

  const auto matrices = [shape = *leading](Size tall, Size wide) {
    Dims dims = shape;
    dims.insert(dims.end(), {tall, wide});
    return dims;
  };
  // One matrix for a whole stack is one tall product, and so is its gradient: no sum over copies is left.
  if (a->rank() > 2 && b->rank() == 2) {
    return reshape(matmul(reshape(a, {element_count(*leading) * rows, depth}), b), matrices(rows, columns));
  }
  return make(op::Matmul{}, {broadcast(a, matrices(rows, depth)), broadcast(b, matrices(depth, columns))},
              {matrices(rows, columns), a->element()});
}

FUSEGRAD_FUNC Value cumsum(const Value& x, std::size_t axis) {
  rules::axis_size("cumsum", x, axis);
  if (is_short_real(x->element())) return cast(cumsum(rules::as_float(x), axis), x->element());
  return make(op::Cumsum{axis}, {x}, x->type);
}

FUSEGRAD_FUNC Value gather(const Value& x, const Value& indices, std::size_t axis, Grain grain) {
  rules::require_indices("gather: the indices", indices);
  rules::axis_size("gather", x, axis);
  Dims shape = x->shape();
  shape[axis] = rules::axis_size("gather", indices, axis);
  if (shape != indices->shape()) {
    rules::wrong_shape(fmt::format("gather: {} and the indices {} differ off axis {}", to_string(x->shape()),
                                   to_string(indices->shape()), axis));
  }
  return make(op::Gather{axis, grain}, {x, indices}, {std::move(shape), x->element()});
}

FUSEGRAD_FUNC Value scatter(Reduction kind, const Value& indices, const Value& values, std::size_t axis, Size size,
                            Grain grain) {
  rules::require_indices("scatter: the indices", indices);
  rules::axis_size("scatter", values, axis);
  if (indices->shape() != values->shape()) {
    rules::wrong_shape(fmt::format("scatter: the indices are {} and the values {}", to_string(indices->shape()),
                                   to_string(values->shape())));
  }
  if (kind == Reduction::prod || kind == Reduction::median)
    throw Error(ErrorCode::unsupported, fmt::format("scatter: no {} of {}", name_of(kind), name_of(values->element())));
  if (is_short_real(values->element())) {
    return cast(scatter(kind, indices, rules::as_float(values), axis, size, grain), values->element());
  }
  TensorType type = values->type;
  type.shape[axis] = size;
  return make(op::Scatter{kind, axis, grain}, {indices, values}, std::move(type));
}

FUSEGRAD_FUNC Value check(const Value& x, Size limit, std::string what) {
  if (is_real(x->element())) {
    throw Error(ErrorCode::type_mismatch, fmt::format("{} must be an integer, not {}", what, to_string(x->type)));
  }
  const Place place = OriginScope::current().place;
  return make(op::Check{std::move(what), limit, place ? place.text() + ": " : ""}, {x}, x->type);
}

FUSEGRAD_FUNC Value custom(op::Custom derivative, const Value& result, std::vector<Value> operands) {
  operands.insert(operands.begin(), result);
  return make(std::move(derivative), std::move(operands), result->type);
}

FUSEGRAD_FUNC Value stop_gradient(const Value& x) {
  return custom({"stop_gradient", [](const Chain&) { return std::vector<Value>{}; }}, x, {});
}

FUSEGRAD_FUNC Value track(op::Track statistic, const Value& x, const Value& seen) {
  return make(std::move(statistic), {x, seen}, x->type);
}

FUSEGRAD_FUNC Operation one_axis_in(Operation operation) {
  std::visit(detail::Overloaded{[](op::Transpose& transpose) {
                                  for (std::size_t& axis : transpose.order) ++axis;
                                  transpose.order.insert(transpose.order.begin(), 0);
                                },
                                [](op::Reduce& reduce) { ++reduce.first, ++reduce.last; },
                                [](auto& other) {
                                  if constexpr (requires { other.axis; }) ++other.axis;
                                }},
             operation);
  return operation;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
