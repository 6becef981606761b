// A driver's threads do not survive `fork`, so a child that called the driver would wait for them for ever.
#pragma once

#include <atomic>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Set in the child of a process that had loaded the drivers.
inline std::atomic<bool> forked = false;

inline void require_not_forked() {
  if (!forked.load(std::memory_order_relaxed)) return;
  throw Error(ErrorCode::unsupported,
              "OpenCL cannot be used after fork, because the driver's threads stay in the parent process. Fork before "
              "the first fg::Device is made, or start the child with exec");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
