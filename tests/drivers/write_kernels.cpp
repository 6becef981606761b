// write_kernels CHIP [WORKLOAD...]
// Prints the kernels that a GPU would get for the benchmark, at run time and from a stub. Each is a program of its own,
// after a line that starts with "//// ". spills.py compiles them.
#include <benchmarks/entry.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/kernel/passes.hpp>
#include <fusegrad/kernel/printer.hpp>
#include <fusegrad/plan/variants.hpp>
#include <fusegrad/program/generate.hpp>
#include <map>
#include <set>

namespace {

namespace fg = fusegrad;

/// As the drivers describe an MI210, an RX 6900 XT, an RX 7900 XTX, an Arc A770 and an RTX 3090.
fg::Target target_of(const std::string& chip) {
  using enum fg::GpuFamily;
  constexpr fg::TargetKind gpu = fg::TargetKind::gpu;
  const std::map<std::string, fg::Target> chips{
      {"gfx90a", {gpu, 256, 64 << 10, 1024, 4, 104, true, 0, 1, cdna}},
      {"gfx1030", {gpu, 256, 64 << 10, 1024, 4, 40, true, 0, 1, rdna}},
      {"gfx1100", {gpu, 256, 64 << 10, 1024, 4, 48, true, 0, 1, rdna}},
      {"dg2", {gpu, 1024, 64 << 10, 2048, 4, 32, true, 0, 1, xe}},
      {"sm_86", {fg::TargetKind::nvidia, 1024, fg::plan::nvidia_local_bytes, 4352, 4, 82, true, 8, 82, sm_86}}};
  return chips.at(chip);
}

fg::Target variant_for(const fg::Target& device) {
  std::vector<fg::Target> variants = fg::pipeline::typical_targets();
  std::erase_if(variants, [&](const fg::Target& variant) { return !fg::plan::runs_on(variant, device); });
  return std::ranges::max(variants, {}, [&](const fg::Target& variant) { return fg::plan::merit(variant, device); });
}

/// Passes over a kernel that differs from an earlier one only in names.
class Writer {
 public:
  bool has_double = true;

  void write(const benchmark::Entry& entry, std::string_view form, const fg::Target& target, fg::Precision precision) {
    const benchmark::Workload workload = entry.workload(true, precision);
    fg::kir::Module module = fg::pipeline::kernels_of(
        workload.step, target, {.precision = precision, .batch = workload.batch, .sizes = workload.named});
    if (module.needs_double && !has_double) return;
    const std::vector<fg::kir::Definition> library = module.definitions;
    for (const fg::kir::Function& kernel : std::exchange(module.functions, {})) {
      const auto is_equal = [&](const fg::kir::Function& other) { return are_equivalent(kernel, other); };
      std::vector<fg::kir::Function>& alike = written_[hash_of(kernel)];
      if (std::ranges::any_of(alike, is_equal)) continue;
      module.functions = {alike.emplace_back(kernel)};
      module.functions[0].comment.clear();
      link(module, [&](const std::string& name) {
        const auto found = std::ranges::find(library, name, &fg::kir::Definition::name);
        return found == library.end() ? std::nullopt : std::optional(*found);
      });
      fmt::print("//// {} {} {} {}\n{}\n", entry.name, form, name_of(precision), kernel.name, to_source(module));
    }
  }

 private:
  std::map<std::size_t, std::vector<fg::kir::Function>> written_;
};

}  // namespace

int main(int argc, char** argv) try {
  using enum fg::Precision;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const fg::Target device = target_of(arguments.at(0));
  const std::set<std::string> chosen(arguments.begin() + 1, arguments.end());
  Writer writer;
  writer.has_double = device.family != fg::GpuFamily::xe;
  for (const benchmark::Entry& entry : benchmark::all_workloads()) {
    if (!chosen.empty() && !chosen.contains(entry.name)) continue;
    for (const fg::Precision precision : {fp32, tf32, bf16}) {
      if (precision != fp32 && device.kind != fg::TargetKind::nvidia) continue;
      writer.write(entry, "compiled", device, precision);
      if (!entry.by_name_only) writer.write(entry, "stub", variant_for(device), precision);
    }
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
