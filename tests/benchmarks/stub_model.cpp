#include <fusegrad/kernels.hpp>

#include "stub_entries.hpp"

void define_kernels(fusegrad::Kernels& kernels) {
  for (const auto& [entry, on_gpu, precision] : benchmark::stub_entries()) {
    const benchmark::Workload workload = entry.workload(on_gpu, precision);
    kernels.options = {.batch = workload.batch, .precision = precision, .size_classes = false};
    kernels.add(entry.name + (on_gpu ? "_gpu_" : "_cpu_") + std::string(name_of(precision)), workload.step);
  }
}
