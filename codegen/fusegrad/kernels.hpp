// The build-time stage, as a model's source file sees it. See docs/build-time.md.
#pragma once

#include <cstdint>
#include <fusegrad/language.hpp>
#include <fusegrad/plan/size_classes.hpp>
#include <fusegrad/plan/target.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct KernelOptions {
  /// The largest batch that the stub accepts. Left out, it is as large as the kernels' indices allow.
  std::optional<std::int64_t> max_batch{};
  /// A batch size to tune for exactly, if `max_batch` allows it.
  std::int64_t batch = plan::usual_batch;
  Precision precision = Precision::fp32;
  bool fuse = true;
  /// As `read_tuning` gives it. It holds for the batch size that it was made at.
  Tuning tuning{};
  /// Off, the stub holds only the kernels for `batch`, and every call gets those.
  bool size_classes = true;
  /// What to tune other run-time sizes for, as in `{dyn_dim<"edges"> = 96000}`. The kernels serve all their values.
  Sizes sizes{};
  /// Whether a `CPP_HEADER` has the entry point too. There its shapes are fixed by `batch` and `sizes`.
  bool cpp_header = true;
};

/// The entry points of one stub. Those that use the same parameters or state share them.
class Kernels {
 public:
  struct Entry {
    std::string name;
    ir::Graph graph;
    KernelOptions options;
  };

  /// Adds a step, made of the same parts that `compile` takes.
  template <StepPart... Parts>
  void add(std::string name, const Parts&... parts) {
    add(std::move(name), graph_of(parts...));
  }
  void add(std::string name, ir::Graph graph) {
    entries_.push_back({std::move(name), detail::finish_graph(std::move(graph)), options});
  }

  /// Adds an OpenCL C function for one row of the `outputs`, as `compile_function` makes it.
  template <Expression... Outputs>
    requires(sizeof...(Outputs) > 0)
  void add_function(std::string name, const Outputs&... outputs) {
    functions_.push_back({std::move(name), graph_of(outputs...), options});
  }

  /// Makes a model's members the stub's `weights()`, and names its state by their paths, as `minimize` does.
  void add_model(const Model auto& model) {
    static_cast<void>(detail::members_of(model));
    for (detail::NamedCell& member : weights_of(model).members) weights_.members.push_back(std::move(member));
  }

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const std::vector<Entry>& functions() const { return functions_; }
  [[nodiscard]] const Weights& weights() const { return weights_; }

  /// Apply to the entry points that are added from then on.
  KernelOptions options;

 private:
  std::vector<Entry> entries_;
  std::vector<Entry> functions_;
  Weights weights_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

/// The model's source file defines this.
void define_kernels(fusegrad::Kernels& kernels);
