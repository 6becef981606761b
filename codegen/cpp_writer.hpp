// A model as a C++ header that needs nothing but the standard library.
#pragma once

#include <fusegrad/kernels.hpp>
#include <string>
#include <string_view>

namespace fusegrad::codegen {

/// Its class is `name` in CamelCase. It has the entry points whose options leave `cpp_header` on.
std::string cpp_header(const Kernels& kernels, std::string_view name);

}  // namespace fusegrad::codegen
