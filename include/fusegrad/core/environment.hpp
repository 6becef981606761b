#pragma once

#include <cstdlib>
#include <fusegrad/core/config.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Empty if the variable is not set.
inline std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never changes the environment
  return value == nullptr ? "" : value;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
