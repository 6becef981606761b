#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

/// While one lives, Ctrl-C and SIGTERM only ask the program to stop, so that it can save its work first. Another one, a
/// second or more later, ends it at once. The handlers from before come back with the end of the last `Interrupt`.
class Interrupt : detail::Pinned {
 public:
  FUSEGRAD_FUNC Interrupt();
  FUSEGRAD_FUNC ~Interrupt();

  [[nodiscard]] FUSEGRAD_FUNC bool requested() const;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/train/interrupt-inl.hpp>
#endif
