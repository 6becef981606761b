// Trains random architectures, and lists each kernel that takes over 2% of its step and over 3 times its roofline.
#include <CLI/CLI.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/fusegrad.hpp>
#include <map>

#include "architectures.hpp"
#include "inputs.hpp"

namespace benchmark {
namespace {

/// Returns how many kernels it has listed.
int list_cliffs(const fg::Device& device, unsigned seed, fg::Precision precision) {
  constexpr double least_share = 0.02;
  constexpr double most_ratio = 3;
  Architecture architecture(seed, device.target().kind == fg::TargetKind::cpu ? 16 : 1);
  const std::string_view kind = architecture.kind();
  const Workload workload = std::move(architecture).step();
  const fg::AnyProgram program(device, workload.step, {.precision = precision});
  const fg::Explanation explanation = program.explain(random_inputs(program, workload));
  double time = 0;
  double roofline = 0;
  for (const fg::KernelExplanation& kernel : explanation.kernels) {
    time += kernel.microseconds;
    roofline += kernel.roofline_microseconds;
  }
  fmt::print("seed {}, {}: {:.0f} us, roofline {:.0f}\n", seed, kind, time, roofline);
  int count = 0;
  for (const fg::KernelExplanation& kernel : explanation.kernels) {
    if (kernel.microseconds <= std::max(least_share * time, most_ratio * kernel.roofline_microseconds)) continue;
    fmt::print("  {:.0f} us, roofline {:.0f}: {} ({})\n", kernel.microseconds, kernel.roofline_microseconds,
               kernel.name, fmt::join(kernel.schedules, ", "));
    ++count;
  }
  return count;
}

int run(int argc, char** argv) {
  using enum fg::Precision;
  const std::map<std::string, fg::Precision> precisions{{"fp32", fp32}, {"tf32", tf32}, {"bf16", bf16}};
  fg::Precision precision = fp32;
  unsigned first = 0;
  unsigned count = 50;
  CLI::App app("Lists the slow kernels of random architectures");
  app.add_option("--precision", precision, "The precision of matmuls")->transform(CLI::CheckedTransformer(precisions));
  app.add_option("first", first, "The first seed");
  app.add_option("count", count, "How many models to draw");
  CLI11_PARSE(app, argc, argv);

  const fg::Device device = fg::Device::best();
  int clean = 0;
  for (unsigned seed = first; seed < first + count; ++seed) clean += list_cliffs(device, seed, precision) == 0 ? 1 : 0;
  fmt::print("{} of {} models have no such kernel\n", clean, count);
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try { return benchmark::run(argc, argv); } catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 1;
}
