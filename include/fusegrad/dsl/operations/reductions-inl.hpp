#pragma once

#include <cmath>
#include <fusegrad/dsl/operations/reductions.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// The root of `x`, with a gradient of 0 at 0 instead of an infinite one.
inline Value blunt_root(const Value& x, double degree) {
  const Value at_zero = equal(x, 0);
  const Value safe = where(at_zero, 1, x);
  return where(at_zero, 0, degree == 2 ? sqrt(safe) : pow(safe, 1 / degree));
}

inline Value variance_along(const Lines& lines, const Value& x, const VarianceOptions& options) {
  require_option(std::isfinite(options.correction), "var: correction", options.correction, "finite");
  // Measured from one of the entries, a large mean is gone before anything is rounded.
  const Value shifted = x - lines.peak(x);
  const Value centred = shifted - lines.mean(shifted);
  return lines.sum(centred * centred) / maximum(ir::size_of(lines.length(), x->element()) - options.correction, 0);
}

inline Value norm_along(const Lines& lines, const Value& x, double p) {
  if (p == 1 || lines.length() == 0) return lines.sum(abs(x));
  if (p == infinity) return lines.reduce(ir::Reduction::max, abs(x));
  const Value peak = lines.peak(abs(x));
  const Value scale = where(both(0 < peak, peak < infinity), peak, 1);
  const Value scaled = x / scale;
  // An even power is smooth at 0, where the kink of `abs` would spoil its higher derivatives.
  const Value powers = p == 2 ? scaled * scaled : pow(std::fmod(p, 2) == 0 ? scaled : abs(scaled), p);
  return scale * blunt_root(lines.sum(powers), p);
}

FUSEGRAD_FUNC Value reduce(ir::Reduction kind, const Value& x, Numbers axes, bool keep) {
  const Lines lines(ir::name_of(kind), x, axes);
  return lines.finish(lines.reduce(kind, x), keep);
}

FUSEGRAD_FUNC Value mean(const Value& x, Numbers axes, bool keep) {
  const Lines lines("mean", x, axes);
  const Value total = lines.finish(lines.sum(widened(x)), keep);
  return converted(total / ir::size_of(lines.length(), total->element()), x->element());
}

FUSEGRAD_FUNC Value variance(const Value& x, Numbers axes, bool keep, const VarianceOptions& options) {
  const Lines lines("var", x, axes);
  return converted(lines.finish(variance_along(lines, widened(x), options), keep), x->element());
}

FUSEGRAD_FUNC Value deviation(const Value& x, Numbers axes, bool keep, const VarianceOptions& options) {
  const Lines lines("std_dev", x, axes);
  return converted(lines.finish(blunt_root(variance_along(lines, widened(x), options), 2), keep), x->element());
}

FUSEGRAD_FUNC Value norm(const Value& x, Numbers axes, bool keep, const NormOptions& options) {
  require_option(options.p >= 1, "norm: p", options.p, "at least 1");
  const Lines lines("norm", x, axes);
  return converted(lines.finish(norm_along(lines, widened(x), options.p), keep), x->element());
}

FUSEGRAD_FUNC Value logsumexp(const Value& x, Numbers axes, bool keep) {
  const Lines lines("logsumexp", x, axes);
  const Value wide = widened(x);
  const Value peak = lines.peak(wide);
  const Value shift = where(abs(peak) < infinity, peak, 0);  // an infinity less itself would be NaN
  return converted(lines.finish(log(lines.sum(exp(wide - shift))) + shift, keep), x->element());
}

FUSEGRAD_FUNC Value position_of(ir::Reduction extreme, const Value& x, Numbers axes, bool keep) {
  constexpr std::int32_t never = std::numeric_limits<std::int32_t>::max();
  const std::string name = fmt::format("arg{}", ir::name_of(extreme));
  const Lines lines(name, x, axes);
  if (lines.length().factor() > never) {
    throw Error(ErrorCode::unsupported,
                fmt::format("{}: the positions in {} exceed 32 bits", name, to_string(lines.shape())));
  }
  const Value position = lines.positions();
  const Value found = where(equal(x, lines.reduce(extreme, x)), position, never);
  const Value or_nan = is_real(x->element()) ? where(equal(x, x), found, position) : found;
  return lines.finish(lines.reduce(ir::Reduction::min, or_nan), keep);
}

FUSEGRAD_FUNC Value any_is(bool truth, const Value& x, Numbers axes, bool keep) {
  const Lines lines(truth ? "any" : "all", x, axes);
  // Unlike a maximum, a sum has a value for no elements.
  const Value found = ir::cast(equal(ir::cast(x, ElementType::boolean), truth ? 1 : 0), ElementType::float32);
  return 0 < lines.finish(lines.sum(found), keep);
}

FUSEGRAD_FUNC Value normalize(const Value& x, std::int64_t axis, const NormalizeOptions& options) {
  require_option(options.p >= 1, "normalize: p", options.p, "at least 1");
  require_option(options.eps >= 0 && options.eps < infinity, "normalize: eps", options.eps, "finite and at least 0");
  const Value wide = widened(x);
  const Value length = norm_along(Lines("normalize", x, axis), wide, options.p);
  return converted(wide / where(length < options.eps, options.eps, length), x->element());
}

FUSEGRAD_FUNC Value matmul(const Value& a, const Value& b) {
  const bool row = a->rank() == 1;
  const bool column = b->rank() == 1;
  const Value product = ir::matmul(row ? with_axis(a, 0) : a, column ? with_axis(b, 1) : b);
  std::vector<std::size_t> added;
  if (row) added.push_back(product->rank() - 2);
  if (column) added.push_back(product->rank() - 1);
  return added.empty() ? product : without_axes(product, added);
}

FUSEGRAD_FUNC Value dot(const Value& a, const Value& b) {
  require_shape("dot: each operand", a, {a->count()});
  require_same_shape("dot", a, b);
  return untyped::matmul(a, b);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
