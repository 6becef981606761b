// Times whole steps, and writes a JSON line for each. run.sh is the command to use.
#include <CLI/CLI.hpp>
#include <benchmark_kernels.hpp>
#include <fusegrad/core/format.hpp>
#include <map>

#include "accuracy.hpp"
#include "inputs.hpp"
#include "stub_entries.hpp"
#include "timing.hpp"

namespace benchmark {
namespace {

struct Request {
  fg::Precision precision = fg::Precision::fp32;
  std::string form = "fusegrad";
  bool explain = false;
  bool tune = false;
  std::optional<fg::Stage> print;
};

struct Stub : BenchmarkKernels {
  using BenchmarkKernels::BenchmarkKernels;
  using BenchmarkKernels::entry_point;
};

/// None if the stub does not hold the workload. A CPU computes in float at every precision.
std::optional<fg::Executable> from_stub(const fg::Device& device, const std::string& name, bool on_gpu,
                                        fg::Precision precision) {
  const std::vector<StubEntry> entries = stub_entries();
  const auto found = std::ranges::find_if(entries, [&](const StubEntry& held) {
    return held.entry.name == name && held.on_gpu == on_gpu && (!on_gpu || held.precision == precision);
  });
  if (found == entries.end()) return std::nullopt;
  return Stub(device).entry_point(static_cast<std::size_t>(found - entries.begin()));
}

/// From a row on the host to its result on the host, one call at a time.
void print_latency(const fg::Executable& step) {
  std::vector<fg::Binding> on_host;
  for (const fg::plan::Port& port : step.inputs()) {
    const auto count = static_cast<std::size_t>(fg::element_count(port.type.shape).at(1));
    on_host.emplace_back(port.name, std::vector<float>(count, 0.5F));
  }
  std::vector<double> times(10'000);
  for (double& time : times) {
    time = seconds_each(step.device(), 1, [&] { (void)fg::Array<float>(step.run(on_host).front()).to_vector(); });
  }
  std::ranges::sort(times);
  fmt::print(stderr, "host to host: median {:.1f} us, 99th percentile {:.1f} us\n", times[times.size() / 2] * 1e6,
             times[times.size() * 99 / 100] * 1e6);
}

void measure(const fg::Device& device, const Entry& entry, const Request& request) {
  const bool on_gpu = device.target().kind != fg::TargetKind::cpu;
  const Workload workload = entry.workload(on_gpu, request.precision);
  fg::CompileOptions options{.precision = request.precision};
  if (request.form == "fusegrad-gpu") options.target = fg::TargetKind::gpu;
  if (request.form == "fusegrad-gpu" && !on_gpu && !request.print) return;  // it is not made for speed on a CPU
  if (request.print) {
    options.batch = workload.batch;
    options.sizes = workload.named;
    fmt::print("{}", fg::pipeline::print(*request.print, workload.step, device.target(options), options));
    return;
  }

  if (request.explain) {
    const fg::AnyProgram program(device, workload.step, options);
    fmt::print("{}", to_string(program.explain(random_inputs(program, workload))));
    return;
  }

  if (request.tune) {
    const fg::AnyProgram program(device, workload.step, options);
    const std::vector<fg::Binding> inputs = random_inputs(program, workload);
    const double seconds = seconds_each(device, 1, [&] { options.tuning = program.tune(inputs); });
    fmt::print(stderr, "tuned in {:.0f} s: {} choices changed\n", seconds, options.tuning.choices.size());
  }

  std::optional<fg::Executable> step;
  double first = seconds_each(device, 1, [&] {
    step = request.form == "fusegrad-stub" ? from_stub(device, entry.name, on_gpu, request.precision)
                                           : fg::AnyProgram(device, workload.step, options);
  });
  if (!step) return;
  const std::vector<fg::Binding> bindings = random_inputs(*step, workload);
  std::vector<fg::AnyArray> outputs;
  first += seconds_each(device, 1, [&] { outputs = step->run(bindings); });
  const double mebibytes = static_cast<double>(device.usage().bytes) / (1 << 20);
  const std::vector<fg::AnyArray> results = results_of(*step, workload.step, std::exchange(outputs, {}));

  const double seconds = median_seconds(device, [&] { step->run(bindings); });
  if (workload.is_interactive) print_latency(*step);

  const auto error_against = [&](fg::ElementType real) {
    const fg::ir::Graph reference = reference_of(entry.workload(on_gpu, request.precision).step, real);
    return worst_error(device, results, run_reference(device, reference, bindings));
  };
  // Among millions of ReLUs a few lie within a float's rounding of their kink, and only float can agree on those.
  double error = device.supports_double() ? error_against(fg::ElementType::float64) : INFINITY;
  if (request.precision == fg::Precision::fp32 && error > 1e-5)
    error = std::min(error, error_against(fg::ElementType::float32));
  fmt::print(R"({{"peer": "{}", "workload": "{}", "precision": "{}", "step_us": {:.1f}, "first_step_s": {:.2f}, )"
             R"("launches": {}, "device_mib": {:.1f}, "rel_error": {}}})"
             "\n",
             request.form, entry.name, name_of(request.precision), seconds * 1e6, first, step->launches(), mebibytes,
             std::isfinite(error) ? fmt::format("{:.1e}", error) : "1e999");
}

int run(int argc, char** argv) {
  using enum fg::Precision;
  using enum fg::Stage;
  const std::vector<Entry> entries = all_workloads();
  std::vector<std::string> known(entries.size());
  std::ranges::transform(entries, known.begin(), &Entry::name);
  const std::map<std::string, fg::Precision> precisions{{"fp32", fp32}, {"tf32", tf32}, {"bf16", bf16}};
  const std::map<std::string, fg::Stage> stages{{"graph", graph}, {"simplified", simplified}, {"groups", groups},
                                                {"tiles", tiles}, {"source", source},         {"plan", plan}};
  Request request;
  std::vector<std::string> names;
  bool list = false;
  CLI::App app("Times whole steps");
  app.add_flag("--list", list, "List the workloads and exit");
  app.add_option("--precision", request.precision, "The precision of matmuls")
      ->transform(CLI::CheckedTransformer(precisions));
  app.add_option("--form", request.form, "The device's own target, the portable gpu target, or a stub")
      ->check(CLI::IsMember({"fusegrad", "fusegrad-gpu", "fusegrad-stub"}));
  app.add_flag("--explain", request.explain, "Print each kernel's time and roofline instead of timing the step");
  app.add_flag("--tune", request.tune, "Run the tuner first");
  app.add_option("--print", request.print, "Print a stage of the compiler instead of timing the step")
      ->transform(CLI::CheckedTransformer(stages));
  app.add_option("workloads", names, "The workloads to time")->check(CLI::IsMember(known));
  CLI11_PARSE(app, argc, argv);

  for (const Entry& entry : entries) {
    const bool wanted = names.empty() ? !entry.by_name_only : std::ranges::count(names, entry.name) > 0;
    if (!wanted) continue;
    list ? fmt::print("{}\n", entry.name) : measure(fg::Device::best(), entry, request);
  }
  return 0;
}

}  // namespace
}  // namespace benchmark

int main(int argc, char** argv) try { return benchmark::run(argc, argv); } catch (const std::exception& error) {
  std::fputs((std::string(error.what()) + "\n").c_str(), stderr);
  return 1;
}
