// How far some tensors lie from their references, and whether that is too far.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/config.hpp>
#include <optional>
#include <span>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

/// An element passes within `absolute + relative * |host|`. Integers must be equal.
struct Tolerance {
  /// Left out, it follows from the least precise arithmetic that went into each result.
  std::optional<double> relative{};
  /// Left out, it is `relative` times the result's typical magnitude, plus 1e-6 (1e-12 for `double`).
  std::optional<double> absolute{};
  /// Whether a NaN on both sides is expected.
  bool allow_nan = false;
};

/// In its names `device` is the side under test, and `host` the reference.
struct Divergence {
  // Both are infinite for a wrong shape, and for a NaN or an infinity that the other side does not have.
  double max_abs = 0;
  double max_rel = 0;  ///< The largest |device - host| / (|host| + 1e-6).

  // Where `max_rel` is.
  std::size_t worst_output = 0;
  std::string worst_name{};
  std::int64_t worst_index = 0;  ///< In row-major order.
  double device_value = 0;
  double host_value = 0;

  std::int64_t compared = 0;    ///< Elements.
  std::int64_t mismatches = 0;  ///< Those that are past the tolerance.
  std::int64_t nans = 0;        ///< Those that are NaN on both sides.
  bool suspect = false;
  std::string reason{};  ///< If suspect: a wrong shape, the element that is furthest past the tolerance, or a NaN.
};

FUSEGRAD_FUNC std::string to_string(const Divergence& divergence);

namespace check {

/// The default of `Tolerance::relative` for arithmetic in a real type.
FUSEGRAD_FUNC double tolerance_for(ElementType element);
/// The median of the finite magnitudes other than 0: the size of the terms that cancel in an element near zero.
FUSEGRAD_FUNC double typical_magnitude(Reals values);

struct Comparison {
  std::string name;
  HostTensor device;
  HostTensor host;
  /// The default of `Tolerance::relative`, if coarser arithmetic than that of the element type went into the result.
  double rounding = 0;
  /// If given, how far each element of `host` is itself in doubt. It adds to the tolerance.
  Reals doubt{};
};

/// Throws if there is no element to compare.
FUSEGRAD_FUNC Divergence compare(std::span<const Comparison> results, const Tolerance& tolerance = {});

}  // namespace check
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/compare-inl.hpp>
#endif
