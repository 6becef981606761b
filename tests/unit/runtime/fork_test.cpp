#include <cstdio>
#include <optional>
#include <support/expect.hpp>
#include <support/process.hpp>

#include "plans.hpp"

namespace {

/// Runs `action` in a child, which then exits in the usual way. A child that hangs is ended by the alarm.
bool passes_after_fork(const std::invocable auto& action) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::exit(action() ? 0 : 1);  // NOLINT(concurrency-mt-unsafe): a child has one thread
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool is_refused_for_fork(const std::invocable auto& use) try {
  use();
  return false;
} catch (const fg::Error& error) {
  return error.code() == fg::ErrorCode::unsupported && error.message().find("fork") != std::string_view::npos;
}

}  // namespace

TEST_CASE("after fork the child is refused the device, and can exit") {
  const fg::Device device = fg::Device::best();
  plans::Cells cells{plans::scalar_cell("a", 2), plans::scalar_cell("b", 3)};
  std::optional<fg::Executable> step(std::in_place, device, plans::descent(), cells);
  std::vector<fg::AnyArray> results = step->run({});
  const fg::Download download = results.at(0).download();
  const fg::Event event = device.mark();
  _cl_command_queue* const queue = device.native_queue();

  CHECK(passes_after_fork([&] {
    const auto all_refused = [](const auto&... uses) { return (is_refused_for_fork(uses) && ...); };
    const bool refused = all_refused(
        [&] { step->run({}); }, [&] { device.finish(); }, [&] { event.wait(); }, [&] { return download.bytes(); },
        [&] { return results[0].download(); }, [&] { return fg::Array<float>(device, {1}); },
        [&] { return plans::value_of(*cells[0]); }, [&] { fg::detail::write(*cells[0], {}); },
        [] { fg::Device::best(); }, [] { fg::Device::all(); }, [&] { fg::Device::adopt(queue); });
    step.reset();
    results.clear();
    cells.clear();
    return refused;
  }));
  CHECK(std::get<0>(step->run_as<float>({})).item() == doctest::Approx(14.1376));
}

TEST_CASE("a process that forks before it opens a device" * doctest::skip()) {
  CHECK(passes_after_fork([] { return fg::Array<float>(fg::Device::best(), {7}).item() == 7; }));
}

TEST_CASE("a child of a process that has opened no device can open one") {
  CHECK(support::Child("a process that forks before it opens a device", {}).passes());
}
