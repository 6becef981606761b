#include <memory>
#include <support/expect.hpp>

#include "plans.hpp"

using namespace plans;
using support::expect_error;

namespace {

struct Tally {
  [[nodiscard]] std::tuple<fg::Array<float>, fg::Array<float>> add(int label) const {
    return step->run_as<float, float>(Bindings{{"label", {1, label}}});
  }
  void add_and_drop(int label) const { static_cast<void>(add(label)); }

  static void check_fails(std::string_view value, const std::invocable auto& read) {
    expect_error(fg::ErrorCode::out_of_range, {"tally: label", value, "[0, 3)"}, read);
  }

  fg::Device device = fg::Device::best();
  Cells cells{scalar_cell("total", 0)};
  std::unique_ptr<fg::Executable> step = std::make_unique<fg::Executable>(device, tally(), cells);
};

}  // namespace

TEST_CASE_FIXTURE(Tally, "every result of a failed step throws, and those of earlier steps do not") {
  const auto good = add(2);
  const auto bad = add(-1);
  const auto after = add(2);
  CHECK(std::get<0>(good).item() == 3);
  check_fails(" -1 ", [&] { return std::get<0>(bad).item(); });
  check_fails(" -1 ", [&] { return std::get<0>(bad).item(); });
  check_fails(" -1 ", [&] { return std::get<1>(bad).reshape({1}).download().bytes(); });
  check_fails(" -1 ", [&] { return std::get<0>(after).item(); });  // its update was not made
  CHECK(value_of(*cells[0]) == 3);

  CHECK(std::get<0>(add(1)).item() == 2);
  CHECK(value_of(*cells[0]) == 5);
}

TEST_CASE_FIXTURE(Tally, "the state reports a failure once, even after its program has gone") {
  add_and_drop(2);
  const auto bad = add(3);
  step.reset();
  check_fails(" 3 ", [&] { return value_of(*cells[0]); });
  CHECK(value_of(*cells[0]) == 3);
  check_fails(" 3 ", [&] { return std::get<0>(bad).item(); });
}

TEST_CASE_FIXTURE(Tally, "an old failure that is read late does not hide a new one") {
  const auto first = add(7);
  check_fails(" 7 ", [&] { return value_of(*cells[0]); });
  add_and_drop(8);
  check_fails(" 7 ", [&] { return std::get<0>(first).item(); });
  check_fails(" 8 ", [&] { return value_of(*cells[0]); });
}

TEST_CASE_FIXTURE(Tally, "what is computed from a failed result fails too") {
  const fg::Executable next(device, scaled_sums());
  const Bindings bindings{{"x", Floats(2)}, {"scale", std::get<0>(add(5))}};
  const auto results = next.run_as<float, float>(bindings);
  check_fails(" 5 ", [&] { return std::get<1>(results).item(); });
  check_fails(" 5 ", [&] { return next.run(bindings); });
}

TEST_CASE_FIXTURE(Tally, "the caller's arrays fail until they are written again") {
  const std::vector<fg::AnyArray> results{fg::Array<float>::zeros(device, {}), fg::Array<float>::zeros(device, {})};
  step->run(Bindings{{"label", {4}}}, results);
  check_fails(" 4 ", [&] { return fg::Array<float>(results[1]).item(); });
  step->run(Bindings{{"label", {2}}}, results);
  CHECK(fg::Array<float>(results[0]).item() == 2);
}
