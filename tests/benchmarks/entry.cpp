#include "entry.hpp"

#include "loop_workloads.hpp"

namespace benchmark {

std::vector<Entry> all_workloads() {
  std::vector<Entry> entries = workloads();
  std::ranges::move(loop_workloads(), std::back_inserter(entries));
  return entries;
}

}  // namespace benchmark
