#include <sample_kernels.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <memory>
#include <support/expect.hpp>
#include <thread>

namespace {

using CModel = std::unique_ptr<sample_kernels, decltype(&sample_kernels_destroy)>;

CModel c_model() { return {sample_kernels_create(nullptr), sample_kernels_destroy}; }

void expect_failure(int status, std::string_view words) {
  CHECK(status == -1);
  CHECK_MESSAGE(std::string(sample_kernels_error()).find(words) != std::string::npos, sample_kernels_error());
}

}  // namespace

TEST_CASE("C functions take a batch, the inputs by the alphabet, and the results") {
  const CModel model = c_model();
  const std::array x{1.0F, 3.0F};
  std::array<float, 2> scaled{};
  std::array<bool, 2> large{};
  REQUIRE(sample_kernels_scale(model.get(), 2, x.data(), scaled.data(), large.data()) == 0);
  CHECK(scaled == std::array{2.0F, 6.0F});
  CHECK(large == std::array{false, true});
  CHECK(sample_kernels_scale(model.get(), 0, nullptr, nullptr, nullptr) == 0);

  const std::array digits{1.0F, 2.0F, 3.0F};
  float sum = 0;
  REQUIRE(sample_kernels_state(model.get(), digits.data(), &digits[1], &digits[2], &sum) == 0);
  CHECK(sum == 1213);
}

TEST_CASE("from C, a prologue follows its state") {
  const CModel model = c_model();
  for (const float a : {0.0F, 1.0F}) {
    const float x = 1;
    float grown = 0;
    REQUIRE(sample_kernels_set_state(model.get(), "a", &a, sizeof(a)) == 0);
    REQUIRE(sample_kernels_grow(model.get(), 1, &x, &grown) == 0);
    CHECK(grown == doctest::Approx(std::exp(a)));
  }
}

TEST_CASE("from C, state is set, read, saved and loaded") {
  const CModel first = c_model();
  const CModel second = c_model();
  const std::string path = "c_\xc3\xa9.safetensors";
  const std::array bias{1.0F, 2.0F, 3.0F};
  float a = 0;
  std::array<float, 3> loaded{};
  REQUIRE(sample_kernels_set_state(first.get(), "bias", bias.data(), sizeof(bias)) == 0);
  REQUIRE(sample_kernels_descend(first.get(), nullptr) == 0);

  REQUIRE(sample_kernels_save_weights(first.get(), path.c_str()) == 0);
  REQUIRE(sample_kernels_load_weights(second.get(), path.c_str()) == 0);
  REQUIRE(sample_kernels_get_state(second.get(), "bias", loaded.data(), sizeof(loaded)) == 0);
  CHECK(loaded == bias);

  REQUIRE(sample_kernels_save_checkpoint(first.get(), path.c_str()) == 0);
  REQUIRE(sample_kernels_load_checkpoint(second.get(), path.c_str()) == 0);
  REQUIRE(sample_kernels_get_state(second.get(), "a", &a, sizeof(a)) == 0);
  CHECK(a == doctest::Approx(1.7));
  CHECK(std::filesystem::remove(path));
}

TEST_CASE("C callers get a status and a message, and the model stays usable") {
  const CModel model = c_model();
  std::array<float, 101> x{7};
  CHECK(sample_kernels_create("no such device") == nullptr);
  expect_failure(-1, "no such device");
  expect_failure(sample_kernels_descend(nullptr, nullptr), "the model is null");
  expect_failure(sample_kernels_scale(model.get(), 1, nullptr, nullptr, nullptr), "input \"x\" is null");
  expect_failure(sample_kernels_scale(model.get(), -1, x.data(), nullptr, nullptr), "at least 0");
  expect_failure(sample_kernels_scale(model.get(), 101, x.data(), nullptr, nullptr), "at most 100");
  expect_failure(sample_kernels_get_state(model.get(), "bias", x.data(), 4), "takes 12 bytes and not 4");
  expect_failure(sample_kernels_set_state(model.get(), "nothing", x.data(), 4), "no state \"nothing\"");
  expect_failure(sample_kernels_load_weights(model.get(), nullptr), "the path is null");
  expect_failure(sample_kernels_load_weights(model.get(), "nowhere"), "No such file");
  std::thread([] { CHECK(std::string(sample_kernels_error()).empty()); }).join();

  REQUIRE(sample_kernels_scale(model.get(), 1, x.data(), x.data(), nullptr) == 0);
  CHECK(x[0] == 14);
}

TEST_CASE("C functions take each run-time size, by the alphabet") {
  const CModel model = c_model();
  const std::array grid{1.0F, 3.0F, 4.0F};
  std::array<float, 4> result{};
  REQUIRE(sample_kernels_shrink(model.get(), 3, 1, grid.data(), result.data()) == 0);
  CHECK(result == std::array{12.0F, 11.5F, 10.5F, 10.0F});
  expect_failure(sample_kernels_shrink(model.get(), -1, 1, grid.data(), result.data()), "columns");
}
