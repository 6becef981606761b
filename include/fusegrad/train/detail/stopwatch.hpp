#pragma once

#include <chrono>
#include <fusegrad/core/config.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
