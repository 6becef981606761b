// Compiles entry points for every kind of device, since the one that will run them is not known yet.
#pragma once

#include <fusegrad/kernels.hpp>
#include <fusegrad/runtime/detail/module.hpp>

namespace fusegrad::codegen {

detail::Module compile_module(const Kernels& kernels);

}  // namespace fusegrad::codegen
