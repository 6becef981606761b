// Index arithmetic. A view is a function from coordinates to coordinates, so a chain of views over a buffer is one
// expression in a task's axes. Every expression is kept in a normal form, in which a reshape and its inverse cancel.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/size.hpp>
#include <fusegrad/ir/key.hpp>
#include <memory>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Every task has these axes, many of them with extent 1. Reductions run along K, and split-K shares that out along
/// `split`. The stages of a loop also have its `step`.
enum class Axis : std::uint8_t { split, batch, m, n, k, step };

constexpr std::string_view name_of(Axis axis) {
  constexpr std::array<std::string_view, 6> names{"split", "b", "m", "n", "k", "step"};
  return names.at(static_cast<std::size_t>(axis));
}

class AxisSet {
 public:
  AxisSet() = default;
  explicit AxisSet(Axis axis) : bits_(1U << static_cast<unsigned>(axis)) {}

  [[nodiscard]] bool contains(Axis axis) const { return (bits_ & AxisSet(axis).bits_) != 0; }
  void insert(AxisSet other) { bits_ |= other.bits_; }
  void erase(Axis axis) { bits_ &= ~AxisSet(axis).bits_; }

 private:
  unsigned bits_ = 0;
};

struct Atom;

struct Term {
  std::shared_ptr<const Atom> atom;
  Size scale;
};

/// `offset` plus scaled atoms. Nothing in it is negative, and terms are sorted by falling scale.
struct Index {
  std::vector<Term> terms{};
  std::int64_t offset = 0;
};

/// A value in [0, extent) that is not a sum.
struct Atom {
  enum class Kind : std::uint8_t {
    axis,
    one,        ///< Carries an offset that is a run-time size.
    quotient,   ///< operand / size
    remainder,  ///< operand % size
    mirror,     ///< size - 1 - operand
    clamp,      ///< operand - start, held within [0, size)
    data,       ///< A number that the task has loaded or computed. `start` is the id of that value.
  };

  Kind kind = Kind::axis;
  Axis axis = Axis::m;
  Index operand{};
  Size size{};
  Size start{};
  Size extent{};
  std::vector<Index> sources{};  ///< The indices that `data` depends on.
};

/// Consecutive positions along one axis, which start at a multiple of the width.
struct Vector {
  Axis axis = Axis::n;
  std::int64_t width = 1;
  /// Whether it may overhang the end of its axis. The lanes there repeat the last position.
  bool masked = false;
};

/// How an index changes across the lanes of a vector.
enum class Stride : std::uint8_t { uniform, contiguous, scattered };

using fusegrad::to_string;
inline std::string to_string(const Index& index);

inline std::string to_string(const Atom& atom) {
  const auto bracketed = [](const std::string& text) {
    return text.find(' ') == std::string::npos ? text : "(" + text + ")";
  };
  const std::string operand = to_string(atom.operand);
  const std::string size = atom.size.is_fixed() ? to_string(atom.size) : "(" + to_string(atom.size) + ")";
  switch (atom.kind) {
    case Atom::Kind::axis: return std::string(name_of(atom.axis));
    case Atom::Kind::one: return "1";
    case Atom::Kind::quotient: return fmt::format("({} / {})", bracketed(operand), size);
    case Atom::Kind::remainder: return fmt::format("({} % {})", bracketed(operand), size);
    case Atom::Kind::mirror: return fmt::format("({} - 1 - {})", size, bracketed(operand));
    case Atom::Kind::data: return fmt::format("at{}", atom.start.number());
    case Atom::Kind::clamp: break;
  }
  return fmt::format("within({} - {}, {})", operand, bracketed(to_string(atom.start)), size);
}

inline std::string to_string(const Index& index) {
  std::vector<std::string> summands;
  summands.reserve(index.terms.size() + 1);
  for (const auto& [atom, scale] : index.terms)
    summands.push_back(to_string(*atom) + (scale == 1 ? ""
                                                      : " * " + (scale.is_fixed() || scale.symbol()->terms.empty()
                                                                     ? to_string(scale)
                                                                     : "(" + to_string(scale) + ")")));
  if (index.offset != 0 || summands.empty()) summands.push_back(std::to_string(index.offset));
  return fmt::format("{}", fmt::join(summands, " + "));
}

inline bool operator==(const Index& a, const Index& b);

/// Extents and sources are facts about an atom's value, and no part of its identity.
inline bool operator==(const Atom& a, const Atom& b) {
  return &a == &b ||
         (a.kind == b.kind && a.axis == b.axis && a.size == b.size && a.start == b.start && a.operand == b.operand);
}
inline bool operator==(const Term& a, const Term& b) { return a.scale == b.scale && *a.atom == *b.atom; }
inline bool operator==(const Index& a, const Index& b) { return a.offset == b.offset && a.terms == b.terms; }

/// The order of a sum's terms: by falling scale, and then by their structure.
inline std::strong_ordering compare(const Term& a, const Term& b) {
  const auto rank = [](const Term& term) {
    const Atom& atom = *term.atom;
    return std::tuple(-term.scale.degree(), -term.scale.factor(), term.scale, atom.kind, atom.axis, atom.size.degree(),
                      atom.size, atom.start, atom.operand.offset);
  };
  const std::vector<Term>& x = a.atom->operand.terms;
  const std::vector<Term>& y = b.atom->operand.terms;
  return rank(a) != rank(b) ? rank(a) <=> rank(b)
                            : std::lexicographical_compare_three_way(x.begin(), x.end(), y.begin(), y.end(), compare);
}

/// Equal indices add equal words.
inline void add_to(ir::Key& key, const Index& index) {
  key.add(index.offset, index.terms.size());
  for (const auto& [atom, scale] : index.terms) {
    key.add(scale, atom->kind, atom->axis);
    if (atom->kind != Atom::Kind::axis) add_to(key.add(atom->size, atom->start), atom->operand);
  }
}

inline AxisSet axes_of(const Index& index) {
  AxisSet axes;
  for (const Term& term : index.terms) {
    axes.insert(term.atom->kind == Atom::Kind::axis ? AxisSet(term.atom->axis) : axes_of(term.atom->operand));
    for (const Index& source : term.atom->sources) axes.insert(axes_of(source));
  }
  return axes;
}

/// A size that the index stays below.
inline Size bound_of(const Index& index) {
  Size bound = index.offset + 1;
  for (const Term& term : std::views::reverse(index.terms)) {
    const Size reach = term.scale * term.atom->extent;
    const bool is_next_digit = !reach.is_fixed() && term.atom->kind != Atom::Kind::one && bound.at_most(term.scale);
    bound = is_next_digit ? reach : bound + (reach - term.scale);
  }
  return bound;
}

inline Index make_index(Atom atom) {
  if (atom.extent == 1) return {};

  return {.terms = {{std::make_shared<const Atom>(std::move(atom)), 1}}};
}

inline Index along(Axis axis, Size extent) { return make_index({.axis = axis, .extent = extent}); }

inline Index constant_index(Size size) {
  if (size.is_fixed()) return {.offset = size.number()};
  return {.terms = {{std::make_shared<const Atom>(Atom{.kind = Atom::Kind::one, .extent = 2}), size}}};
}

inline Index operator+(Index a, const Index& b);
inline Index operator/(const Index& index, Size divisor);
inline Index operator%(const Index& index, Size divisor);

inline Index operator*(Index index, Size scale) {
  if (scale == 0) return {};
  if (scale == 1) return index;
  for (Term& term : index.terms) term.scale = term.scale * scale;
  const Size offset = scale * std::exchange(index.offset, 0);
  return std::move(index) + constant_index(offset);
}

namespace digits {

/// The `high` and `low` of index = high * radix + low, with as much in `high` as divides.
inline std::pair<Index, Index> split(const Index& index, Size radix) {
  Index high{.offset = radix.is_fixed() ? index.offset / radix.factor() : 0};
  Index low{.offset = index.offset - (high.offset * radix.factor())};
  for (const Term& term : index.terms) {
    if (term.scale.divisible_by(radix)) {
      high.terms.push_back({term.atom, term.scale / radix});
    } else {
      low.terms.push_back(term);
    }
  }
  return {high, low};
}

/// A proper factor of `divisor` at which the index splits with no carry, as 16 does in (16 a + b) / 32 for b < 16.
inline std::optional<Size> clean_cut(const Index& index, Size divisor) {
  for (const Term& term : index.terms) {
    const Size cut = term.scale;
    if (cut != 1 && term.atom->kind != Atom::Kind::one && divisor.divisible_by(cut) &&
        bound_of(split(index, cut).second).at_most(cut))
      return cut;
  }
  return std::nullopt;
}

inline const Atom* sole(const Index& index, Atom::Kind kind) {
  const bool alone = index.offset == 0 && index.terms.size() == 1 && index.terms[0].scale == 1;
  return alone && index.terms[0].atom->kind == kind ? index.terms[0].atom.get() : nullptr;
}

/// Joins one pair of neighbouring digits, x % d and x / d or (x / d) % e, if the index holds one.
inline std::optional<Index> join(const Index& index) {
  for (const Term& low : index.terms) {
    if (low.atom->kind != Atom::Kind::remainder) continue;
    const Index& whole = low.atom->operand;
    const Size radix = low.atom->size;
    const Index upper = whole / radix;
    for (const Term& high : index.terms) {
      if (high.scale != low.scale * radix) continue;
      const bool top = upper == Index{.terms = {{high.atom, 1}}};
      if (!top && (high.atom->kind != Atom::Kind::remainder || high.atom->operand != upper)) continue;
      Index rest = index;
      std::erase_if(rest.terms, [&](const Term& term) { return term == low || term == high; });
      return rest + (top ? whole : whole % (radix * high.atom->size)) * low.scale;
    }
  }
  return std::nullopt;
}

}  // namespace digits

inline Index operator+(Index a, const Index& b) {
  a.offset += b.offset;
  for (const Term& term : b.terms) {
    const auto twin = std::ranges::find_if(a.terms, [&](const Term& other) {
      return *other.atom == *term.atom && other.scale.unit() == term.scale.unit();
    });
    if (twin == a.terms.end()) {
      a.terms.push_back(term);
    } else {
      twin->scale = twin->scale + term.scale;
    }
  }
  std::ranges::sort(a.terms, [](const Term& x, const Term& y) { return compare(x, y) < 0; });
  if (std::optional<Index> joined = digits::join(a)) return std::move(*joined);
  return a;
}

inline Index operator/(const Index& index, Size divisor) {
  const auto [high, low] = digits::split(index, divisor);
  const Size bound = bound_of(low);
  if (bound.at_most(divisor)) return high;
  if (const auto cut = digits::clean_cut(low, divisor)) return high + digits::split(low, *cut).first / (divisor / *cut);
  if (const Atom* inner = digits::sole(low, Atom::Kind::quotient))
    return high + inner->operand / (inner->size * divisor);
  if (const Atom* inner = digits::sole(low, Atom::Kind::remainder);
      inner != nullptr && inner->size.divisible_by(divisor)) {
    return high + inner->operand / divisor % (inner->size / divisor);
  }
  const Size extent =
      bound.unit() / common_symbols(bound, divisor) * ((bound.factor() + divisor.factor() - 1) / divisor.factor());
  return high + make_index({.kind = Atom::Kind::quotient, .operand = low, .size = divisor, .extent = extent});
}

inline Index operator%(const Index& index, Size divisor) {
  Index low = digits::split(index, divisor).second;
  if (bound_of(low).at_most(divisor)) return low;
  if (const auto cut = digits::clean_cut(low, divisor)) {
    const auto [upper, lower] = digits::split(low, *cut);
    return upper % (divisor / *cut) * *cut + lower;
  }
  if (const Atom* inner = digits::sole(low, Atom::Kind::remainder);
      inner != nullptr && inner->size.divisible_by(divisor)) {
    return inner->operand % divisor;
  }
  return make_index({.kind = Atom::Kind::remainder, .operand = low, .size = divisor, .extent = divisor});
}

inline Index mirrored(const Index& index, Size size) {
  if (index.terms.empty() && size.is_fixed()) return {.offset = size.factor() - 1 - index.offset};
  return make_index({.kind = Atom::Kind::mirror, .operand = index, .size = size, .extent = size});
}

/// The position in a window of `size` from `start`, or the nearest one inside it.
inline Index clamped(const Index& index, Size start, Size size) {
  if (start.at_most(index.offset) && bound_of(index).never_exceeds(start + size))
    return {index.terms, index.offset - start.number()};
  return make_index({.kind = Atom::Kind::clamp, .operand = index, .size = size, .start = start, .extent = size});
}

using Coordinates = std::vector<Index>;

inline Index flatten(const Coordinates& coordinates, std::span<const Size> shape) {
  Index flat;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = std::move(flat) * shape[axis] + coordinates[axis];
  return flat;
}

/// `flat` must lie within the shape.
inline Coordinates unflatten(const Index& flat, std::span<const Size> shape) {
  Coordinates coordinates(shape.size());
  bool outermost = true;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const Index digit = flat / element_count(shape.subspan(axis + 1));
    coordinates[axis] = std::exchange(outermost, false) ? digit : digit % shape[axis];
  }
  return coordinates;
}

/// Whether the index of a vector's first lane is always a multiple of the vector's width.
inline bool is_aligned(const Index& index, Vector vector) {
  return index.offset % vector.width == 0 && std::ranges::all_of(index.terms, [&](const Term& term) {
           const Atom& atom = *term.atom;
           if (term.scale.divisible_by(vector.width)) return true;
           if (atom.kind == Atom::Kind::axis) return atom.axis == vector.axis;
           return atom.kind == Atom::Kind::remainder && atom.size.divisible_by(vector.width) &&
                  is_aligned(atom.operand, vector);
         });
}

inline Stride stride_of(const Index& index, Vector vector);

inline Stride stride_of(const Atom& atom, Vector vector) {
  if (atom.kind == Atom::Kind::axis) {
    return atom.axis != vector.axis ? Stride::uniform : vector.masked ? Stride::scattered : Stride::contiguous;
  }
  for (const Index& source : atom.sources) {
    if (stride_of(source, vector) != Stride::uniform) return Stride::scattered;
  }
  const Stride inner = stride_of(atom.operand, vector);
  if (inner != Stride::contiguous) return inner;
  if (!atom.size.divisible_by(vector.width) || !is_aligned(atom.operand, vector)) return Stride::scattered;
  if (atom.kind == Atom::Kind::quotient) return Stride::uniform;
  return atom.kind == Atom::Kind::remainder ? Stride::contiguous : Stride::scattered;
}

inline Stride stride_of(const Index& index, Vector vector) {
  Stride result = Stride::uniform;
  for (const Term& term : index.terms) {
    const Stride stride = stride_of(*term.atom, vector);
    if (stride == Stride::uniform) continue;
    if (stride == Stride::scattered || term.scale != 1 || result != Stride::uniform) return Stride::scattered;
    result = Stride::contiguous;
  }
  return result;
}

/// Whether a load can use such vectors along an axis of this extent.
inline bool is_vectorizable(const Index& index, Vector vector, Size extent) {
  return extent.divisible_by(vector.width) && stride_of(index, vector) == Stride::contiguous &&
         is_aligned(index, vector);
}

using fusegrad::name_of;

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
