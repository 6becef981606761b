// Several models in one step, and a replay buffer to feed it.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <support/backends.hpp>

using fg::dyn;

namespace {

/// All that has been copied between the host and a device.
std::size_t copied_bytes = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage): the linker's
// names
extern "C" {

decltype(clEnqueueReadBuffer) __real_clEnqueueReadBuffer;
decltype(clEnqueueWriteBuffer) __real_clEnqueueWriteBuffer;
decltype(clCreateBuffer) __real_clCreateBuffer;

cl_int __wrap_clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t bytes,
                                  void* to, cl_uint count, const cl_event* after, cl_event* done) {
  copied_bytes += bytes;
  return __real_clEnqueueReadBuffer(queue, buffer, blocks, offset, bytes, to, count, after, done);
}

cl_int __wrap_clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t bytes,
                                   const void* from, cl_uint count, const cl_event* after, cl_event* done) {
  copied_bytes += bytes;
  return __real_clEnqueueWriteBuffer(queue, buffer, blocks, offset, bytes, from, count, after, done);
}

cl_mem __wrap_clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* from, cl_int* status) {
  copied_bytes += from == nullptr ? 0 : bytes;
  return __real_clCreateBuffer(context, flags, bytes, from, status);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

TEST_CASE("a replay buffer holds the latest rows, and draws whole ones evenly from those alone") {
  const fg::ReplayBuffer<5, fg::Tensor<Shape<>, int>, fg::Tensor<Shape<2>>> memory;
  const fg::Input<"number", Shape<dyn>, int> number;
  const auto real = fg::cast<float>(number);
  const support::Backend backend = support::each_backend();
  const support::Step add(backend, fg::graph_of(memory.add(number, fg::stack<1>(real, -real))));
  const auto [drawn, pairs] = memory.sample<3000>();
  const support::Step draw(backend, fg::graph_of(drawn, pairs));

  const auto expect_held = [&](const Reals& held) {
    const std::vector<Reals> rows = draw();
    Reals want;
    for (const double one : rows[0]) want.insert(want.end(), {one, -one});
    expect_close(rows[1], want, exact);
    std::ptrdiff_t found = 0;
    for (const double one : held) {
      const std::ptrdiff_t times = std::ranges::count(rows[0], one);
      CHECK(std::abs(times - (3000 / std::ssize(held))) < 110);  // four deviations or more
      found += times;
    }
    CHECK(found == 3000);
  };
  expect_error(fg::ErrorCode::out_of_range, {"replay buffer is empty"}, draw);
  add({number.bind({1, 2, 3})});
  expect_held({1, 2, 3});
  CHECK(draw() != draw());
  add({number.bind({4, 5, 6, 7})});
  CHECK(values_of(memory.column<0>()) == Reals{6, 7, 3, 4, 5});
  expect_held({3, 4, 5, 6, 7});
  add({number.bind({8, 9, 10, 11, 12, 13, 14})});
  CHECK(values_of(memory.column<0>()) == Reals{11, 12, 13, 14, 10});
  CHECK(values_of(fg::clone(memory).column<1>()) == Reals{11, -11, 12, -12, 13, -13, 14, -14, 10, -10});
  CHECK(memory.added().item() == 14);

  memory.added().set({(std::int64_t{5} << 40) + 1});
  add({number.bind({15})});
  CHECK(values_of(memory.column<0>()) == Reals{11, 15, 13, 14, 10});
  fg::reseed(memory, 1);
  add({number.bind({16})});
  expect_held({16});

  expect_error(fg::ErrorCode::shape_mismatch, {"field 1 must be [batch, 2], not [3, 2]"},
               [&] { return memory.add(number, Given<3, 2>()); });
}

TEST_CASE("two optimizers, a target and a replay buffer share a step that copies nothing through the host") {
  const fg::Parameter<Shape<>> critic{0};
  const fg::Parameter<Shape<>> actor{1};
  const auto target = fg::clone(critic);
  const fg::ReplayBuffer<1, fg::Tensor<Shape<>>> memory;
  const fg::Input<"reward", Shape<1>> reward;
  const auto [drawn] = memory.sample<4>();
  // Each loss depends on both parameters, and must move its own alone.
  const auto judge =
      fg::minimize(fg::mean(fg::square(critic - (drawn + actor + (0.5 * target)))), critic, fg::SGD{.lr = 0.1});
  const auto improve = fg::minimize(fg::square(actor + critic), actor, fg::SGD{.lr = 0.05, .momentum = 0.5});
  const auto remember = fg::compile(support::device(), memory.add(reward));
  const auto learn = fg::compile(support::device(), judge, improve, fg::moving_average(critic, target, 0.75, judge),
                                 memory.add(fg::reshape<Shape<1>>(actor)));
  const fg::Array<float> first(support::device(), {3.0F});
  remember(reward.bind(first));
  learn();

  constexpr int steps = 12;
  const std::size_t before = copied_bytes;
  for (int step = 1; step < steps; ++step) learn();
  remember(reward.bind(first));
  support::device().finish();
  CHECK(copied_bytes == before);

  double c = 0;
  double a = 1;
  double t = 0;
  double held = 3;
  double velocity = 0;
  for (int step = 0; step < steps; ++step) {
    velocity = (0.5 * velocity) + (2 * (a + c));
    c -= 0.2 * (c - (std::exchange(held, a) + a + (0.5 * t)));
    a -= 0.05 * velocity;
    t += 0.25 * (c - t);
  }
  expect_close({critic.item(), actor.item(), target.item()}, {c, a, t});
  CHECK(copied_bytes >= before + (3 * sizeof(float)));  // the count does see copies
}
