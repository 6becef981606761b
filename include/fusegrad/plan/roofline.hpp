// A plan that measures what a device can do at best.
#pragma once

#include <cstdint>
#include <fusegrad/plan/plan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// It has four launches: one that does nothing, two that each move `bytes`, and one that does `multiply_adds`.
struct RooflineProbe {
  Plan plan;
  std::int64_t bytes = 0;
  std::int64_t multiply_adds = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
