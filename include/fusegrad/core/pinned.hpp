#pragma once

#include <fusegrad/core/config.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A base for what is used through pointers, and so is neither copied nor moved.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned(Pinned&&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  Pinned& operator=(Pinned&&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
