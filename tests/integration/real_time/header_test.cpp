#include <agent.hpp>
#include <agent_cpp.hpp>
#include <bit>
#include <cpp_writer.hpp>
#include <fusegrad/copy_weights.hpp>
#include <fusegrad/fusegrad.hpp>
#include <support/expect.hpp>

#include "model.hpp"

namespace real_time {
namespace {

using fg::Shape;
using support::expect_close;
using support::Reals;
using Code = AgentCpp::Status::Code;

Reals reals(std::span<const float> values) { return {values.begin(), values.end()}; }

std::array<float, 16> wave(float frequency) {
  std::array<float, 16> values{};
  for (float phase = 0; float& value : values) value = std::sin(phase += frequency);
  return values;
}

std::vector<std::byte> all_state_of(const AgentCpp& agent) {
  std::vector<std::byte> bytes;
  for (const AgentCpp::Tensor& tensor : AgentCpp::tensors)
    std::ranges::copy(agent.get<std::byte>(tensor.name), std::back_inserter(bytes));
  return bytes;
}

TEST_CASE("a recurrent network runs a sample at a time, and in place") {
  const Models models;
  fg::reseed(models, 5);
  AgentCpp agent;
  fg::copy_weights(fg::weights_of(models), agent);
  const fg::Input<"x", Shape<1, 16, 1>> x;
  std::array<float, 16> samples = wave(0.7F);
  const auto [whole] = fg::compile(fg::Device::best(), models.out(models.memory(x).output))(x.bind(samples));
  const Reals wanted = reals(whole.to_vector());

  for (float& sample : samples)
    REQUIRE(agent.play(std::span<float, 1>(&sample, 1), std::span<float, 1>(&sample, 1)).ok());
  expect_close(reals(samples), wanted);
  REQUIRE(agent.set("h", std::array<float, 8>{}).ok());
  REQUIRE(agent.set("c", std::array<float, 8>{}).ok());
  agent.play(std::array{wave(0.7F)[0]}, std::span(samples).first<1>());
  expect_close({samples[0]}, {wanted[0]});
}

TEST_CASE("it learns as the stub does, and predicts with what it has learned") {
  const Agent stub(fg::Device::best());
  AgentCpp agent;
  CHECK(reals(agent.get("classes.bias")) == Reals{0.25, -1, 3});
  std::array<float, 3> logits{};
  for (int step = 0; step < 6; ++step) {
    const std::array<float, 16> x = wave(static_cast<float>(step + 1));
    std::array<float, 1> loss{};
    REQUIRE(agent.learn(std::array{step % 3}, x, loss).ok());
    expect_close(reals(loss), reals(std::get<0>(stub.learn({.label = {step % 3}, .x = x})).to_vector()));
    agent.predict(x, logits);
    expect_close(reals(logits), reals(std::get<0>(stub.predict({.x = x})).to_vector()));
  }

  const Agent other(fg::Device::best());
  fg::copy_weights(agent, other.weights());
  expect_close(reals(std::get<0>(other.predict({.x = wave(6)})).to_vector()), reals(logits));
  agent.reset();
  CHECK(all_state_of(agent) == all_state_of(AgentCpp()));
  REQUIRE(agent.set("hidden.weight", std::vector<float>(std::size_t{16} * 24)).ok());
  REQUIRE(agent.set("hidden.bias", std::vector<float>(24)).ok());
  agent.predict(wave(1), logits);
  CHECK(reals(logits) == Reals{0.25, -1, 3});
}

TEST_CASE("a call that fails says why, and changes nothing") {
  AgentCpp agent;
  const std::vector<std::byte> before = all_state_of(agent);
  std::array<float, 1> loss{7};
  std::array<bool, 1> is_positive{false};
  const auto expect = [&](AgentCpp::Status status, Code code, std::string_view words) {
    CHECK(status.code == code);
    CHECK_MESSAGE(std::string_view(status.message).find(words) != std::string_view::npos, std::string(status.message));
    CHECK(all_state_of(agent) == before);
    CHECK(loss[0] == 7);
    CHECK_FALSE(is_positive[0]);
  };
  expect(agent.learn(std::array{3}, wave(1), loss), Code::out_of_range, "label is not in [0, 3)");
  expect(agent.learn(std::array{-1}, wave(1), loss), Code::out_of_range, "label");
  expect(agent.learn(std::array{1}, wave(support::inf), loss), Code::not_finite, "is not finite");
  expect(agent.scale(std::array{10.0F}, is_positive), Code::not_finite,
         "the update of \"\"*/\n#error \\\"");  // only 10^39
  expect(agent.set("third", loss), Code::bad_name, "name");
  expect(agent.set<double>("first", std::array{1.0}), Code::bad_name, "element type");
  expect(agent.set("first", loss), Code::bad_size, "number of elements");

  CHECK(agent.scale(std::array{9.0F}, is_positive).ok());
  CHECK(is_positive[0]);
  CHECK(reals(agent.get("first")) == Reals{2, 3});
}

TEST_CASE("tanh is within 5 ulp and sigmoid within 8, at floats of every size") {
  constexpr float least = std::numeric_limits<float>::min();
  const auto is_within = [](double ulps, float got, double want) {
    const double ulp = std::ldexp(1.0, std::ilogb(std::max<double>(std::abs(want), least)) - 23);
    return std::isnan(want) ? std::isnan(got) : std::abs(got - want) <= ulps * ulp;
  };
  AgentCpp agent;
  std::array<float, 16> x{support::inf, -support::inf, 0, -87.3F, -87.5F, 88};
  std::array<float, 16> tanh{};
  std::array<float, 16> sigmoid{};
  std::vector<float> misses;
  for (std::uint32_t bits = 0, round = 0; round < 1U << 15U; ++round) {
    agent.squash(x, tanh, sigmoid);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double wanted = 1 / (1 + std::exp(-double{x[i]}));
      const bool is_flushed = wanted < least && sigmoid[i] == 0;
      if (!is_within(5, tanh[i], std::tanh(double{x[i]})) || !(is_flushed || is_within(8, sigmoid[i], wanted)))
        misses.push_back(x[i]);
      x[i] = std::bit_cast<float>(bits += 8191);
    }
  }
  CHECK_MESSAGE(misses.empty(), misses.size(), " miss, the first at ", misses[0]);
}

TEST_CASE("every elementary function agrees with the interpreter") {
  std::array<float, 16> x{};
  for (float next = -1; float& value : x) value = next += 0.1171875F;
  const auto [wanted, states] = fg::check::interpret(every_function(fg::Input<"x", Shape<16>>()), {{"x", reals(x)}});
  std::array<float, (35 * 16) + 1 + (2 * 9)> results{};
  REQUIRE(AgentCpp().every_function(x, results).ok());
  expect_close(reals(results), fg::check::to_reals(wanted.at(0).elements));
}

TEST_CASE("weights move only between equal models") {
  const Models models;
  AgentCpp agent;
  const auto expect_refusal = [&](fg::ErrorCode code, std::string_view words, const fg::Weights& weights) {
    support::expect_error(code, {words}, [&] { fg::copy_weights(weights, agent); });
    support::expect_error(code, {words}, [&] { fg::copy_weights(agent, weights); });
    CHECK(all_state_of(agent) == all_state_of(AgentCpp()));
  };
  expect_refusal(fg::ErrorCode::bad_binding, "no weight \"weight\"", fg::weights_of(models.out));
  fg::Weights weights = fg::weights_of(models);
  weights.members.back().cell = weights.members.front().cell;
  expect_refusal(fg::ErrorCode::shape_mismatch, "\"classes.bias\" is float32[32, 1], and in the C++ header float32[3]",
                 weights);
  weights.members.pop_back();
  expect_refusal(fg::ErrorCode::bad_binding, "only the C++ header has the weight \"classes.bias\"", weights);
}

TEST_CASE("what cannot be plain C++ is refused by name") {
  const auto expect_refusal = [](fg::ErrorCode code, std::string_view words, const auto& output) {
    fg::Kernels kernels;
    kernels.add("odd", output);
    support::expect_error(code, {"entry point \"odd\"", words}, [&] { fg::codegen::cpp_header(kernels, "model"); });
  };
  expect_refusal(fg::ErrorCode::invalid_option, "sizes must give n", fg::Input<"x", Shape<fg::dyn_dim<"n">>>() + 1);
  const fg::Input<"y", Shape<>> y;
  const fg::Input<"count", Shape<>, int> count;
  const auto slope_after = [&](const auto& steps) {
    return fg::grad(
        fg::while_loop(y, steps, [](const auto& z) { return z > 1; }, [](const auto& z) { return z / 2; }), y);
  };
  expect_refusal(fg::ErrorCode::unsupported, "fg::minimum(count, 100)", slope_after(count));
  fg::Kernels bounded;
  bounded.add("slope", slope_after(fg::minimum(count, 100)));
  CHECK_NOTHROW(fg::codegen::cpp_header(bounded, "model"));
  using Pair = fg::Tensor<Shape<2>>;
  const fg::Kernel<Pair(Pair)> swap{.name = "swap", .source = "kernel void swap() {}", .global = {2}};
  expect_refusal(fg::ErrorCode::unsupported, "kernel \"swap\"", swap(fg::Input<"x", Shape<2>>()));
}

}  // namespace
}  // namespace real_time
