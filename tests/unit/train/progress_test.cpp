#include <doctest/doctest.h>

#include <fusegrad/train/detail/progress.hpp>
#include <sstream>
#include <vector>

using fusegrad::detail::Progress;

TEST_CASE("away from a terminal, progress is plain lines, and few") {
  std::ostringstream out;
  Progress progress(out, 0, 10, 1000);
  CHECK_FALSE(progress.is_due(1));
  const std::string scores =
      fusegrad::detail::list_scores(std::vector<std::string>{"loss", "accuracy"}, std::vector{0.5, 0.875});
  progress.show({.epoch = 1, .rows = 1000, .scores = scores, .seconds = 2});
  CHECK(out.str() == "epoch  1/10 100%  loss 0.5000  accuracy 87.5%  500 samples/s\n");
}

TEST_CASE("on a terminal the bar fits the window and is redrawn in place, and an unfinished line is ended") {
  const auto shown = [](std::int64_t width) {
    std::ostringstream out;
    Progress(out, width, 1, 1000).show({.epoch = 1, .rows = 250, .scores = "  loss 2.000", .seconds = 1});
    return out.str();
  };
  CHECK(shown(80) == "\r\x1b[K\x1b[?7lepoch 1/1 [=====               ]  25%  loss 2.000  250 samples/s\x1b[?7h\n");
  CHECK(shown(60) == "\r\x1b[K\x1b[?7lepoch 1/1 [==        ]  25%  loss 2.000  250 samples/s\x1b[?7h\n");
  CHECK(shown(20) == "\r\x1b[K\x1b[?7lepoch 1/1  25%  loss 2.000  250 samples/s\x1b[?7h\n");
}
