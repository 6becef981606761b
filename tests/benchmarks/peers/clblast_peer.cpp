// benchmark_clblast WORKLOAD
// Times CLBlast's float matmul as it is installed, on the device and in the way that steps.cpp times ours. It writes
// nothing for other workloads.
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast.h>

#include <cmath>
#include <fusegrad/core/format.hpp>
#include <fusegrad/runtime/array.hpp>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

#include "../timing.hpp"

namespace fg = fusegrad;

namespace {

struct MatmulSize {
  std::size_t rows;
  std::size_t columns;
  std::size_t depth;
};

/// The relative Euclidean error in 16 of the rows, against sums in double.
double error_of(const std::vector<float>& a, const std::vector<float>& b, const std::vector<float>& c,
                MatmulSize size) {
  double errors = 0;
  double squares = 0;
  for (std::size_t sample = 0; sample < 16; ++sample) {
    const std::size_t i = sample * (size.rows - 1) / 15;
    for (std::size_t j = 0; j < size.columns; ++j) {
      const float* const row = &a[i * size.depth];
      const double want = std::inner_product(row, row + size.depth, &b[j * size.depth], 0.0, std::plus(),
                                             [](double x, double y) { return x * y; });
      errors += std::pow(c[(i * size.columns) + j] - want, 2);
      squares += want * want;
    }
  }
  return std::sqrt(errors / squares);
}

void measure(const fg::Device& device, const std::string& name, MatmulSize size) {
  auto draw = [random = std::mt19937(1)](std::size_t count) mutable {
    std::normal_distribution<float> normal;
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return normal(random); });
    return values;
  };
  const std::vector<float> left = draw(size.rows * size.depth);
  const std::vector<float> right = draw(size.columns * size.depth);
  const fg::Array a(device, left);
  const fg::Array b(device, right);
  const fg::Array c(device, std::vector<float>(size.rows * size.columns));

  using clblast::Layout::kRowMajor;
  using enum clblast::Transpose;
  const auto require = [](clblast::StatusCode status) {
    if (status == clblast::StatusCode::kSuccess) return;
    throw std::runtime_error(fmt::format("CLBlast failed with status {}", static_cast<int>(status)));
  };
  // Without scratch space of ours, each call would allocate its own.
  cl_command_queue queue = device.native_queue();
  std::size_t bytes = 0;
  require(clblast::GemmTempBufferSize<float>(kRowMajor, kNo, kYes, size.rows, size.columns, size.depth, 0, size.depth,
                                             0, size.depth, 0, size.columns, &queue, bytes));
  const auto scratch = fg::Array<std::uint8_t>::zeros(device, {static_cast<std::int64_t>(bytes)});
  const auto multiply = [&] {
    require(clblast::Gemm(kRowMajor, kNo, kYes, size.rows, size.columns, size.depth, 1.0F, a.native_buffer(), 0,
                          size.depth, b.native_buffer(), 0, size.depth, 0.0F, c.native_buffer(), 0, size.columns,
                          &queue, nullptr, scratch.native_buffer()));
  };

  const double first = benchmark::seconds_each(device, 1, multiply);
  const double seconds = benchmark::median_seconds(device, multiply);
  fmt::print(R"({{"peer": "clblast", "workload": "{}", "precision": "fp32", "step_us": {:.1f}, )"
             R"("first_step_s": {:.2f}, "device_mib": {:.1f}, "rel_error": {:.1e}}})"
             "\n",
             name, seconds * 1e6, first, static_cast<double>(device.usage().bytes) / (1 << 20),
             error_of(left, right, c.to_vector(), size));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("name one workload");
  const std::string name = argv[1];
  const fg::Device device = fg::Device::best();
  const bool on_gpu = device.target().kind != fg::TargetKind::cpu;
  if (name == "gemm") measure(device, name, on_gpu ? MatmulSize{4096, 4096, 4096} : MatmulSize{1024, 1024, 1024});
  if (name == "gemm-odd") measure(device, name, on_gpu ? MatmulSize{4093, 4099, 4091} : MatmulSize{1021, 1031, 1019});
} catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 1;
}
