// What the run-time sizes of a call must satisfy. With fixed sizes, these rules are checked while a graph is built.
#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/core/size.hpp>
#include <span>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {

struct Requirement {
  std::string what;  ///< Opens the message.
  Size low;          ///< It must be at most `high`.
  Size high;
  Size unless_empty = 1;
  ErrorCode code = ErrorCode::shape_mismatch;

  [[nodiscard]] bool holds(const SizeValues& values) const {
    return low.at(values) <= high.at(values) || unless_empty.at(values) == 0;
  }

  friend bool operator==(const Requirement&, const Requirement&) = default;
};

/// Throws for the first that does not hold.
inline void require(std::span<const Requirement> requirements, const SizeValues& values) {
  for (const Requirement& rule : requirements) {
    if (rule.holds(values)) continue;
    const std::string need = rule.low.is_fixed() ? to_string(rule.high) + " to be at least " + to_string(rule.low)
                                                 : to_string(rule.low) + " to be at most " + to_string(rule.high);
    throw Error(rule.code, rule.what + " needs " + need + ", and the call has " + to_string(values));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
