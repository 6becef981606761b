// Compiles entry points for every kind of device and several batch sizes, since neither is known yet.
#pragma once

#include <fusegrad/kernels.hpp>
#include <fusegrad/runtime/detail/module.hpp>

namespace fusegrad::codegen {

/// With `data_parallel`, each entry point that trains also gets its phases for several ranks.
detail::Module compile_module(const Kernels& kernels, bool data_parallel = false);

/// All the state of the entry points, functions and models, by the names that the stub gives it.
std::vector<detail::NamedCell> named_states(const Kernels& kernels);

/// One of a stub's OpenCL C functions.
struct StubFunction {
  std::string name;
  std::string source;
  std::vector<std::string> states{};
};

/// They are generated for the `gpu` target, and run on any device.
std::vector<StubFunction> compile_functions(const Kernels& kernels);

}  // namespace fusegrad::codegen
