// What a program takes and gives, in the form that the interpreter does.
#pragma once

#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/array.hpp>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::check {

/// Both wait for the elements of device arrays.
FUSEGRAD_FUNC HostTensor to_host(const AnyArray& array);
FUSEGRAD_FUNC HostInputs to_host(std::span<const Binding> bindings);

}  // namespace fusegrad::inline FUSEGRAD_ABI::check

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/to_host-inl.hpp>
#endif
