// The shape of each operation's result, worked out by the C++ compiler. A rule is a constexpr function that returns
// unknown extents for operands that break it. `fits` asks whether they do, and `ShapeBy` gives the result as a type.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/shape.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

using Numbers = std::span<const std::int64_t>;

/// Axes and positions as a type: the argument of a rule, and part of an expression's name.
template <std::int64_t... numbers>
struct At {
  using Plain = At;
  static constexpr std::size_t nodes = 0;
  static constexpr std::array<std::int64_t, sizeof...(numbers)> value{numbers...};
};

template <class Argument>
concept RuleArgument = requires { Argument::value; };

template <RuleArgument... Arguments>
inline constexpr bool checked_late = (std::same_as<Arguments, AnyShape> || ...);

template <class Rule, RuleArgument... Arguments>
inline constexpr Extents outcome = checked_late<Arguments...> ? unknown_extents : Rule::of(Arguments::value...);

template <class Rule, RuleArgument... Arguments>
inline constexpr bool fits = checked_late<Arguments...> || outcome<Rule, Arguments...>.known;

template <class Rule, RuleArgument... Arguments>
using ShapeBy = typename Reify<outcome<Rule, Arguments...>>::Type;

/// A negative axis counts from the end. One that does not exist gives `rank`.
constexpr std::size_t axis_index(std::int64_t axis, std::size_t rank) {
  const std::int64_t index = axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis;
  return index < 0 || index > static_cast<std::int64_t>(rank) ? rank : static_cast<std::size_t>(index);
}

namespace rule {

inline constexpr Extent one{1};

constexpr Extents leading(const Extents& x, std::size_t count) {
  Extents result;
  for (std::size_t axis = 0; axis < count; ++axis) result.push_back(x[axis]);
  return result;
}

/// A number if both are.
constexpr Extent plus(const Extent& a, const Extent& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  return a.is_number() && b.is_number() ? Extent{a.size + b.size} : any_extent;
}
constexpr Extent times(const Extent& a, const Extent& b) {
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  return a.is_number() && b.is_number() ? Extent{a.size * b.size} : any_extent;
}

struct Same {
  static constexpr Extents of(const Extents& a, const std::same_as<Extents> auto&... others) {
    return ((a == others) && ...) ? a : unknown_extents;
  }
};

struct Broadcast {
  static constexpr Extents of(const Extents& x) { return x; }
  static constexpr Extents of(const Extents& a, const Extents& b, const std::same_as<Extents> auto&... more) {
    if (!a.known) return a;
    Extents result = a.rank < b.rank ? b : a;
    const Extents& shorter = a.rank < b.rank ? a : b;
    for (std::size_t axis = 0; axis < shorter.rank; ++axis) {
      Extent& extent = result[result.rank - shorter.rank + axis];
      const Extent& other = shorter[axis];
      if (!extent.is(1) && !other.is(1) && other != extent) return unknown_extents;
      // Of the sizes that a type knows, only a `dim` can be 1 unseen.
      const bool tells_more = extent.kind == Extent::Kind::any
                                  ? !other.is(1) && other.kind != Extent::Kind::dim
                                  : other.kind == Extent::Kind::any && extent.kind == Extent::Kind::dim;
      if (extent.is(1) || tells_more) extent = other;
    }
    return of(result, more...);
  }
};

struct Stretch {
  static constexpr Extents of(const Extents& from, const Extents& to) { return Same::of(Broadcast::of(from, to), to); }
};

/// A vector is a row on the left and a column on the right, and the result lacks that axis.
struct Matmul {
  static constexpr Extents of(const Extents& a, const Extents& b) {
    if (a.rank == 0 || b.rank == 0 || a[a.rank - 1] != b[b.rank == 1 ? 0 : b.rank - 2]) return unknown_extents;
    Extents result = Broadcast::of(leading(a, a.rank == 1 ? 0 : a.rank - 2), leading(b, b.rank == 1 ? 0 : b.rank - 2));
    if (!result.known) return result;
    if (a.rank > 1) result.push_back(a[a.rank - 2]);
    if (b.rank > 1) result.push_back(b[b.rank - 1]);
    return result;
  }
};

/// No axes stand for all of them.
template <bool keep>
struct Reduce {
  static constexpr Extents of(const Extents& x, Numbers axes) {
    std::array<bool, Extents::max_rank> reduced{};
    for (const std::int64_t axis : axes) {
      const std::size_t index = axis_index(axis, x.rank);
      if (index == x.rank || std::exchange(reduced.at(index), true)) return unknown_extents;
    }
    Extents result;
    for (std::size_t axis = 0; axis < x.rank; ++axis) {
      const bool stays = !axes.empty() && !reduced.at(axis);
      if (stays || keep) result.push_back(stays ? x[axis] : one);
    }
    return result;
  }
};

/// Counts that hang on the values of named sizes are compared at run time.
struct Reshape {
  static constexpr Extents of(const Extents& from, const Extents& to) {
    if (from.has(Extent::Kind::any) || to.has(Extent::Kind::any)) return to;
    const auto count = [](const Extents& x) {
      std::pair<std::int64_t, int> product{1, 0};  // and the power of the batch
      for (const Extent& axis : x)
        product = {product.first * axis.size, product.second + (axis.kind == Extent::Kind::batch ? 1 : 0)};
      return product.first == 0 ? decltype(product)() : product;
    };
    const auto uses = [](const Extents& x, std::string_view name) {
      int times = 0;
      for (const Extent& axis : x) times += axis.name == name ? 1 : 0;
      return times;
    };
    for (const Extents& x : {from, to}) {
      for (const Extent& axis : x) {
        if (axis.name.empty() || uses(from, axis.name) == uses(to, axis.name)) continue;
        return axis.kind == Extent::Kind::dim ? to : unknown_extents;
      }
    }
    return count(from) == count(to) ? to : unknown_extents;
  }
};

/// No order stands for a swap of the last two axes.
struct Transpose {
  static constexpr Extents of(const Extents& x, Numbers order) {
    Extents result = x;
    if (order.empty()) {
      if (x.rank < 2) return unknown_extents;
      std::swap(result[x.rank - 2], result[x.rank - 1]);
    } else if (order.size() != x.rank || !Reduce<true>::of(x, order).known) {
      return unknown_extents;
    }
    for (std::size_t axis = 0; axis < order.size(); ++axis) result[axis] = x[axis_index(order[axis], x.rank)];
    return result;
  }
};

/// As a `stop`, the end of the axis.
inline constexpr std::int64_t to_end = std::numeric_limits<std::int64_t>::max();

/// The numbers are the axis, the start and the stop, which count from the end if they are negative, and the step.
struct Slice {
  static constexpr Extents of(Extents x, Numbers at) {
    const std::size_t axis = axis_index(at[0], x.rank);
    const std::int64_t step = at.size() > 3 ? at[3] : 1;
    if (axis == x.rank || step < 1) return unknown_extents;
    if (at[1] == 0 && at[2] == to_end && step == 1) return x;
    const std::int64_t length = x[axis].is_number() ? x[axis].size : 0;
    const std::int64_t start = at[1] < 0 ? at[1] + length : at[1];
    const std::int64_t stop = at[2] == to_end ? length : at[2] < 0 ? at[2] + length : at[2];
    if (x[axis].is_number() && (start < 0 || stop > length)) return unknown_extents;
    const bool is_known = x[axis].is_number() || (at[1] < 0) == (at[2] < 0 || at[2] == to_end);
    if (is_known && stop < start) return unknown_extents;
    x[axis] = is_known ? Extent{(stop - start + step - 1) / step} : any_extent;
    return x;
  }
};

/// An axis gets the one size of a shape.
struct Resize {
  static constexpr Extents of(Extents x, Numbers at, const Extents& size) {
    const std::size_t axis = axis_index(at[0], x.rank);
    if (axis == x.rank || (x[axis].is_number() && size[0].is_number() && size[0].size > x[axis].size))
      return unknown_extents;
    x[axis] = size[0];
    return x;
  }
};

/// The numbers are the axis and the points to cut at.
struct Split {
  static constexpr Extents of(const Extents& x, Numbers at) {
    for (std::size_t i = 0; i < at.size(); ++i) {
      const std::array piece{at[0], i == 0 ? 0 : at[i], i + 1 == at.size() ? to_end : at[i + 1]};
      if (piece[1] < 0 || !Slice::of(x, piece).known) return unknown_extents;
    }
    return x;
  }
};

/// For operations that keep the shape, and only need their axis to exist.
struct Along {
  static constexpr Extents of(const Extents& x, Numbers at) {
    return axis_index(at[0], x.rank) < x.rank ? x : unknown_extents;
  }
};

/// The numbers are the axis, and how much it grows at each end.
struct Pad {
  static constexpr Extents of(Extents x, Numbers at) {
    const std::size_t axis = axis_index(at[0], x.rank);
    if (axis == x.rank || at[1] < 0 || at[2] < 0) return unknown_extents;
    x[axis] = plus(x[axis], {at[1] + at[2]});
    return x;
  }
};

/// The numbers are the axis, and the numerator and denominator of the ratio by which it grows.
struct Scale {
  static constexpr Extents of(Extents x, Numbers at) {
    const std::size_t axis = axis_index(at[0], x.rank);
    if (axis == x.rank || (x[axis].is_number() && x[axis].size * at[1] % at[2] != 0)) return unknown_extents;
    x[axis] = x[axis].is_number() ? Extent{x[axis].size * at[1] / at[2]} : any_extent;
    return x;
  }
};

struct Concat {
  static constexpr Extents of(Numbers at, const Extents& first, const std::same_as<Extents> auto&... more) {
    const std::size_t axis = axis_index(at[0], first.rank);
    Extent total;
    Extents result = first;
    for (const Extents& piece : {first, more...}) {
      if (axis == first.rank || axis_index(at[0], piece.rank) != axis) return unknown_extents;
      result[axis] = piece[axis];
      if (result != piece) return unknown_extents;
      total = plus(total, piece[axis]);
    }
    result[axis] = total;
    return result;
  }
};

/// `x` with `inserted` in place of the axes [first, last).
constexpr Extents splice(const Extents& x, std::size_t first, std::size_t last, const Extents& inserted) {
  if (last > x.rank || x.rank - (last - first) + inserted.rank > Extents::max_rank) return unknown_extents;
  Extents result = leading(x, first);
  for (const Extent& extent : inserted) result.push_back(extent);
  for (std::size_t axis = last; axis < x.rank; ++axis) result.push_back(x[axis]);
  return result;
}

struct Tile {
  static constexpr Extents of(Extents x, Numbers copies) {
    while (x.rank < copies.size()) x = splice(x, 0, 0, {one});
    for (std::size_t i = 0, axis = x.rank - copies.size(); i < copies.size(); ++i, ++axis)
      x[axis] = times(x[axis], {copies[i]});
    return x;
  }
};

/// All axes after the first become one.
struct Flatten {
  static constexpr Extents of(const Extents& x) {
    if (x.rank == 2) return x;
    Extent count = one;
    for (std::size_t axis = 1; axis < x.rank; ++axis) count = times(count, x[axis]);
    return x.rank == 0 ? unknown_extents : Extents{x[0], count};
  }
};

/// The axis is one of the result's.
struct Insert {
  static constexpr Extents of(const Extents& x, Numbers at, const Extents& inserted) {
    const std::size_t axis = axis_index(at[0], x.rank + 1);
    return splice(x, axis, axis, inserted);
  }
};

/// The numbers are the axis and a position in it, which counts from the end if it is negative.
struct Select {
  static constexpr Extents of(const Extents& x, Numbers at) {
    const std::size_t axis = axis_index(at[0], x.rank);
    if (axis == x.rank || (x[axis].is_number() && (at[1] < -x[axis].size || at[1] >= x[axis].size)))
      return unknown_extents;
    return splice(x, axis, axis + 1, {});
  }
};

struct Squeeze {
  static constexpr Extents of(const Extents& x, Numbers at) {
    const std::size_t axis = axis_index(at[0], x.rank);
    return axis < x.rank && x[axis] == one ? splice(x, axis, axis + 1, {}) : unknown_extents;
  }
};

/// The axes of the indices take the place of the one that they index.
struct Gather {
  static constexpr Extents of(const Extents& x, Numbers at, const Extents& indices) {
    const std::size_t axis = axis_index(at[0], x.rank);
    return splice(x, axis, axis + 1, indices);
  }
};

/// The indices are shaped like `x` off the axis.
struct GatherAlong {
  static constexpr Extents of(Extents x, Numbers at, const Extents& indices) {
    const std::size_t axis = axis_index(at[0], x.rank);
    if (axis == x.rank || indices.rank != x.rank) return unknown_extents;
    x[axis] = indices[axis];
    return Same::of(x, indices);
  }
};

struct Dot {
  static constexpr Extents of(const Extents& a, const Extents& b) {
    return a.rank == 1 && a == b ? Extents() : unknown_extents;
  }
};

}  // namespace rule
}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
