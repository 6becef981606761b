// Two models of one type that accumulate their gradients, as the released checkpoints hold them.
#pragma once

#include <fusegrad/train/checkpoint.hpp>

#include "toy.hpp"

namespace toy {

struct Accumulating {
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (fg::Parameter<fg::Shape<>>, w));
  };

  fg::Input<"x", Rows> x;
  Net first{{1}};
  Net second{{2}};
  fg::TrainingStep<float> slow =
      fg::minimize(fg::mean(fg::square(first.w - x)), first, fg::SGD{.lr = 0.25}, {.accumulate = 4});
  fg::TrainingStep<float> quick =
      fg::minimize(fg::mean(fg::square(second.w + x)), second, fg::SGD{.lr = 0.125}, {.accumulate = 2});
  fg::Executable step = fg::compile(fg::Device::best(), {.batch = 2}, quick, slow);

  /// 8 steps in all.
  [[nodiscard]] fg::History fit(const std::filesystem::path& path, std::optional<std::int64_t> steps = {}) const {
    return fg::fit(
        step, numbers(1, 16),
        {.batch = 2, .verbosity = silent, .stop = {.steps = steps}, .checkpoint = fg::checkpoint_file(path)});
  }
};

}  // namespace toy
