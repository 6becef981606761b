// Which workloads the benchmark's stub holds, in the order of its entry points.
#pragma once

#include "entry.hpp"

namespace benchmark {

struct StubEntry {
  Entry entry;
  bool on_gpu;
  fg::Precision precision;
};

inline std::vector<StubEntry> stub_entries() {
  using enum fg::Precision;
  std::vector<StubEntry> entries;
  for (const Entry& entry : all_workloads()) {
    if (entry.by_name_only || (BENCHMARK_STUB_FOR_ALL == 0 && entry.name != "mlp")) continue;
    entries.insert(entries.end(),
                   {{entry, false, fp32}, {entry, true, fp32}, {entry, true, tf32}, {entry, true, bf16}});
  }
  return entries;
}

}  // namespace benchmark
