#include <doctest/doctest.h>

#include <fusegrad/train/detail/progress.hpp>
#include <sstream>

using fusegrad::detail::Progress;

TEST_CASE("away from a terminal, progress is a plain line for each epoch") {
  std::ostringstream out;
  Progress progress(out, false, 10, 1000);
  progress.show({.epoch = 1, .rows = 500, .loss = 0.75, .seconds = 1});
  progress.show({.epoch = 1, .rows = 1000, .loss = 0.5, .seconds = 2});
  CHECK(out.str() == "epoch  1/10 100%  loss 0.5000  500 samples/s\n");
}

TEST_CASE("on a terminal the bar is redrawn in place, and an unfinished line is ended") {
  std::ostringstream out;
  Progress(out, true, 1, 1000).show({.epoch = 1, .rows = 250, .loss = 2, .seconds = 1});
  CHECK(out.str() == "\r\x1b[K\x1b[?7lepoch 1/1 [=====               ]  25%  loss 2.000  250 samples/s\x1b[?7h\n");
}
