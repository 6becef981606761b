// The files in released/ were written by releases. They never change, and every later version must open them.
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/weights.hpp>
#include <support/files.hpp>

#include "accumulating.hpp"
#include "regularized.hpp"

using support::Files;
using namespace toy;

TEST_CASE_FIXTURE(Files, "a checkpoint of format 1 opens whole, and its run goes on as it did in 1.0") {
  const std::filesystem::path released = std::filesystem::path(__FILE__).parent_path() / "released";
  const fg::Safetensors saved = fg::read_safetensors(released / "checkpoint_1.safetensors");
  const Regularized run;
  CHECK(fg::load_checkpoint(released / "checkpoint_1.safetensors", run.step).step == 9);
  const auto state = snapshot(run.step);
  for (const auto& entry : saved.tensors) {
    if (!entry.first.starts_with("fusegrad.")) CHECK_MESSAGE(state.at(entry.first) == entry.second.bytes, entry.first);
  }

  copy_file(released / "checkpoint_1.safetensors", folder / "run");
  support::expect_close(run.fit(Regularized::data(), folder / "run").series("loss"),
                        {1.81452184476, 1.35264326656, 1.07869381182, 0.975850684266});

  fg::load_weights(released / "weights_1.safetensors", fg::weights_of(run.net));
  CHECK(snapshot(run.step).at("hidden.weight") == state.at("hidden.weight"));
}

TEST_CASE_FIXTURE(Files, "a run of either format goes on in the middle of a round of accumulation") {
  const Accumulating unbroken;
  const support::Reals losses = unbroken.fit(folder / "unbroken").series("loss");
  for (const char* name : {"accumulating_1.safetensors", "accumulating_2.safetensors"}) {
    copy_file(std::filesystem::path(__FILE__).parent_path() / "released" / name, folder / name);
    const Accumulating run;
    CHECK(fg::load_checkpoint(folder / name, run.step).step == 3);
    support::expect_close(run.fit(folder / name).series("loss"), losses);
    support::expect_close({run.first.w.item(), run.second.w.item()},
                          {unbroken.first.w.item(), unbroken.second.w.item()});
  }
}
