// A cell's value as a device array. core/cell.hpp reads and writes it from the host.
#pragma once

#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/device.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A copy of the current value, which later steps leave alone. Throws as `read` does.
FUSEGRAD_FUNC AnyArray to_array(Cell& cell, const Device& device);
/// Copies `value` into the cell, for every program that uses it.
FUSEGRAD_FUNC void assign(Cell& cell, const AnyArray& value);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/state-inl.hpp>
#endif
