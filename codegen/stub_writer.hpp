// What the generator leaves behind, as text.
#pragma once

#include <fusegrad/runtime/detail/module.hpp>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "variants.hpp"

namespace fusegrad::codegen {

/// The identifiers of a stub's class and of its entry points.
struct StubNames {
  struct Entry {
    std::string type;
    std::string member;
  };
  std::string type;
  std::vector<Entry> entries;
  std::vector<std::string> functions{};
};

StubNames names_in_stub(const detail::Module& module, std::string_view name,
                        std::span<const StubFunction> functions = {});
/// Callers must give inputs in an order, and the alphabet's is one that they can know.
std::vector<plan::Port> inputs_in_order(const plan::Plan& plan);
/// A line for each state, with its type and name.
std::string state_comments(const detail::Module& module, std::string_view slashes);

/// A header that embeds the module, and has a class named as `name` is in CamelCase.
std::string stub_header(const detail::Module& module, std::string_view name,
                        std::span<const StubFunction> functions = {});

/// For people to read: each variant's kernels, under a name such as "train.gpu_group256_local32k_units32.cl".
std::map<std::string, std::string> kernel_files(const detail::Module& module);

}  // namespace fusegrad::codegen
