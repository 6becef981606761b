// Sizes and index expressions of the tile IR as expressions of the kernel IR.
#pragma once

#include <bit>
#include <fusegrad/targets/common/vocabulary.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

inline Expr least(const Expr& a, const Expr& b) { return kir::call(idx, "least", {a, b}); }
/// The nearest position in [0, count).
inline Expr within(const Expr& position, const Expr& count) { return kir::call(idx, "within", {position, count}); }

/// As `i64`, a size need not be any tensor's, and so need not fit an index.
inline Expr lower(Size size, Type type = idx) {
  Expr product = size.factor();
  for (const Size factor : size.factors()) {
    const Symbol& symbol = *factor.symbol();
    Expr sum = symbol.terms.empty() ? cast(type, var::size(factor)) : 0;
    for (const Size term : symbol.terms)
      sum = term.factor() < 0 ? sum - lower(0 - term, type) : sum + lower(term, type);
    product = product * (sum / symbol.divisor);
  }
  return product;
}

/// The number of tiles along an axis.
inline Expr tiles_along(Size extent, std::int64_t tile) {
  return extent.divisible_by(tile) ? lower(extent / tile) : (lower(extent) + (tile - 1)) / tile;
}

/// Whether the position lies within its axis: the constant `true` if all tiles are whole.
inline Expr in_bounds(Axis axis, Size extent, std::int64_t tile) {
  return extent.divisible_by(tile) ? true : var::at(axis) < lower(extent);
}

/// A position along an axis, held before its end.
inline Expr held_within(const Expr& position, Size extent, std::int64_t tile, std::int64_t lanes = 1) {
  return extent.divisible_by(tile) ? position : least(position, lower(extent) - lanes);
}

inline Expr lower(const compiler::Index& index, Vector vector = {}, std::int64_t lane = 0);

inline Expr lower(const compiler::Atom& atom, Vector vector, std::int64_t lane) {
  using enum compiler::Atom::Kind;
  const auto operand = [&] { return lower(atom.operand, vector, lane); };
  const auto divisor = static_cast<std::uint64_t>(atom.size.factor());
  // A driver cannot see that the operand is never negative, and would divide in several steps.
  const bool shifts = atom.size.is_fixed() && std::has_single_bit(divisor);
  // The loads of an empty piece of a concatenation are skipped, but not their indices.
  const auto nonzero = [&] {
    return atom.size.is_fixed() ? lower(atom.size) : kir::call(idx, "nonzero", {lower(atom.size)});
  };
  switch (atom.kind) {
    case axis:
      if (vector.axis != atom.axis || lane == 0) return var::at(atom.axis);
      return vector.masked ? least(var::at(atom.axis) + lane, var::last(atom.axis)) : var::at(atom.axis) + lane;
    case one: return 1;
    case quotient: return shifts ? operand() >> std::countr_zero(divisor) : operand() / nonzero();
    case remainder: return shifts ? operand() & (divisor - 1) : operand() % nonzero();
    case mirror: return lower(atom.size) - 1 - operand();
    case clamp: return within(operand() - lower(atom.start), lower(atom.size));
    case data: break;
  }
  const bool varies = lane != 0 && stride_of(atom, vector) != Stride::uniform;
  return kir::variable(idx, numbered("at", atom.start.number()) + (varies ? numbered("_", lane) : ""));
}

/// At one lane of a vector.
inline Expr lower(const compiler::Index& index, Vector vector, std::int64_t lane) {
  Expr sum = 0;
  for (const compiler::Term& term : index.terms) sum = sum + lower(*term.atom, vector, lane) * lower(term.scale);
  return sum + index.offset;
}

/// Declares the range of `axis` that falls to one of its `splits`. The last ones may be empty, and are then [0, 0).
inline void declare_split(Builder& out, Axis axis, const Expr& split, Size extent, std::int64_t splits) {
  const Expr share = out.let(idx, "share", tiles_along(extent, ir::share_unit * splits) * ir::share_unit);
  const Expr exists = split * share < lower(extent);
  const Expr begin = out.bind(var::at(axis, "_begin"), select(exists, split * share, 0));
  out.bind(var::at(axis, "_end"), select(exists, least(begin + share, lower(extent)), 0));
}

/// One worker's part of [begin, end): every `workers`-th vector, starting with number `worker`.
struct VectorLoop {
  Vector vector;
  Expr begin;
  Expr end;
  bool is_whole = true;  ///< Otherwise vectors of `tail` lanes follow the last whole one.
  std::int64_t tail = 1;
  std::int64_t workers = 1;
  Expr worker = 0;
  Unroll unroll = Unroll::as_driver_likes;

  /// For a single worker, along an axis of this extent.
  static VectorLoop serial(Vector vector, Size extent, const Expr& begin, const Expr& end) {
    return {vector, begin, end, extent.divisible_by(vector.width), std::gcd(extent.factor(), vector.width)};
  }

  /// Calls `body` inside a loop over the whole vectors, and again inside one over the tail.
  void emit(Builder& out, const std::function<void(Vector)>& body) const {
    const auto loop = [&](const Expr& from, const Expr& to, std::int64_t width) {
      const auto each = out.loop(var::at(vector.axis), from + worker * width, to, workers * width, unroll);
      body({vector.axis, width});
    };
    const bool has_tail = !is_whole && vector.width > 1;
    loop(begin, end - (has_tail ? vector.width - 1 : 0), vector.width);
    if (has_tail) loop(end & -vector.width, end, tail);
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
