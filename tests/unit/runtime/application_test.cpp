// An application with OpenCL objects of its own.
#define CL_TARGET_OPENCL_VERSION 120
#include <boost/compute/command_queue.hpp>
#include <boost/compute/user_event.hpp>
#include <future>
#include <support/expect.hpp>

#include "plans.hpp"

using namespace plans;
using support::expect_error;
using Code = fg::ErrorCode;
namespace compute = boost::compute;

namespace {

struct Application {
  fg::Device ours = fg::Device::best();
  compute::device hardware{ours.native_device()};
  compute::context context{hardware};
  compute::command_queue queue{context, hardware};
  fg::Device device = fg::Device::adopt(queue);
};

}  // namespace

TEST_CASE_FIXTURE(Application, "steps work in the application's buffers, ordered by its events, and never wait") {
  CHECK(fg::Device::adopt(queue.get()) == device);
  const compute::buffer x(context, 16);
  const compute::buffer sums(context, 8);
  const fg::Executable step(device, scaled_sums());
  const std::vector<fg::AnyArray> results{fg::Array<float>::wrap(device, sums.get(), {2}),
                                          fg::Array<float>::zeros(device, {})};
  const Bindings bindings{{"x", fg::Array<float>::wrap(device, x, {2, 2})}, {"scale", {2.0F}}};

  // The queue stands still until the gate opens, so a step that waited would never return.
  compute::user_event gate(context);
  device.run_after(gate);
  for (int i = 0; i < 20; ++i) step.run(bindings, results);
  const fg::Event done = device.mark();
  CHECK(compute::event(done.get()).status() != CL_COMPLETE);

  compute::command_queue other(context, hardware);
  other.enqueue_write_buffer(x, 0, 16, Floats{1, 2, 3, 4}.data());
  gate.set_status(CL_COMPLETE);
  Floats read(2);
  other.enqueue_read_buffer(sums, 0, 8, read.data(), compute::wait_list(compute::event(done.get())));
  CHECK(read == Floats{6, 14});
}

TEST_CASE_FIXTURE(Application, "the host does not run ahead of the device without limit") {
  const fg::Executable step(device, descent(), {scalar_cell("a", 1), scalar_cell("b", 1)});
  compute::user_event gate(context);
  device.run_after(gate);
  auto steps = std::async(std::launch::async, [&] {
    for (int i = 0; i < 5000; ++i) step.run({});
  });
  CHECK(steps.wait_for(std::chrono::seconds(1)) == std::future_status::timeout);
  gate.set_status(CL_COMPLETE);
  steps.get();
}

TEST_CASE_FIXTURE(Application, "what belongs to another context is refused") {
  const compute::buffer buffer(context, 16);
  expect_error(Code::bad_binding, {"another context"}, [&] { fg::Array<float>::wrap(ours, buffer, {4}); });
  expect_error(Code::shape_mismatch, {"20 bytes", "has 16"}, [&] { fg::Array<float>::wrap(device, buffer, {5}); });
  const fg::Executable step(ours, scaled_sums());
  expect_error(Code::bad_binding, {"\"x\"", "another context"},
               [&] { step.run(Bindings{{"x", fg::Array<float>::wrap(device, buffer, {2, 2})}, {"scale", {1.0F}}}); });
}

TEST_CASE_FIXTURE(Application, "an out-of-order queue is refused") {
  const compute::command_queue unordered(context, hardware, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  expect_error(Code::unsupported, {"out-of-order"}, [&] { fg::Device::adopt(unordered); });
}

TEST_CASE_FIXTURE(Application, "state moves to another context once no program holds it") {
  const Cells cells{scalar_cell("a", 2), scalar_cell("b", 3)};
  {
    const fg::Executable step(ours, descent(), cells);
    step.run({});
    expect_error(Code::bad_binding, {"\"a\"", "another context"}, [&] { fg::Executable(device, descent(), cells); });
  }
  CHECK(std::get<0>(fg::Executable(device, descent(), cells).run_as<float>({})).item() == doctest::Approx(14.1376));
}
