// Times whole steps, and writes a JSON line for each. run.sh is the command to use.
#include <CLI/CLI.hpp>
#include <benchmark_kernels.hpp>
#include <fusegrad/core/format.hpp>
#include <map>
#include <random>

#include "accuracy.hpp"
#include "stub_entries.hpp"
#include "timing.hpp"

namespace benchmark {
namespace {

struct Request {
  fg::Precision precision = fg::Precision::fp32;
  std::string form = "fusegrad";
  bool profile = false;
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

std::vector<fg::Binding> random_inputs(const fg::Executable& step, const Workload& workload) {
  std::mt19937 random(1);
  std::vector<fg::Binding> bindings;
  for (const fg::plan::Port& port : step.inputs()) {
    const fg::Dims shape = fg::at_batch(port.type.shape, workload.batch);
    const auto bind = [&](auto distribution) {
      std::vector<decltype(distribution(random))> values(static_cast<std::size_t>(fg::element_count(shape).factor()));
      std::ranges::generate(values, [&] { return distribution(random); });
      bindings.emplace_back(port.name, fg::Array(step.device(), values, shape));
    };
    if (fg::is_real(port.type.element)) {
      bind(std::normal_distribution<float>());
    } else {
      bind(std::uniform_int_distribution<int>(0, static_cast<int>(workload.classes) - 1));
    }
  }
  return bindings;
}

void print_profile(const fg::Executable& step, std::span<const fg::Binding> bindings) {
  std::vector<std::vector<fg::LaunchTime>> runs(15);
  std::ranges::generate(runs, [&] { return step.profile(bindings); });
  for (std::size_t launch = 0; launch < runs[0].size(); ++launch) {
    std::vector<double> times(runs.size());
    std::ranges::transform(runs, times.begin(), [&](const auto& run) { return run[launch].microseconds; });
    fmt::print(stderr, "{:10.1f} us  {}\n", median(times), runs[0][launch].kernel);
  }
}

void measure(const fg::Device& device, const Entry& entry, const Request& request) {
  const bool on_gpu = device.target().kind != fg::TargetKind::cpu;
  const Workload workload = entry.make(on_gpu);
  fg::CompileOptions options{.precision = request.precision};
  if (request.form == "fusegrad-gpu") options.target = fg::TargetKind::gpu;
  if (request.form == "fusegrad-gpu" && !on_gpu && !request.print) return;  // it is not made for speed on a CPU
  if (request.print) {
    options.batch = workload.batch;
    fmt::print("{}", fg::opencl::print(*request.print, workload.step, device.target(options), options));
    return;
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
  const std::vector<fg::check::Reals> results = results_of(*step, workload.step, std::exchange(outputs, {}));

  const double seconds = median_seconds(device, [&] { step->run(bindings); });
  const double mebibytes = static_cast<double>(device.usage().bytes) / (1 << 20);
  if (request.profile) print_profile(*step, bindings);

  const fg::ElementType real = device.supports_double() ? fg::ElementType::float64 : fg::ElementType::float32;
  const fg::AnyProgram reference(device, reference_of(entry.make(on_gpu).step, real), {.fuse = false});
  const double error = worst_error(results, reference.run(bindings));
  fmt::print(R"({{"peer": "{}", "workload": "{}", "precision": "{}", "step_us": {:.1f}, "first_step_s": {:.2f}, )"
             R"("launches": {}, "device_mib": {:.1f}, "rel_error": {}}})"
             "\n",
             request.form, entry.name, name_of(request.precision), seconds * 1e6, first, step->launches(), mebibytes,
             std::isfinite(error) ? fmt::format("{:.1e}", error) : "1e999");
}

int run(int argc, char** argv) {
  using enum fg::Precision;
  using enum fg::Stage;
  const std::vector<Entry> entries = workloads();
  std::vector<std::string> known(entries.size());
  std::ranges::transform(entries, known.begin(), &Entry::name);
  const std::map<std::string, fg::Precision> precisions{{"fp32", fp32}, {"tf32", tf32}, {"bf16", bf16}};
  const std::map<std::string, fg::Stage> stages{{"graph", graph}, {"simplified", simplified}, {"groups", groups},
                                                {"tiles", tiles}, {"source", source},         {"plan", plan}};
  Request request;
  std::vector<std::string> names;
  bool list = false;
  CLI::App app("Times whole steps");
  app.add_flag("--list", list, "Only name the workloads");
  app.add_option("--precision", request.precision)->transform(CLI::CheckedTransformer(precisions));
  app.add_option("--form", request.form)->check(CLI::IsMember({"fusegrad", "fusegrad-gpu", "fusegrad-stub"}));
  app.add_flag("--profile", request.profile, "Also list the time of each launch");
  app.add_option("--print", request.print, "Show a stage instead")->transform(CLI::CheckedTransformer(stages));
  app.add_option("workloads", names)->check(CLI::IsMember(known));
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
