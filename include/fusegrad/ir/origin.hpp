// Where in a model a node comes from. Only the names of kernels depend on it.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

struct Origin {
  /// A composite operation, such as "batch_norm", or null. It must be a string literal, and no part of a name of
  /// OpenCL's.
  const char* operation = nullptr;
  bool is_backward = false;  ///< Whether reverse mode made the node.
};

/// While it lives, the nodes that this thread makes have its origin.
class OriginScope : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  explicit OriginScope(Origin origin) : outer_(std::exchange(current(), origin)) {}
  ~OriginScope() { current() = outer_; }

  static Origin& current() {
    static thread_local Origin origin;
    return origin;
  }

 private:
  Origin outer_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
