#include <fusegrad/check/compare.hpp>
#include <support/expect.hpp>

namespace {

using fg::check::Comparison;
using fg::check::HostTensor;
using fg::check::Reals;
using support::inf;
using support::not_a_number;

HostTensor flat(Reals values, fg::ElementType element = fg::ElementType::float32) {
  return {{{std::ssize(values)}, element}, std::move(values)};
}

fg::Divergence compare(HostTensor device, HostTensor host, const fg::Tolerance& tolerance = {}) {
  return fg::check::compare(std::vector<Comparison>{{"y", std::move(device), std::move(host)}}, tolerance);
}

}  // namespace

TEST_CASE("a NaN, an infinity or a shape that only one side has diverges") {
  const HostTensor holed = flat({1, not_a_number, 3});
  for (const fg::Divergence& found : {compare(holed, flat({1, 2, 3})), compare(flat({1, 2, 3}), holed)}) {
    CHECK(found.suspect);
    CHECK(found.worst_index == 1);
    CHECK(found.max_abs == inf);
    CHECK(found.max_rel == inf);
    CHECK(to_string(found).find("y at index 1") != std::string::npos);
  }
  CHECK(compare(flat({inf}), flat({-inf})).suspect);
  CHECK(compare(flat({1}), flat({inf})).suspect);
  CHECK(compare(flat({1}), flat({inf}), {.absolute = inf}).suspect);
  CHECK_FALSE(compare(flat({inf}), flat({inf})).suspect);
  CHECK_FALSE(compare(flat({inf}), flat({1e300})).suspect);  // that is how a float holds it

  const fg::Divergence transposed = compare({{{2, 3}}, Reals(6, 1)}, {{{3, 2}}, Reals(6, 1)});
  CHECK(transposed.suspect);
  CHECK(transposed.reason == "y is float32[2, 3] and should be float32[3, 2]");
}

TEST_CASE("a NaN on both sides is counted and shown, and suspect unless it was expected") {
  const HostTensor nan = flat({not_a_number});
  CHECK(compare(nan, nan).suspect);
  const fg::Divergence expected = compare(nan, nan, {.allow_nan = true});
  CHECK_FALSE(expected.suspect);
  CHECK(expected.nans == 1);
  CHECK(to_string(expected).find("1 are NaN on both sides") != std::string::npos);
}

TEST_CASE("the worst element is the one with max_rel, and the reason the one furthest past the tolerance") {
  const fg::Divergence found = fg::check::compare(
      std::vector<Comparison>{{"a", flat({100, 202}), flat({100, 200})}, {"b", flat({1, 1, 1e-7}), flat({1, 1, 0})}});
  CHECK(found.max_abs == 2);
  CHECK(found.max_rel == doctest::Approx(0.1));
  CHECK(found.worst_output == 1);
  CHECK(found.worst_index == 2);
  CHECK(found.device_value == 1e-7);
  CHECK(found.host_value == 0);
  CHECK(found.mismatches == 1);
  CHECK(found.reason.starts_with("a at index 1 is 202 and should be 200"));
}

TEST_CASE("tolerances follow the precision and the scale of a result, unless they are given") {
  using enum fg::ElementType;
  CHECK_FALSE(compare(flat({1e-7}), flat({0})).suspect);
  CHECK(compare(flat({1e-7}), flat({0}), {.absolute = 0}).suspect);
  CHECK(compare(flat({1 + 1e-7}, float64), flat({1}, float64)).suspect);
  CHECK(compare(flat({1.005}), flat({1})).suspect);
  CHECK_FALSE(compare(flat({1.005}), flat({1}), {.relative = 1e-2}).suspect);
  CHECK_FALSE(compare(flat({1.005}, bfloat16), flat({1}, bfloat16)).suspect);
  CHECK_FALSE(compare(flat({1e4, -1e4, 0.01}), flat({1e4, -1e4, 0})).suspect);
  CHECK(compare(flat({-1e30, 1, 2, 3.1}), flat({-1e30, 1, 2, 3})).suspect);  // one huge element hides no other

  constexpr std::int64_t large = std::int64_t{1} << 60;
  CHECK(compare({{{1}, int64}, fg::check::Integers{large + 1}}, {{{1}, int64}, fg::check::Integers{large}}).max_abs ==
        1);
}

TEST_CASE("nothing to compare and a senseless tolerance are errors") {
  using support::expect_error;
  expect_error(fg::ErrorCode::invalid_option, {"nothing to compare"}, [] { fg::check::compare({}); });
  expect_error(fg::ErrorCode::invalid_option, {"nothing to compare"}, [] { compare(flat({}), flat({})); });
  expect_error(fg::ErrorCode::invalid_option, {"relative", "-1"},
               [] { compare(flat({1}), flat({1}), {.relative = -1}); });
}
