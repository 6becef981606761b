// Compiles entry points for every kind of device and several batch sizes, since neither is known yet.
#pragma once

#include <fusegrad/kernels.hpp>
#include <fusegrad/runtime/detail/module.hpp>

namespace fusegrad::codegen {

/// With `data_parallel`, each entry point that trains also gets its phases for several ranks.
detail::Module compile_module(const Kernels& kernels, bool data_parallel = false);

}  // namespace fusegrad::codegen
