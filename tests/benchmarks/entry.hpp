// A workload, and the list of all. Their definitions are slow to compile, so no header that others include has those.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/language.hpp>
#include <fusegrad/plan/target.hpp>
#include <string>
#include <vector>

namespace benchmark {

namespace fg = fusegrad;

struct Workload {
  fg::ir::Graph step;
  std::int64_t batch = 1;
  std::int64_t classes = 0;     ///< Integer inputs are drawn below this.
  std::string in_unit_cube{};   ///< The name of an input that is uniform in [0, 1). Other reals are normal.
  bool is_interactive = false;  ///< Whether someone waits for each single result.
  fg::Sizes named{};            ///< The other run-time sizes.

  [[nodiscard]] fg::SizeValues sizes() const {
    fg::SizeValues all = batch;
    for (const auto& [name, value] : named.all()) all.set(fg::Size::named(name), value);
    return all;
  }
};

struct Entry {
  std::string name;
  std::function<Workload(bool on_gpu)> make;
  bool by_name_only = false;            ///< Such as a variation that shows whether the speed holds off the usual sizes.
  std::function<Workload()> in_bf16{};  ///< If its inputs are bf16 too, on a GPU at that precision.

  [[nodiscard]] Workload workload(bool on_gpu, fg::Precision precision) const {
    return in_bf16 && on_gpu && precision == fg::Precision::bf16 ? in_bf16() : make(on_gpu);
  }
};

Workload with_adam(const fg::Expression auto& loss, const fg::Model auto& net, std::int64_t batch,
                   std::int64_t classes = 0) {
  fg::reseed(net, 1);
  return {fg::graph_of(fg::minimize(loss, net, fg::Adam{.lr = 1e-3})), batch, classes};
}

/// A CPU gets a sixteenth of a GPU's batch.
constexpr std::int64_t rows(bool on_gpu, std::int64_t batch) {
  return on_gpu ? batch : std::max<std::int64_t>(batch / 16, 1);
}

std::vector<Entry> all_workloads();

}  // namespace benchmark
