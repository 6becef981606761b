#include <algorithm>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>
#include <sample_kernels.hpp>
#include <support/expect.hpp>
#include <support/files.hpp>

using support::expect_error;

TEST_CASE("entry points share their object's state, and are built when they first run") {
  const fg::Device device = fg::Device::best();
  static_cast<void>(device.target());  // which may build a trial
  const std::int64_t builds = device.usage().builds;
  const SampleKernels model(device);
  const SampleKernels other(device);
  CHECK(device.usage().builds == builds);

  const auto exceeds = [&] { return std::get<1>(model.scale({.x = {2.8F, 4.0F}})).to_vector(); };
  CHECK(exceeds() == std::vector{true, true});
  CHECK(std::get<0>(model.descend()).item() == 25);
  CHECK(exceeds() == std::vector{false, true});
  CHECK(device.usage().builds == builds + 2);
  CHECK(model.state("a").to_array().item() == doctest::Approx(1.7));
  CHECK(other.state("a").to_array().item() == 2);

  model.state("a").set({1});
  model.state("b").set(other.state("b").to_array());
  CHECK(std::get<0>(model.descend()).item() == 4);
}

TEST_CASE("the variants for each target and limit agree with the host") {
  const fg::Device device = fg::Device::best();
  using enum fg::TargetKind;
  for (const fg::StubOptions& options : {fg::StubOptions{}, {cpu}, {gpu}, {gpu, 256}, {gpu, 100}, {gpu, 1}}) {
    const SampleKernels model(device, options);
    const std::vector<float> weight = model.state("weight").to_vector();
    const std::vector<float> bias = model.state("bias").to_vector();
    REQUIRE(std::ranges::min(weight) < std::ranges::max(weight));

    constexpr std::size_t rows = 7;
    std::vector<float> features(rows * 33);
    support::Reals logits(rows * 3);
    for (std::size_t i = 0; i < features.size(); ++i) features[i] = static_cast<float>(i % 5) / 4;
    for (std::size_t i = 0; i < logits.size(); ++i) {
      logits[i] = bias[i % 3];
      for (std::size_t k = 0; k < 33; ++k) logits[i] += double{features[i / 3 * 33 + k]} * weight[i % 3 * 33 + k];
    }
    const auto got = std::get<0>(model.classify({.features = features, .label = std::vector<int>(rows)})).to_vector();
    support::expect_close({got.begin(), got.end()}, logits);

    const fg::Target chosen = model.classify.plan().target;
    const fg::Target offered = device.target({.target = options.target, .max_group_size = options.max_group_size});
    CHECK(chosen.kind == offered.kind);
    CHECK(chosen.max_group_size <= offered.max_group_size);
    if (chosen.kind == cpu) CHECK(chosen.vector_width == offered.vector_width);
    if (offered.kind == gpu && offered.max_group_size == 256) CHECK(chosen.max_group_size == 256);
  }
}

TEST_CASE("a call of a stub gets the kernels for its own size") {
  const SampleKernels model(fg::Device::best());
  const SampleKernels fresh(fg::Device::best());
  const auto loss = [](const SampleKernels& stub, std::size_t rows) {
    std::vector<float> features(rows * 33);
    for (std::size_t i = 0; i < features.size(); ++i) features[i] = static_cast<float>(i % 7) / 3;
    return std::get<1>(stub.classify({.features = features, .label = std::vector<int>(rows)})).item();
  };
  const float first = loss(model, 1);
  const std::string for_one_row = model.classify.plan().source;
  CHECK(model.classify.size_class() == 1);
  CHECK(loss(model, 100) == loss(fresh, 100));
  CHECK(model.classify.size_class() == 100);
  CHECK(model.classify.plan().source != for_one_row);
  CHECK(loss(model, 1) == first);
}

TEST_CASE("a stub's prologue runs when another entry point or the host has written its state") {
  const SampleKernels model(fg::Device::best());
  const auto expect_current = [&] {
    const double want = std::exp(model.state("a").to_array().item());
    support::expect_close({std::get<0>(model.grow({.x = {1.0F}})).item()}, {want});
    CHECK(model.grow.profile(std::array{fg::Binding("x", {1.0F})}).size() == 1);
  };
  expect_current();
  CHECK(model.grow.plan().stages.size() == 2);
  model.descend();
  expect_current();
  model.state("a").set({-1});
  expect_current();
}

TEST_CASE("a stub checks batches, labels and names") {
  using Code = fg::ErrorCode;
  const SampleKernels model(fg::Device::best());
  CHECK(std::get<0>(model.scale({.x = std::vector<float>(100)})).size() == 100);
  expect_error(Code::unsupported, {"at most 100", "101"}, [&] { model.scale({.x = std::vector<float>(101)}); });
  expect_error(Code::out_of_range, {"label 3", "[0, 3)"},
               [&] { return std::get<1>(model.classify({.features = std::vector<float>(33), .label = {3}})).item(); });
  expect_error(Code::bad_binding, {"\"c\"", "weight"}, [&] { return model.state("c"); });
  expect_error(Code::type_mismatch, {"\"a\"", "int32"}, [&] { return model.state<int>("a"); });
  expect_error(Code::shape_mismatch, {"\"bias\"", "2 elements"}, [&] { model.state("bias").set({1, 2}); });
}

TEST_CASE("a stub draws new numbers in each step, and the same ones in each object") {
  const fg::Device device = fg::Device::best();
  const auto draw = [](const SampleKernels& model) {
    return std::get<0>(model.noise({.x = {0.0F, 0.0F}})).to_vector();
  };
  const SampleKernels model(device);
  const std::vector<float> first = draw(model);
  CHECK(draw(model) != first);
  CHECK(draw(SampleKernels(device)) == first);
}

TEST_CASE_FIXTURE(support::Files, "a stub saves and loads its model's weights, and all of its state") {
  const fg::Device device = fg::Device::best();
  const SampleKernels model(device);
  model.state("bias").set({1, 2, 3});
  model.noise({.x = {0.0F}});
  fg::save_weights(folder / "weights", model.weights());
  fg::save_checkpoint(path, model);
  CHECK(fg::read_safetensors(folder / "weights").tensors.size() == 2);

  const SampleKernels other(device);
  const auto key = [](const SampleKernels& stub) { return stub.state<std::int64_t>("generator").to_vector(); };
  fg::load_weights(folder / "weights", other.weights());
  CHECK(other.state("bias").to_vector() == std::vector{1.0F, 2.0F, 3.0F});
  CHECK(key(other) != key(model));
  fg::load_checkpoint(path, other);
  CHECK(key(other) == key(model));
}

TEST_CASE_FIXTURE(support::Files, "a stub trains in double, and another object resumes its run") {
  const fg::Device device = fg::Device::best();
  constexpr double x = 1 + 0x1p-40;
  const auto data = fg::Dataset(device).add("x", fg::HostArray::of(std::vector{x, x}, {2}));
  for (const auto& [steps, centre] :
       {std::pair(1, x / 2), {2, x}}) {  // without its momentum, step 2 would end at 0.75 x
    const SampleKernels model(device);
    const auto checkpoint = fg::checkpoint_file(path);
    fg::fit(model.centre, data,
            {.batch = 1, .verbosity = fg::Verbosity::silent, .stop = {.steps = steps}, .checkpoint = checkpoint});
    CHECK(model.state<double>("centre").to_vector() == std::vector{centre});
  }
}

TEST_CASE("odd names stay text") {
  const SampleKernels model(fg::Device::best());
  CHECK(std::get<0>(model.state_2({.a_b = {2.0F}, .a_b_2 = {3.0F}, .class_ = {1.0F}})).item() == 1321);
  CHECK(model.state("\"*/\n#error \xc3\xa9\\").to_vector() == std::vector{1000.0F});
}

TEST_CASE("a stub takes several run-time sizes, a user's kernel and a loop that ends") {
  const SampleKernels model(fg::Device::best());
  const std::vector<float> grid{1, 3, 4, 12};
  CHECK(std::get<0>(model.shrink({.grid = {grid, {2, 2}}})).to_vector() == std::vector<float>{13, 11, 10, 13, 11, 10});
  CHECK(std::get<0>(model.shrink({.grid = {grid, {4, 1}}})).to_vector() ==
        std::vector<float>{11, 10, 13, 10, 14, 10, 13, 10});
  expect_error(fg::ErrorCode::out_of_range, {"max_count"},
               [&] { (void)std::get<0>(model.shrink({.grid = {std::vector{1e9F}, {1, 1}}})).to_vector(); });
}
