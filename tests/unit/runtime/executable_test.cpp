#include <array>
#include <filesystem>
#include <fstream>
#include <fusegrad/runtime/state.hpp>
#include <iterator>
#include <support/expect.hpp>

#include "plans.hpp"

using namespace plans;
using support::expect_error;
using Code = fg::ErrorCode;

TEST_CASE("a step takes any batch from host data or arrays") {
  const fg::Device device = fg::Device::best();
  const fg::Executable step(device, scaled_sums());
  const auto sums = [&](fg::Binding x) {
    return std::get<0>(step.run_as<float, float>(Bindings{{"scale", {10.0F}}, std::move(x)})).to_vector();
  };
  CHECK(sums({"x", {1.0F, 2.0F}}) == Floats{30});
  CHECK(sums({"x", Floats{1, 2, 3, 4, 5, 6}}) == Floats{30, 70, 110});
  CHECK(sums({"x", fg::Array<float>(device, {1, 2, 3, 4}, fg::Dims{2, 2})}) == Floats{30, 70});
  CHECK(sums({"x", fg::Array<float>(device, {1, 2, 3, 5})}) == Floats{30, 80});
  CHECK(sums({"x", Floats{}}).empty());
  CHECK(step.launches() == 3);
}

TEST_CASE("bad bindings are named, and the step stays usable") {
  const fg::Device device = fg::Device::best();
  fg::plan::Plan plan = scaled_sums();
  plan.requirements = {{"max", 1, fg::Size::batch(), 1, Code::reduction_failed}};
  plan.max_batch = 2;
  const fg::Executable step(device, plan);
  const fg::Binding scale("scale", {1.0F});
  const auto refuses = [&](Code code, std::initializer_list<std::string_view> words, const Bindings& bindings) {
    expect_error(code, words, [&] { step.run(bindings); });
  };
  refuses(Code::bad_binding, {"\"x\"", "float32[batch, 2]", "not bound"}, {scale});
  refuses(Code::bad_binding, {"\"scale\"", "twice"}, {scale, scale});
  refuses(Code::bad_binding, {"\"y\"", R"("x", "scale")"}, {scale, {"y", {1.0F}}});
  refuses(Code::type_mismatch, {"\"x\"", "int32"}, {scale, {"x", {1, 2}}});
  refuses(Code::shape_mismatch, {"\"x\"", "2*batch", "given 3"}, {scale, {"x", Floats(3)}});
  refuses(Code::shape_mismatch, {"\"scale\"", "given 2"}, {{"scale", Floats(2)}, {"x", Floats(2)}});
  refuses(Code::shape_mismatch, {"[batch, 2]", "[2, 1]"}, {scale, {"x", fg::Array<float>::zeros(device, {2, 1})}});
  refuses(Code::reduction_failed, {"at least 1"}, {scale, {"x", Floats()}});
  refuses(Code::unsupported, {"at most 2", "given 3"}, {scale, {"x", Floats(6)}});
  CHECK(fg::Array<float>(step.run(Bindings{scale, {"x", {1.0F, 2.0F}}})[0]).item() == 3);
}

TEST_CASE("inputs must agree on the batch") {
  fg::plan::Plan plan;
  plan.inputs = {{"rows", {{batch, 3}}}, {"pairs", {{batch, batch}}}};
  const fg::Executable step(fg::Device::best(), plan);
  CHECK(step.run(Bindings{{"rows", Floats(9)}, {"pairs", Floats(9)}}).empty());
  expect_error(Code::sample_count_mismatch, {"\"rows\" has a batch of 3", "\"pairs\" one of 2"},
               [&] { step.run(Bindings{{"rows", Floats(9)}, {"pairs", Floats(4)}}); });
}

TEST_CASE("results that are held keep their values, and host data may go at once") {
  const fg::Executable step(fg::Device::best(), scaled_sums());
  std::vector<fg::Array<float>> held;
  Floats x(2);
  for (int i = 0; i < 50; ++i) {
    x = {static_cast<float>(i), 1};
    held.push_back(fg::Array<float>(step.run(Bindings{{"x", x}, {"scale", {1.0F}}})[0]).reshape({}));
  }
  for (std::size_t i = 0; i < held.size(); ++i) CHECK(held[i].item() == static_cast<float>(i + 1));
}

TEST_CASE("steps allocate and build nothing once they have seen their largest batch") {
  const fg::Device device = fg::Device::best();
  const fg::Executable step(device, scaled_sums());
  std::vector<fg::AnyArray> last;
  const auto run = [&](std::size_t rows) { last = step.run(Bindings{{"x", Floats(2 * rows)}, {"scale", {1.0F}}}); };
  run(64);
  run(64);
  const fg::DeviceUsage before = device.usage();
  for (std::size_t i = 0; i < 200; ++i) run(i % 65);
  CHECK(device.usage().allocations == before.allocations);
  CHECK(device.usage().builds == before.builds);
  CHECK(step.device_bytes() == (512 + 4) + 512 + 2 * (256 + 4));  // inputs, scratch, two sets of results
  run(65);
  CHECK(device.usage().allocations > before.allocations);
}

TEST_CASE("results can go into the caller's arrays") {
  const fg::Device device = fg::Device::best();
  const fg::Executable step(device, scaled_sums());
  const fg::Array<float> x(device, {1, 2, 3, 4}, fg::Dims{2, 2});
  const Bindings bindings{{"x", x}, {"scale", {2.0F}}};
  const auto sums = fg::Array<float>::zeros(device, {2});
  const auto twice = fg::Array<float>::zeros(device, {});
  const auto into = [&](const std::vector<fg::AnyArray>& results) { return [&] { step.run(bindings, results); }; };
  into({sums, twice})();
  CHECK(sums.to_vector() == Floats{6, 14});
  CHECK(twice.item() == 4);
  expect_error(Code::bad_binding, {"2 results", "1 arrays"}, into({sums}));
  expect_error(Code::shape_mismatch, {"result 0", "float32[]", "float32[2]"}, into({twice, twice}));
  expect_error(Code::bad_binding, {"result 0", "overlaps input \"x\""}, into({x.view(0, {{2}}), twice}));
  expect_error(Code::bad_binding, {"result 1", "overlaps result 0"}, into({sums, sums.view(0, {})}));
  expect_error(Code::bad_binding, {"reading only"}, into({sums.rows(0, 2), twice}));
  CHECK(x.to_vector() == Floats{1, 2, 3, 4});
}

TEST_CASE("programs share state, which can be read and set as an array") {
  const fg::Device device = fg::Device::best();
  const Cells cells{scalar_cell("a", 2), scalar_cell("b", 3)};
  const fg::Executable first(device, descent(), cells);
  const fg::Executable second(device, descent(), cells);
  const fg::Array<float> a_before(fg::detail::to_array(*cells[0], device));
  CHECK(std::get<0>(first.run_as<float>({})).item() == 25);
  CHECK(std::get<0>(second.run_as<float>({})).item() == doctest::Approx(14.1376));
  CHECK(value_of(*cells[0]) == doctest::Approx(1.48944));
  CHECK(a_before.item() == 2);

  fg::detail::assign(*cells[0], a_before);
  fg::detail::write(*cells[1], {.first = 3});
  CHECK(std::get<0>(first.run_as<float>({})).item() == 25);
  expect_error(Code::shape_mismatch, {"\"a\"", "float32[2]"},
               [&] { fg::detail::assign(*cells[0], fg::Array<float>::zeros(device, {2})); });
}

TEST_CASE("a recipe is planned once for each size class, and again until its kernels fit") {
  const fg::Device device = fg::Device::best();
  const std::int64_t limit = device.target().max_group_size;
  std::vector<std::pair<std::int64_t, std::int64_t>> requests;
  const auto make_plan = [&](const fg::Target& target, const fg::SizeValues& sizes) {
    requests.emplace_back(target.max_group_size, sizes.batch());
    fg::plan::Plan plan = scaled_sums();
    plan.target = target;
    if (requests.size() == 1) std::get<fg::plan::Launch>(plan.stages[2]).group_size = 2 * limit;
    return plan;
  };
  const fg::Executable step(device, {scaled_sums().inputs, scaled_sums().outputs, {}, {}, make_plan});
  CHECK(requests.empty());
  CHECK(step.inputs().size() == 2);
  CHECK(fg::Array<float>(step.run(Bindings{{"x", Floats(6, 1)}, {"scale", {1.0F}}})[0]).to_vector() == Floats(3, 2));
  step.prepare(4);
  REQUIRE(requests.size() == 2);
  CHECK(requests[0] == std::pair<std::int64_t, std::int64_t>(limit, 4));
  CHECK(requests[1].first <= limit / 2);

  // Another class starts from the device's own target, and the same source is not built twice.
  const std::int64_t builds = device.usage().builds;
  for (const std::int64_t rows : {100, 3, 128}) step.prepare(rows);
  REQUIRE(requests.size() == 3);
  CHECK(requests[2] == std::pair<std::int64_t, std::int64_t>(limit, 128));
  CHECK(device.usage().builds == builds);
}

TEST_CASE("a kernel that does not build gives the log and its source") {
  fg::plan::Plan plan = descent();
  plan.source = "__kernel void descend() { no_such_variable = 1; }";
  std::string message;
  expect_error(Code::compilation_failed, {"no_such_variable", "saved in "}, [&] {
    try {
      fg::Executable(fg::Device::best(), plan, {scalar_cell("a", 0), scalar_cell("b", 0)});
    } catch (const fg::Error& error) {
      message = error.what();
      throw;
    }
  });
  const std::size_t start = message.find("saved in ") + 9;
  const std::string path = message.substr(start, message.find('\n') - start);
  std::string saved;
  std::getline(std::ifstream(path), saved);
  CHECK(saved == plan.source);
  std::filesystem::remove(path);
}

TEST_CASE("a profile names the launches that ran") {
  const fg::Executable step(fg::Device::best(), scaled_sums());
  const auto names = [&](std::size_t count) {
    std::string text;
    for (const auto& launch : step.profile(Bindings{{"x", Floats(count)}, {"scale", {1.0F}}}))
      text += launch.kernel + " ";
    return text;
  };
  CHECK(names(8) == "scale add twice ");
  CHECK(names(0) == "twice ");
}
