#include "entry.hpp"

#include "loop_workloads.hpp"
#include "models/models.hpp"

namespace benchmark {

std::vector<Entry> all_workloads() {
  std::vector<Entry> entries = workloads();
  for (const auto more : {loop_workloads, vision_models, science_models, sequence_models, domain_models, mapped_models})
    std::ranges::move(more(), std::back_inserter(entries));
  return entries;
}

}  // namespace benchmark
