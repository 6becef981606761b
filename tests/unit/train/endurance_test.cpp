// Runs that are killed, that fill the disk, that share a device, and that go on for long.
#define CL_TARGET_OPENCL_VERSION 120
#include <malloc.h>

#include <boost/compute/user_event.hpp>
#include <future>
#include <support/files.hpp>
#include <support/process.hpp>

#include "regularized.hpp"

using support::Files;
using namespace toy;

namespace {

fg::FitOptions endless(std::optional<fg::Checkpointer> checkpoint = {}) {
  return {.epochs = 1'000'000, .batch = 4, .verbosity = silent, .checkpoint = std::move(checkpoint)};
}

/// The bytes that the host has allocated and not freed.
std::int64_t heap_bytes() {
  fg::Device::best().finish();
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// The pool for copies to the device stays as large as it has ever had to be, which would depend on the machine's load.
/// This fills it to its limit, by holding the device back until the host has to wait.
void fill_the_pool(const fg::Device& device, const std::function<void()>& take_step) {
  take_step();  // builds the kernels
  boost::compute::user_event gate{boost::compute::context(device.native_context())};
  device.run_after(gate);
  auto steps = std::async(std::launch::async, [&] {
    for (int i = 0; i < 1100; ++i) take_step();
  });
  CHECK(steps.wait_for(std::chrono::seconds(1)) == std::future_status::timeout);
  gate.set_status(CL_COMPLETE);
  steps.get();
}

}  // namespace

TEST_CASE("a process that trains until it is killed" * doctest::skip()) {
  const std::string path = support::variable("FUSEGRAD_TEST_FILE");
  fg::fit(Regularized().step, Regularized::data(), endless(fg::checkpoint_file(path, {.every_seconds = 0})));
}

TEST_CASE_FIXTURE(Files, "a run that is killed again and again is the unbroken one at every checkpoint") {
  const Regularized witness;
  fg::save_checkpoint(path, witness.step);
  std::map<std::int64_t, decltype(snapshot(witness.step))> saved;
  const auto step_saved = [&] { return fg::load_checkpoint(path, witness.step).step; };
  std::mt19937 random(std::random_device{}());
  for (int kills = std::stoi(support::variable("FUSEGRAD_KILLS", "5")); kills > 0; --kills) {
    // Most are killed while they train and save, and some while they start.
    const bool early = kills % 5 == 2;
    const std::int64_t before = step_saved();
    support::Child run("a process that trains until it is killed", {"FUSEGRAD_TEST_FILE=" + path.string()});
    while (!early && step_saved() == before && !run.has_ended()) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % (early ? 500'000 : 30'000)));
    REQUIRE_FALSE(run.has_ended());
    run.kill();
    if (const std::int64_t step = step_saved(); step > 0) saved[step] = snapshot(witness.step);
  }

  const Regularized unbroken;
  fg::FitOptions options = endless();
  options.stop.steps = saved.rbegin()->first;
  options.on_step = [&](std::int64_t step) {
    if (const auto found = saved.extract(step)) CHECK_MESSAGE(found.mapped() == snapshot(unbroken.step), "step ", step);
  };
  fg::fit(unbroken.step, Regularized::data(), options);
  CHECK(saved.empty());
}

TEST_CASE_FIXTURE(Files, "a full disk ends a run with the cause, and leaves the last checkpoint whole") {
  const Regularized run;
  const fg::Dataset data = Regularized::data();
  fg::FitOptions options = endless(fg::checkpoint_file(path, {.every_seconds = 0}));
  expect_bad_file("too large", [&] {
    std::optional<support::LittleRoom> full;
    options.on_step = [&](std::int64_t step) {
      if (step == 8) full.emplace();
    };
    fg::fit(run.step, data, options);
  });
  CHECK(fg::load_checkpoint(path, run.step).step == 7);
  CHECK(file_count() == 1);
}

TEST_CASE("threads build and train their own models on one device, as each would alone") {
  const auto train = [](std::uint64_t seed) {
    const Regularized run;
    fg::fit(run.step, Regularized::data(), {.epochs = 30, .batch = 4, .seed = seed, .verbosity = silent});
    return snapshot(run.step);
  };
  auto first = std::async(std::launch::async, train, 1);
  auto second = std::async(std::launch::async, train, 2);
  const std::array together{first.get(), second.get()};
  CHECK(together[0] != together[1]);
  CHECK(together == std::array{train(1), train(2)});
}

TEST_CASE("memory does not grow with the steps") {
  const std::int64_t steps = std::stoll(support::variable("FUSEGRAD_STEPS", "12000"));
  const Regularized run;
  const fg::Device device = run.step.device();
  std::vector<std::int64_t> on_host;
  std::vector<std::int64_t> on_device;
  on_host.reserve(2);
  on_device.reserve(2);
  const auto look = [&](std::int64_t step) {
    if (step != steps / 4 && step != steps) return;
    on_host.push_back(heap_bytes());
    on_device.push_back(device.usage().bytes);
  };
  SUBCASE("of a loop that never waits") {
    const auto take_step = [&] {
      run.step.run(std::array{run.x.bind({4, 1, 2, 0, 5, 3, -1, 7}), run.label.bind({2, 0, 1, 2})});
    };
    fill_the_pool(device, take_step);
    for (std::int64_t step = 1; step <= steps; ++step) {
      take_step();
      look(step);
    }
  }
  SUBCASE("of fit") {
    fg::FitOptions options = endless();
    options.stop.steps = steps;
    options.on_step = look;
    const std::vector<std::int64_t> rows(4000);
    fg::fit(run.step, Regularized::data().subset(rows), options);
  }
  REQUIRE(on_host.size() == 2);
  MESSAGE("the host went from ", on_host[0], " bytes to ", on_host[1], ", and the device holds ", on_device[1]);
  CHECK(on_host[1] - on_host[0] < 256 << 10);
  CHECK(on_device[1] == on_device[0]);
}
