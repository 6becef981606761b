// What other drivers than the installed one do.
#include <filesystem>
#include <fusegrad/runtime/staging_buffer.hpp>
#include <support/backends.hpp>
#include <unit/runtime/plans.hpp>

#include "driver.hpp"

namespace {

constexpr std::int32_t out_of_resources = -5;
constexpr std::int32_t build_failure = -11;

/// The most local memory that a kernel of the source declares.
std::int64_t declared_bytes(std::string_view source) {
  constexpr std::string_view array = "__local uint4 local_memory[";
  std::int64_t most = 0;
  for (std::size_t at = 0; (at = source.find(array, at)) != std::string_view::npos;) {
    at += array.size();
    most = std::max<std::int64_t>(most, 16 * std::stoll(std::string(source.substr(at, 10))));
  }
  return most;
}

/// One kernel that adds 1 to a state, written as kernels for Hopper are.
fg::plan::Plan counting(const fg::Target& target) {
  const std::string exit =
      target.generation == 9 ? "asm volatile(\"" + std::string(fg::plan::first_build_exit) + "\");" : "";
  return {.target = target,
          .source = "__kernel void count(__global float* n) {\n" + exit + "\n*n += 1; }",
          .inputs = {},
          .outputs = {},
          .states = {{"n", {}}},
          .scratch = {},
          .checks = {},
          .stages = {fg::plan::Launch{"count", {{fg::plan::Argument::Role::state, 0}}, {{}}}}};
}

}  // namespace

TEST_CASE("a context is held for as long as anything uses it") {
  const auto [download, event] = [] {
    const fg::Device device = driver::reopened(support::device());
    return std::pair(fg::Array<float>(device, {1, 2}).download(), device.mark());
  }();
  event.wait();
  CHECK(download.bytes().size() == 8);
  CHECK(driver::uses_of_released_contexts() == 0);
}

TEST_CASE("plans leave room for the local memory that NVIDIA's driver adds, except on Hopper") {
  for (const std::uint32_t generation : {7U, 8U, 9U, 12U}) {
    const driver::Acting nvidia({.generation = generation});
    const fg::Target target = driver::reopened(support::device()).target({.target = fg::TargetKind::gpu});
    CHECK(target.local_bytes == (generation == 9 ? 48 : 47) << 10);
  }
}

TEST_CASE("a build that fails for resources is planned again") {
  driver::Refusal refusal{build_failure};
  SUBCASE("NVIDIA") { refusal.log = "ptxas error : Entry function 'a' uses too much shared data (0xc080 bytes)"; }
  SUBCASE("AMD") { refusal.log = "error: local memory (65540) exceeds limit (65536) in function 'a'"; }
  SUBCASE("by its status") { refusal.status = out_of_resources; }
  int refused = 0;
  const driver::Acting limited({.refuses = [&](std::string_view source) -> std::optional<driver::Refusal> {
    if (declared_bytes(source) <= 8 << 10) return std::nullopt;
    ++refused;
    return refusal;
  }});
  const Given<64, 256> a(fg::init::constant(2));
  const auto program = fg::compile(driver::reopened(support::device()), {.target = fg::TargetKind::gpu},
                                   fg::matmul(a, fg::transpose(a)));
  CHECK(std::get<0>(program()).to_vector() == std::vector<float>(std::size_t{64} * 64, 1024));
  CHECK(refused > 0);
}

TEST_CASE("a build that loses a race in PoCL's cache is tried again") {
  int builds = 0;
  const driver::Acting racing({.refuses = [&](std::string_view) -> std::optional<driver::Refusal> {
    if (++builds > 2) return std::nullopt;
    return driver::Refusal{build_failure, "Device pthread failed to build the program\n"};
  }});
  CHECK(std::get<0>(fg::compile(support::device(), Given<>() + 41)()).item() == 41);
  CHECK(builds == 3);
}

TEST_CASE("a build that cannot succeed ends with the log, and with a source that only the user can read") {
  std::string log;
  SUBCASE("for resources") { log = "ran out of registers"; }
  SUBCASE("for another cause") { log = "unknown type"; }
  const driver::Acting broken({.refuses = [&](std::string_view) { return driver::Refusal{build_failure, log}; }});
  for (const fg::TargetKind target : {fg::TargetKind::cpu, fg::TargetKind::gpu}) {
    std::string message;
    try {
      static_cast<void>(fg::compile(support::device(), {.batch = 1, .target = target}, Given<7>() + 3));
    } catch (const fg::Error& error) {
      CHECK(error.code() == fg::ErrorCode::compilation_failed);
      message = error.what();
    }
    REQUIRE(message.find(log) != std::string::npos);
    const std::size_t start = message.find("saved in ") + 9;
    const std::filesystem::path source = message.substr(start, message.find('\n') - start);
    CHECK(status(source).permissions() == (std::filesystem::perms::owner_read | std::filesystem::perms::owner_write));
    remove(source);
  }
}

TEST_CASE("kernels for Hopper are built a second time, or do not run") {
  const fg::Target hopper{.kind = fg::TargetKind::nvidia, .local_bytes = 227 << 10, .generation = 9};
  const auto n = plans::scalar_cell("n", 0);
  std::string built;
  driver::Quirks quirks{.generation = 9, .refuses = [&](std::string_view text) {
                          built = text;
                          return std::nullopt;
                        }};
  SUBCASE("in a context with two devices") {
    quirks.second_device = true;
    const driver::Acting nvidia(quirks);
    fg::Executable(driver::reopened(support::device()), counting(hopper), {n}).run({});
    CHECK(built.starts_with(".target sm_90a\n"));
    CHECK(built.find(fg::plan::hopper_only) == std::string::npos);
    CHECK(plans::value_of(*n) == 1);
  }
  SUBCASE("from a binary that cannot be rewritten") {
    quirks.unknown_binaries = true;
    const driver::Acting nvidia(quirks);
    const fg::Device device = driver::reopened(support::device());
    support::expect_error(fg::ErrorCode::compilation_failed, {"CL_INVALID_BINARY"},
                          [&] { return fg::Executable(device, counting(hopper), {n}); });

    // The first plan is for Hopper, as it would be after a trial that passed.
    const auto make_plan = [&, first = true](const fg::Target& target, const fg::SizeValues&) mutable {
      return counting(std::exchange(first, false) ? hopper : target);
    };
    const fg::Executable step(device,
                              {.inputs = {}, .outputs = {}, .cells = {n}, .make_plan = std::function(make_plan)});
    step.run({});
    CHECK(step.plan().target == fg::Target{.kind = fg::TargetKind::nvidia, .local_bytes = 47 << 10, .generation = 8});
    CHECK(plans::value_of(*n) == 1);
  }
}

TEST_CASE("host memory that kernels could not load from is refused") {
  constexpr int count = 1 << 18;  // enough for vectors
  const fg::Device& device = support::device();
  const fg::TensorType floats{{count}};
  std::vector<float> memory(count + 8, 1);
  float* const start = &memory.at(reinterpret_cast<std::uintptr_t>(memory.data()) % 32 == 0 ? 4 : 0);
  const fg::AnyArray array = driver::in_host_memory(device, start, floats);
  const fg::Input<"x", Shape<count>> x;
  for (const fg::TargetKind target : {fg::TargetKind::cpu, fg::TargetKind::gpu}) {
    const auto [twice] = fg::compile(device, {.target = target}, x * 2)(x.bind(fg::Array<float>(array)));
    CHECK(twice.to_vector() == std::vector<float>(count, 2));
  }
  if (device.target({.max_group_size = 1}).barriers_in_branches) return;  // a GPU works in a copy
  support::expect_error(fg::ErrorCode::bad_binding, {"wrap", "16 bytes", "CL_MEM_COPY_HOST_PTR"},
                        [&] { return driver::in_host_memory(device, start + 1, floats); });
  support::expect_error(fg::ErrorCode::bad_binding, {"view", "32 bytes"},
                        [&] { return array.view(0, {{count / 2}, fg::ElementType::float64}); });
}

TEST_CASE("a driver that is known to compute wrong results is used only by name") {
  const fg::Device& installed = support::device();
  {
    const driver::Acting old({.mesa = "22.3.6"});
    expect_error(fg::ErrorCode::no_device, {"wrong results", "FUSEGRAD_DEVICE=llvmpipe"}, fg::Device::best);
    CHECK(fg::Device::find("llvmpipe") == installed);
  }
  const driver::Acting current({.mesa = "25.0.7"});
  CHECK(fg::Device::best() == installed);
}

TEST_CASE("a device that cannot build the kernels is refused with the reason, however it is asked for") {
  const fg::Device& installed = support::device();
  const fg::Input<"x", fg::Shape<4>> x;
  const auto expect_refusal = [&](const driver::Quirks& quirks, const char* reason) {
    const driver::Acting acting(quirks);
    expect_error(fg::ErrorCode::no_device, {reason}, fg::Device::best);
    expect_error(fg::ErrorCode::no_device, {reason}, [] { fg::Device::at(0); });
    expect_error(fg::ErrorCode::no_device, {reason}, [&] { fg::Device::find(installed.name()); });
    expect_error(fg::ErrorCode::no_device, {reason}, [&] { (void)fg::compile(fg::Device::all().at(0), x + 1); });
  };
  expect_refusal({.version = "OpenCL 1.1 Mesa 22.3.6"}, "needs OpenCL 1.2");
  expect_refusal({.has_compiler = false}, "has no compiler");
}

TEST_CASE("plans for Intel's GPUs count cores, and not execution units") {
  const fg::Device& installed = support::device();
  const driver::Acting arc({.is_arc = true});
  CHECK(driver::reopened(installed).target().compute_units == 32);
}

TEST_CASE("a GPU's family follows from what its driver says") {
  using enum fg::GpuFamily;
  const fg::Device& installed = support::device();
  const auto family_with = [&](const driver::Quirks& quirks) {
    const driver::Acting acting(quirks);
    return driver::reopened(installed).target({.target = fg::TargetKind::gpu}).family;
  };
  CHECK(family_with({.generation = 6}) == sm_60);
  CHECK(family_with({.generation = 8}) == sm_80);
  CHECK(family_with({.generation = 12}) == sm_86);
  for (const auto& [name, family] : {std::pair{"gfx90a:sramecc+:xnack-", cdna},
                                     {"gfx906", gcn},
                                     {"gfx1100", rdna},
                                     {"AMD Radeon RX 6800 (radeonsi, navi21, LLVM 19.1.7)", rdna},
                                     {"AMD Radeon RX 580 (radeonsi, polaris10)", gcn},
                                     {"Intel(R) Arc(TM) A770", xe},
                                     {"Apple M2", apple},
                                     {"Mali-G610 r0p0", mali},
                                     {"QUALCOMM Adreno(TM) 740", adreno},
                                     {"PowerVR B-Series", unknown}})
    CHECK_MESSAGE(family_with({.gpu = name}) == family, std::string(name));
}

TEST_CASE("division is correctly rounded where the device offers that") {
  const fg::Device& installed = support::device();
  const fg::Input<"x", fg::Shape<4>> x;
  for (const bool offers : {false, true}) {
    const driver::Acting acting({.rounds_division = offers});
    (void)fg::compile(driver::reopened(installed), 1 / x);
    CHECK((driver::build_options().find("correctly-rounded-divide") != std::string::npos) == offers);
  }
}

TEST_CASE("a step reaches the device without anyone waiting for it") {
  const fg::Input<"x", fg::Shape<4>> x;
  const auto [result] = fg::compile(support::device(), x + 1)(x.bind(std::vector<float>(4)));
  CHECK(driver::unflushed_launches() == 0);
}

TEST_CASE("gradients pass through the host in buckets that are together, or alone, beyond the largest allocation") {
  const fg::Device& installed = support::device();
  const driver::Acting limited({.too_large = 1025, .largest_buffer = 1024});
  const fg::Device device = driver::reopened(installed);
  const fg::detail::StagingBuffer staging(device);
  for (const std::size_t count : {1, 1, 2}) {
    const fg::Array<float> source(device, std::vector<float>(256, 3));
    const std::vector<fg::AnyArray> from(count, source);
    const std::vector<fg::AnyArray> to(count, fg::Array<float>::zeros(device, {256}));
    const std::span<std::byte> place = staging.allocate(std::ssize(from) * 1024);
    staging.fetch(from, place, device.mark()).wait();
    staging.deliver(to, place);
    staging.finish();
    CHECK(fg::Array<float>(to.back()).to_vector() == source.to_vector());
  }
}
