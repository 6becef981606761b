#include <layer_kernels.hpp>
#include <support/backends.hpp>

#include "stub_model.hpp"

TEST_CASE("convolution, batch norm, dropout and initializers work from a stub as on the host") {
  const LayerKernels stub(support::device());
  const stub_model::Steps host;
  const std::vector<float> x{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3};
  const support::Step train({}, host.train());
  for (int step = 0; step < 3; ++step)
    expect_close({std::get<0>(stub.train({.x = x})).item()}, train({host.x.bind(x)})[0]);

  const std::vector<float> got = std::get<0>(stub.predict({.x = x})).to_vector();
  expect_close({got.begin(), got.end()}, support::Step({}, host.predict())({host.x.bind(x)})[0]);
  CHECK(stub.state<std::int64_t>("1.num_batches_tracked").to_array().item() == 3);
}

TEST_CASE("loops work from a stub, for any count") {
  const LayerKernels stub(support::device());
  const stub_model::Steps host;
  const std::vector<float> x{0.3F, 1, -0.4F, 1, 0.5F, -0.9F, 2, 0.6F};
  for (const std::vector<int>& count : {std::vector{2}, std::vector{7}}) {
    const std::vector<float> got = std::get<0>(stub.simulate({.count = count, .x = x})).to_vector();
    expect_close({got.begin(), got.end()},
                 support::Step({}, host.simulate())({host.count.bind(count), host.x.bind(x)})[0]);
  }
}
