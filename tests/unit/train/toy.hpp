// One small problem for the tests of `fit`, so that they share their kernels.
#pragma once

#include <fusegrad/fusegrad.hpp>
#include <ranges>
#include <support/expect.hpp>

namespace toy {

using Code = fg::ErrorCode;
using Rows = fg::Shape<fg::dyn>;
inline constexpr fg::Verbosity silent = fg::Verbosity::silent;

inline fg::Dataset column_of(const std::vector<float>& values, const fg::DatasetOptions& options = {}) {
  return fg::Dataset(fg::Device::best(), options).add("x", fg::HostArray::of(values, {std::ssize(values)}));
}

inline fg::Dataset numbers(int first, int count, const fg::DatasetOptions& options = {}) {
  const auto values = std::views::iota(first, first + count);
  return column_of({values.begin(), values.end()}, options);
}

/// Moves a point towards the data. Its accuracy is the share of them that lie within 1.
struct Centring {
  fg::Input<"x", Rows> x;
  fg::Parameter<fg::Shape<>> centre{0};
  fg::TrainingStep<float> training = fg::minimize(fg::mean(fg::square(x - centre)), centre, fg::SGD{});
  fg::Executable step = fg::compile(fg::Device::best(), {.batch = 2}, training);
  fg::Executable score = fg::compile(fg::Device::best(), {.batch = 2}, training.loss(), x - centre,
                                     fg::mean(fg::cast<float>(fg::abs(x - centre) < 1)));
};

/// The one object, as good as new but for its learning rate.
inline const Centring& centring(double lr) {
  static const auto* const shared = new Centring;
  shared->centre.set({0});
  shared->training.set_learning_rate(lr);
  return *shared;
}

}  // namespace toy
