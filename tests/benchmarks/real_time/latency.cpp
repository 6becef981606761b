// latency weights|time: writes the weights into the working folder for export.py, or times single calls of the three
// forms of each model, once their results are seen to agree.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>

#include "eigen.hpp"
#include "onnx_runtime.hpp"

namespace {

using Call = std::function<void(const float* x, float* y)>;
using Clock = std::chrono::steady_clock;

constexpr std::size_t rows = 64;
constexpr std::size_t widest_input = 17;
constexpr std::size_t widest_output = 102;

struct Form {
  const char* name;
  Call call;
  std::vector<double> nanoseconds{};

  [[nodiscard]] double quantile(double share) const {
    return nanoseconds[static_cast<std::size_t>(share * static_cast<double>(nanoseconds.size()))];
  }
};

void write_weights(const auto& model) {
  for (const auto& tensor : model.tensors) {
    const std::span<const float> values = model.get(tensor.name);
    std::ofstream(std::string(tensor.name), std::ios::binary)
        .write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size_bytes()));
  }
}

void require_agreement(std::span<const Form> forms, std::span<const float> inputs) {
  for (std::size_t row = 0; row < rows; ++row) {
    std::vector<std::array<float, widest_output>> results(forms.size());
    for (std::size_t i = 0; i < forms.size(); ++i) {
      forms[i].call(&inputs[row * widest_input], results[i].data());
      if (!std::ranges::equal(results[i], results[0], [](float a, float b) { return std::abs(a - b) < 1e-5F; }))
        throw std::runtime_error(std::string(forms[i].name) + " gives other results");
    }
  }
}

/// The forms take turns, so that a slow spell of the machine hits them alike. The clock's own time is taken off.
void compare(const char* model, std::vector<Form> forms) {
  constexpr int turns = 20;
  constexpr std::size_t calls = 10000;
  std::vector<float> inputs(rows * widest_input);
  std::ranges::generate(inputs, [random = std::mt19937(), normal = std::normal_distribution<float>()]() mutable {
    return normal(random);
  });
  require_agreement(forms, inputs);
  forms.push_back({"nothing", [](const float* /*x*/, float* /*y*/) {}});
  std::array<float, widest_output> y{};
  for (int turn = 0; turn < turns; ++turn) {
    for (Form& form : forms) {
      for (std::size_t i = 0; i < calls / 10; ++i) form.call(inputs.data(), y.data());  // wakes the vector units
      for (std::size_t i = 0; i < calls; ++i) {
        const Clock::time_point start = Clock::now();
        form.call(&inputs[i % rows * widest_input], y.data());
        form.nanoseconds.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count());
      }
    }
  }
  for (Form& form : forms) std::ranges::sort(form.nanoseconds);
  const double clock = forms.back().quantile(0.5);
  for (const Form& form : std::span(forms).first(forms.size() - 1))
    std::printf("%-9s %-13s median %6.0f ns, 99.9%% %6.0f ns\n", model, form.name, form.quantile(0.5) - clock,
                form.quantile(0.999) - clock);
}

template <std::size_t inputs, std::size_t outputs>
Call with_spans(auto entry) {
  return [entry](const float* x, float* y) {
    entry(std::span<const float, inputs>(x, inputs), std::span<float, outputs>(y, outputs));
  };
}

}  // namespace

int main(int argc, char** argv) try {
  static LstmCpp lstm;
  static ControllerCpp policy;
  if (argc > 1 && argv[1] == std::string_view("weights")) {
    write_weights(lstm);
    write_weights(policy);
    return 0;
  }
  static by_hand::Lstm eigen_lstm(lstm);
  static by_hand::Controller eigen_policy(policy);
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  const auto run = [&](const char* model, const Call& own, const Call& eigen) {
    OnnxModel onnx(environment, std::string(model) + ".onnx");
    compare(model, {{"fusegrad", own}, {"Eigen", eigen}, {"ONNX Runtime", std::ref(onnx)}});
  };
  run("lstm", with_spans<1, 1>([](auto x, auto y) { lstm.step(x, y); }),
      [](const float* x, float* y) { eigen_lstm.step(x, y); });
  run("policy", with_spans<17, 6>([](auto x, auto y) { policy.act(x, y); }),
      [](const float* x, float* y) { eigen_policy.act(x, y); });
  run("jacobian", with_spans<17, 102>([](auto x, auto y) { policy.jacobian(x, y); }),
      [](const float* x, float* y) { eigen_policy.jacobian(x, y); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
