// Provokes each kind of error through the public interface, and goes on working afterwards.
#include <fusegrad/runtime/stub.hpp>
#include <support/backends.hpp>

#include "driver.hpp"

namespace {

using Any = fg::AnyTensor<float>;
using Code = fg::ErrorCode;
using Codes = std::vector<Code>;
using support::device;

fg::Error error_of(const std::invocable auto& action) {
  try {
    action();
  } catch (const fg::Error& error) {
    return error;
  }
  return {Code::internal, "nothing was thrown"};
}

Codes codes_of(const fg::Error& error) {
  Codes codes;
  for (const fg::Error* link = &error; link != nullptr; link = link->cause()) codes.push_back(link->code());
  return codes;
}

std::string status_of(const fg::Error& error) {
  return std::string(error.opencl_status().value_or(fg::OpenClStatus{}).name());
}

/// One program serves every test, and must still work when each is over.
struct Working {
  static inline const fg::Input<"x", Shape<fg::dyn>> x;
  static inline const fg::Input<"y", Shape<fg::dyn>> y;

  static const fg::Program<float>& largest_gap() {
    static const auto* const program = new auto(fg::compile(device(), {.batch = 2}, fg::max(x - y)));
    return *program;
  }
  static void still_works() { CHECK(std::get<0>(largest_gap()(x.bind({5, 7}), y.bind({1, 2}))).item() == 5); }
};

}  // namespace

TEST_CASE_FIXTURE(Working, "a handle that was moved from throws, and takes a new value") {
  fg::Array<float> array(device(), {1, 2});
  fg::Download download = array.download();
  fg::Event event = device().mark();
  fg::Program<float> program = largest_gap();
  fg::Device gone = device();
  const auto kept =
      std::tuple(std::move(array), std::move(download), std::move(event), std::move(program), std::move(gone));

  // NOLINTBEGIN(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  expect_error(Code::not_initialized, {"array", "moved from"}, [&] { return array.to_vector(); });
  expect_error(Code::not_initialized, {"array"}, [&] { return x.bind(array); });
  expect_error(Code::not_initialized, {"download"}, [&] { return download.bytes(); });
  expect_error(Code::not_initialized, {"event"}, [&] { event.wait(); });
  expect_error(Code::not_initialized, {"program"}, [&] { program(x.bind({1}), y.bind({1})); });
  expect_error(Code::not_initialized, {"program"}, [&] { return program.print(fg::Stage::graph); });
  expect_error(Code::no_command_queue, {"device", "moved from"}, [&] { gone.finish(); });
  expect_error(Code::no_command_queue, {"device"}, [&] { return fg::compile(gone, x + y); });
  expect_error(Code::no_command_queue, {"device"}, [&] { return fg::Array<float>::zeros(gone, {1}); });
  // NOLINTEND(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  array = std::get<0>(kept);
  CHECK(array.size() == 2);
  still_works();
}

TEST_CASE_FIXTURE(Working, "devices, options and files") {
  expect_error(Code::no_command_queue, {"adopt", "null"},
               [] { fg::Device::adopt(static_cast<_cl_command_queue*>(nullptr)); });
  expect_error(Code::no_device, {"\"abacus\""}, [] { fg::Device::find("abacus"); });
  expect_error(Code::invalid_option, {"batch is -1"}, [] { return fg::compile(device(), {.batch = -1}, x + y); });

  struct Damaged : fg::Stub {
    Damaged() : Stub(device(), {}, std::array<std::string_view, 1>{"1 -9 cut"}) {}
  };
  expect_error(Code::bad_file, {"damaged"}, [] { return Damaged(); });
  still_works();
}

TEST_CASE_FIXTURE(Working, "a call that the driver refuses gives its status by name") {
  const fg::Error no_event = error_of([] { device().run_after(static_cast<_cl_event*>(nullptr)); });
  CHECK(codes_of(no_event) == Codes{Code::opencl});
  CHECK_MESSAGE(status_of(no_event).starts_with("CL_INVALID_EVENT"), std::string(no_event.what()));

  const fg::Error unread = error_of([] { return driver::closed_to_the_host(device()).to_vector(); });
  CHECK(codes_of(unread) == Codes{Code::buffer_operation, Code::opencl});
  CHECK(unread.message() == "16 bytes of device memory could not be read");
  CHECK(std::string(unread.what()) ==
        "16 bytes of device memory could not be read\n"
        "  because clEnqueueReadBuffer: OpenCL reports CL_INVALID_OPERATION (-59)");
  CHECK(fg::OpenClStatus{-9999}.name() == "an unknown status");
  CHECK(fg::OpenClStatus{7}.name() == "an unknown status");
  CHECK(fg::name_of(Code::buffer_operation) == "buffer_operation");
  still_works();
}

TEST_CASE_FIXTURE(Working, "a plan without its source, without a kernel, or with a source that does not build") {
  fg::plan::Plan plan = largest_gap().plan();
  const auto load = [&] { return fg::Executable(device(), plan); };
  std::get<fg::plan::Launch>(plan.stages.front()).kernel = "absent";
  expect_error(Code::kernel_not_found, {"absent", "CL_INVALID_KERNEL_NAME"}, load);
  plan.source = "__kernel void absent() { undeclared = 1; }";
  expect_error(Code::compilation_failed, {"undeclared", "CL_BUILD_PROGRAM_FAILURE"}, load);
  plan.source.clear();
  expect_error(Code::program_not_found, {"no source"}, load);
  still_works();
}

TEST_CASE_FIXTURE(Working, "samples that are too few, too many, or not the targets' shape") {
  const auto none = fg::Array<float>::zeros(device(), {0});
  expect_error(Code::reduction_failed, {"maximum", "a batch of 0"}, [&] { largest_gap()(x.bind(none), y.bind(none)); });
  expect_error(Code::reduction_failed, {"maximum"},
               [] { fg::check::interpret(fg::graph_of(fg::max(x)), {{"x", Reals()}}); });
  expect_error(Code::sample_count_mismatch, {"batch of 2", "one of 1"},
               [] { largest_gap()(x.bind({1, 2}), y.bind({1})); });
  expect_error(Code::target_mismatch, {"mse", "[3, 1]", "[3]"}, [] { fg::mse(Any(Given<3, 1>()), Any(Given<3>())); });

  fg::Dataset data(device());
  data.add("x", fg::Array<float>(device(), {5, 7}));
  expect_error(Code::sample_count_mismatch, {"\"y\" has 3 rows", "\"x\" has 2"},
               [&] { data.add("y", fg::Array<float>::zeros(device(), {3})); });
  CHECK(fg::evaluate(largest_gap(), data.add("y", fg::Array<float>(device(), {1, 2}))).loss() == 5);
}

TEST_CASE("a derivative that fails names its operation, then its cause") {
  const Given<2> x;
  const auto rule = [](const Any& seed, const Any&, const Any&) { return seed * Any(Given<3>()); };
  const Any loss = fg::sum(fg::with_derivative<"mine">(Any(x), rule, x));
  for (const fg::Error& error : {error_of([&] { fg::grad(loss, x); }), error_of([&] { fg::jvp(loss, x, 1); })}) {
    CHECK(codes_of(error) == Codes{Code::shape_mismatch, Code::shape_mismatch});
    CHECK(std::string(error.what()) ==
          "the derivative of custom<mine> failed\n  because multiply: [2] and [3] do not broadcast");
  }
}

TEST_CASE("a training step that runs out of memory tells the whole chain, and loses nothing") {
  const fg::Input<"x", Shape<fg::dyn, 1>> x;
  const fg::Parameter<Shape<1, 4096>> w(fg::init::constant(1));
  const Any loss = fg::mean(Any(x) * Any(w));
  const auto step = fg::compile(device(), {.batch = 64, .fuse = false}, fg::minimize(loss, w, fg::SGD{.lr = 4096}));
  fg::Dataset data(device());
  data.add("x", fg::Array<float>(device(), std::vector<float>(64, 3), fg::Dims{64, 1}));

  const fg::Error error = error_of([&] {
    const driver::Acting full({.too_large = std::size_t{1} << 20U});
    fg::fit(step, data, {.verbosity = fg::Verbosity::silent});
  });
  INFO(std::string(error.what()));
  REQUIRE(codes_of(error) ==
          Codes{Code::buffer_operation, Code::buffer_operation, Code::buffer_operation, Code::opencl});
  CHECK(error.message() == "fit: a step of epoch 1 failed");
  CHECK(error.cause()->message().starts_with("kernel "));
  CHECK(error.cause()->cause()->message() == "1048576 bytes of device memory could not be allocated");
  CHECK(status_of(error) == "CL_MEM_OBJECT_ALLOCATION_FAILURE");

  CHECK(fg::fit(step, data, {.verbosity = fg::Verbosity::silent}).series("loss").at(0) == 3);
  CHECK(values_of(w) == Reals(4096, -2));
}
