// Tensors on the host, in the widest type of their kind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/size.hpp>
#include <span>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::check {

using Reals = std::vector<double>;
using Integers = std::vector<std::int64_t>;
/// In row-major order. Booleans are the integers 0 and 1.
using Elements = std::variant<Reals, Integers>;

struct HostTensor {
  TensorType type;  ///< All its sizes are fixed.
  Elements elements;
};

/// Rounds integers beyond 2^53.
FUSEGRAD_FUNC Reals to_reals(const Elements& elements);
/// What a cast to `element` makes of each one.
FUSEGRAD_FUNC Elements convert(const Elements& elements, ElementType element);

/// From and to the bytes that a device holds.
FUSEGRAD_FUNC Elements decode(std::span<const std::byte> bytes, ElementType element);
FUSEGRAD_FUNC std::vector<std::byte> encode(const Elements& elements, ElementType element);

}  // namespace fusegrad::inline FUSEGRAD_ABI::check

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/host_tensor-inl.hpp>
#endif
