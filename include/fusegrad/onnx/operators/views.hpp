// Constants, shapes, and the operators that only move elements.
#pragma once

#include <fusegrad/dsl/operations/matrices.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

inline Value constant(const Call& c) {
  for (const Attribute& value : c.node().attributes) {
    if (value.array) return c.trace().constant(*value.array);
    if (value.name == "value_float") return scalar(c.real(value.name, 0), ElementType::float32);
    if (value.name == "value_int") return scalar(value.integers.empty() ? 0 : value.integers[0], ElementType::int64);
    if (value.name == "value_floats")
      return constant_of(HostArray::of(value.reals, {std::ssize(value.reals)}).as<float>());
    if (value.name == "value_ints") return constant_of(HostArray::of(value.integers, {std::ssize(value.integers)}));
  }
  lacking("a sparse constant or a text");
}

inline Value constant_of_shape(const Call& c) {
  const Attribute* given = c.node().find("value");
  if (given == nullptr) return ir::constant(0.0, {c.shape(0), ElementType::float32});
  if (!given->array || element_count(given->array->type.shape) != 1) invalid("its value must have one element");
  return ir::constant(constant_of(*given->array)->as<ir::op::Constant>()->value,
                      {c.shape(0), given->array->type.element});
}

inline Value shape(const Call& c) {
  const std::int64_t rank = std::ssize(c[0]->shape());
  const auto bound = [&](std::string_view name, std::int64_t absent) {
    const Integers given = c.integers(name);
    const std::int64_t axis = given.empty() ? absent : given[0];
    return static_cast<std::size_t>(std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  Values sizes;
  for (std::size_t axis = bound("start", 0); axis < bound("end", rank); ++axis)
    sizes.push_back(ir::reshape(int64_of(c[0]->shape()[axis]), {1}));
  return sizes.empty() ? ir::constant(0.0, {{0}, ElementType::int64}) : ir::concat(std::move(sizes), 0);
}

inline Value range(const Call& c) {
  const ElementType element = c[0]->element();
  const double delta = c.real(2);
  if (!std::isnormal(delta) || std::abs(delta) > Call::endless) invalid(fmt::format("its step is {}", delta));
  const auto is_number = [&](std::size_t slot) {
    const Folder::Known* known = c.trace().folder.find(c[slot]);
    return known != nullptr && known->elements.size() == 1 && as_real(known->elements[0]);
  };
  Size count;
  if (is_number(0) && is_number(1)) {
    const double steps = std::get<double>(
        ir::convert((c.real(1) - c.real(0)) / delta, is_real(element) ? element : ElementType::float64));
    count = std::clamp<std::int64_t>(std::get<std::int64_t>(ir::convert(std::ceil(steps), ElementType::int64)), 0,
                                     Call::endless);
  } else {
    const std::int64_t step = std::abs(c.size(2).number());
    count = floor_div((delta > 0 ? c.size(1) - c.size(0) : c.size(0) - c.size(1)) + (step - 1), step);
  }
  // Plain positions stay plain, so that the compiler can see which blocks a mask of them hides.
  const Value positions = ir::iota(count, element);
  const Value offsets = delta == 1 ? positions : positions * ir::reshape(c[2], {});
  return c.trace().folder.number(c[0]) == 0 ? offsets : offsets + ir::reshape(c[0], {});
}

inline Value eye_like(const Call& c) {
  const Dims& shape = c.ranked(0, 2, 2)->shape();
  const Value rows = with_axis(ir::iota(shape[0], ElementType::int64), 1) + int64_of(c.integer("k", 0));
  return ir::cast(equal(rows, ir::iota(shape[1], ElementType::int64)), c.element("dtype", c[0]->element()));
}

inline Value reshape(const Call& c) {
  Dims shape = c.sizes(1);
  std::optional<std::size_t> open;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !c.flag("allowzero")) shape[axis] = c.ranked(0, axis + 1)->shape()[axis];
    if (shape[axis] == -1 && !open) {
      open = axis;
      shape[axis] = 1;
    }
  }
  require_within_limits(shape);
  if (open && c[0]->count().divisible_by(element_count(shape))) shape[*open] = c[0]->count() / element_count(shape);
  return ir::reshape(c[0], std::move(shape));
}

inline Value flatten(const Call& c) {
  const Value& x = c[0];
  const std::size_t axis = c.integer("axis", 1) == std::ssize(x->shape()) ? x->rank() : c.axis(1);
  return ir::reshape(x, {element_count(sizes_between(x, 0, axis)), element_count(sizes_between(x, axis, x->rank()))});
}

inline Value squeeze(const Call& c) {
  const Integers axes = c.integers(1, "axes");
  if (!axes.empty()) return without_axes(c[0], untyped::indices_of("axes", c[0], axes));
  Dims shape = c[0]->shape();
  std::erase(shape, 1);
  return ir::reshape(c[0], std::move(shape));
}

inline Value unsqueeze(const Call& c) {
  const Integers axes = c.integers(1, "axes");
  if (axes.size() > max_rank) invalid("it adds too many axes");
  std::set<std::size_t> added;
  for (const std::int64_t axis : axes)
    added.insert(untyped::index_among(c[0]->rank() + axes.size(), "axes", c[0], axis));
  if (added.size() != axes.size()) invalid("it names an axis twice");
  Dims shape = c[0]->shape();
  for (const std::size_t axis : added) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  return ir::reshape(c[0], std::move(shape));
}

inline Value transpose(const Call& c) {
  std::vector<std::size_t> order = untyped::indices_of("perm", c[0], c.integers("perm"));
  if (!c.has("perm")) std::ranges::reverse(order);
  return ir::transpose(c[0], std::move(order));
}

/// Both sides broadcast.
inline Value expand(const Call& c) {
  Dims shape = c.shape(1);
  const Dims& own = c[0]->shape();
  if (shape.size() < own.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
  const std::span<Size> last = std::span(shape).last(own.size());
  std::ranges::transform(own, last, last.begin(), [](Size from, Size to) { return to == 1 ? from : to; });
  return ir::broadcast(c[0], shape);
}

inline Value tile(const Call& c) {
  const Dims copies = c.shape(1);
  Value x = c.ranked(0, copies.size(), copies.size());
  for (std::size_t axis = 0; axis < copies.size(); ++axis)
    x = ir::merge_axes(untyped::repeated(x, axis, copies[axis]), axis);
  return x;
}

inline Values split(const Call& c) {
  const std::size_t axis = c.axis(0);
  const std::int64_t count = std::ssize(c.node().outputs);
  const Size length = c[0]->shape()[axis];
  Dims sizes = c.sizes(1, "split");
  if (sizes.empty() && count > 0) {
    const Size each = floor_div(length + (count - 1), count);
    sizes.assign(static_cast<std::size_t>(count - 1), each);
    sizes.push_back(length - (each * (count - 1)));
  }
  Values pieces;
  Size start = 0;
  for (const Size size : sizes) {
    pieces.push_back(ir::slice(c[0], axis, start, size));
    start = start + size;
  }
  if (std::ssize(pieces) != count || (start.is_fixed() && length.is_fixed() && start != length))
    invalid(fmt::format("the sizes {} are not {} parts of {}", to_string(sizes), count, to_string(length)));
  return pieces;
}

/// A bound of a slice as a position from `low` to `high`. If only a call can tell whether it lies between them, it is
/// taken as it is, and the call checks that.
inline Size slice_bound(const Formulas& formulas, Size bound, Size length, Size low, Size high) {
  if (bound.is_fixed() && std::abs(bound.factor()) >= std::numeric_limits<std::int32_t>::max())
    return bound.factor() < 0 ? low : high;
  if (bound != 0 && formulas.at_most(0, 0 - bound)) bound = bound + length;
  return formulas.at_most(bound, low) ? low : formulas.at_most(high, bound) ? high : bound;
}

inline Value slice_axis(const Formulas& formulas, const Value& x, std::size_t axis, Size start, Size end,
                        std::int64_t step) {
  const Size length = x->shape()[axis];
  if (step == 0) invalid("a step is 0");
  if (step > 0) {
    start = slice_bound(formulas, start, length, 0, length);
    end = slice_bound(formulas, end, length, 0, length);
  } else if (length != 0) {
    start = length - 1 - slice_bound(formulas, start, length, 0, length - 1);
    end = length - 1 - slice_bound(formulas, end, length, -1, length - 1);
  }
  if (length == 0 || end.never_exceeds(start)) return ir::slice(x, axis, 0, 0);
  return untyped::slice(step > 0 ? x : ir::flip(x, axis), static_cast<std::int64_t>(axis), start, end, std::abs(step));
}

inline Value slice(const Call& c) {
  const Dims starts = c.sizes(1, "starts");
  const Dims ends = c.sizes(2, "ends");
  const Integers axes = c.integers(3, "axes");
  const Integers steps = c.integers(4, "steps");
  const auto fits = [&](const Integers& list) { return list.empty() || list.size() == starts.size(); };
  if (ends.size() != starts.size() || !fits(axes) || !fits(steps))
    invalid("its starts, ends, axes and steps differ in number");
  Value x = c.ranked(0, starts.size());
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = axes.empty() ? i : index_of("axes", x, axes[i]);
    x = slice_axis(c.trace().folder.formulas(), x, axis, starts[i], ends[i], steps.empty() ? 1 : steps[i]);
  }
  return x;
}

/// Negative widths cut positions off first.
inline Value pad_from_itself(const Value& x, std::size_t axis, std::int64_t before, std::int64_t after, PadMode mode) {
  const Value kept = ir::pad(x, axis, std::min<std::int64_t>(before, 0), std::min<std::int64_t>(after, 0));
  return untyped::pad(kept, static_cast<std::int64_t>(axis), std::max<std::int64_t>(before, 0),
                      std::max<std::int64_t>(after, 0), {.mode = mode});
}

inline Value pad(const Call& c) {
  const Dims widths = c.sizes(1, "pads");
  const std::vector<std::size_t> axes = untyped::indices_of("axes", c[0], c.integers(3, "axes"));
  if (widths.size() != 2 * axes.size()) invalid(fmt::format("it has {} pads for {} axes", widths.size(), axes.size()));
  const std::string_view mode = c.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::optional<double> value = c.has(2) ? c.trace().folder.number(c[2]) : c.real("value", 0);
  const auto padded = [&](Value x, double blank) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Size before = widths[i];
      const Size after = widths[i + axes.size()];
      if (before == 0 && after == 0) continue;
      const PadMode how = mode == "edge" ? PadMode::edge : mode == "wrap" ? PadMode::periodic : PadMode::reflect;
      x = mode == "constant" ? ir::pad(x, axes[i], before, after, blank)
                             : pad_from_itself(x, axes[i], before.number(), after.number(), how);
    }
    return x;
  };
  if (value || mode != "constant") return padded(c[0], value.value_or(0));
  return where(padded(ir::constant(1.0, {c[0]->shape(), ElementType::boolean}), 0), padded(c[0], 0),
               ir::reshape(c[2], {}));
}

inline Value depth_to_space(const Call& c) {
  const Dims& shape = c.ranked(0, 4, 4)->shape();
  const Size block = c.positive("blocksize");
  const Size depth = floor_div(shape[1], (block * block).number());
  const Value blocks = c.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? ir::transpose(split_axis(c[0], 1, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                           : ir::transpose(split_axis(c[0], 1, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return ir::reshape(blocks, {shape[0], depth, shape[2] * block, shape[3] * block});
}

inline Value space_to_depth(const Call& c) {
  const Dims& shape = c.ranked(0, 4, 4)->shape();
  const std::int64_t block = c.positive("blocksize");
  const Size height = floor_div(shape[2], block);
  const Size width = floor_div(shape[3], block);
  const Value blocks = ir::reshape(c[0], {shape[0], shape[1], height, block, width, block});
  return ir::reshape(ir::transpose(blocks, {0, 3, 5, 1, 2, 4}), {shape[0], shape[1] * block * block, height, width});
}

inline Value trilu(const Call& c) {
  const Value& x = c.ranked(0, 2);
  const Value columns = ir::iota(x->shape().back(), ElementType::int64);
  Value edge = with_axis(ir::iota(x->shape()[x->rank() - 2], ElementType::int64), 1);
  if (c.has(1)) edge = edge + ir::reshape(c[1], {});
  return where(c.flag("upper", true) ? columns < edge : edge < columns, 0, x);
}

inline Operators view_operators() {
  return {
      {"Concat", 4, [](const Call& c) { return ir::concat(c.from(0), c.axis(c.integer("axis"))); }},
      {"Constant", 1, constant},
      {"ConstantOfShape", 9, constant_of_shape},
      {"DepthToSpace", 1, depth_to_space},
      {"Expand", 8, expand},
      {"EyeLike", 9, eye_like},
      {"Flatten", 1, flatten},
      {"Pad", 2, pad},
      {"Range", 11, range},
      {"Reshape", 5, reshape},
      {"Shape", 1, shape},
      {"Size", 1, [](const Call& c) { return int64_of(c[0]->count()); }},
      {"Slice", 1, slice},
      {"SpaceToDepth", 1, space_to_depth},
      {"Split", 2, split},
      {"Squeeze", 1, squeeze},
      {"Tile", 6, tile},
      {"Transpose", 1, transpose},
      {"Trilu", 14, trilu},
      {"Unsqueeze", 1, unsqueeze},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
