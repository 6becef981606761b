// What a kernel has found wrong with a step.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/plan/plan.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline constexpr const char* nan_hint = ". fg::find_nan(program, bindings...) names the operation where it begins";

struct Failure {
  std::int64_t call = 0;  ///< Of the program, from 1 on.
  plan::Check::Kind kind = plan::Check::Kind::range;
  std::string cause;

  [[nodiscard]] Error error() const {
    if (kind == plan::Check::Kind::range) return {ErrorCode::out_of_range, cause};
    if (kind == plan::Check::Kind::stall) return {ErrorCode::opencl, cause};
    return {ErrorCode::not_finite, cause + " at step " + std::to_string(call) + nan_hint};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
