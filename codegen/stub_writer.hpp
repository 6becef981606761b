// What the generator leaves behind, as text.
#pragma once

#include <fusegrad/runtime/detail/module.hpp>
#include <map>
#include <string>
#include <string_view>

namespace fusegrad::codegen {

/// A header that embeds the module, and has a class named as `name` is in CamelCase.
std::string stub_header(const detail::Module& module, std::string_view name);

/// For people to read: each variant's kernels, under a name such as "train.gpu_group256_local32k_units32.cl".
std::map<std::string, std::string> kernel_files(const detail::Module& module);

}  // namespace fusegrad::codegen
