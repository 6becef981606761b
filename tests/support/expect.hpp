// Comparisons and error checks for any test.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <concepts>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/error.hpp>
#include <initializer_list>
#include <limits>
#include <source_location>
#include <string>
#include <string_view>

namespace fg = fusegrad;

namespace support {

using fg::check::Reals;

inline constexpr float inf = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-6;
};
inline constexpr Tolerance exact{0, 0};

/// A NaN or an infinity agrees only with its like.
inline bool agrees(double got, double want, Tolerance tolerance) {
  if (!std::isfinite(want)) return got == want || (std::isnan(got) && std::isnan(want));
  return std::abs(got - want) <= tolerance.absolute + (tolerance.relative * std::abs(want));
}

/// Reports the first element that differs.
inline void expect_close(const Reals& got, const Reals& want, Tolerance tolerance = {},
                         std::source_location where = std::source_location::current()) {
  INFO("expected at ", std::string(where.file_name()), ":", where.line());
  REQUIRE(got.size() == want.size());
  std::size_t i = 0;
  while (i < got.size() && agrees(got[i], want[i], tolerance)) ++i;
  CHECK_MESSAGE(i == got.size(), "element ", i, " is ", got[i], ", off ", want[i], " by ", got[i] - want[i]);
}

/// `action` must throw an Error with this code, whose message has all of these words.
void expect_error(fg::ErrorCode code, std::initializer_list<std::string_view> words,
                  const std::invocable auto& action) {
  try {
    action();
    FAIL_CHECK("nothing was thrown; expected: ", std::string(*words.begin()));
  } catch (const fg::Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.code() == code);
    for (const std::string_view word : words) CHECK_MESSAGE(message.find(word) != message.npos, std::string(word));
  }
}

}  // namespace support
