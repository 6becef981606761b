// Runs one step on every device and on the host, and says where they part.
#pragma once

#include <cstddef>
#include <functional>
#include <fusegrad/check/compare.hpp>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/runtime/device.hpp>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct CompareOptions {
  Tolerance tolerance{};
  CompileOptions compile{};
  /// None stands for all that there are.
  std::vector<Device> devices{};
  /// Gets each plan before it is built, so that a kernel that was changed by hand can be checked.
  std::function<void(plan::Plan&)> edit_plan{};
};

/// A kernel whose results differ from what the host makes of the very inputs that it read.
struct KernelDivergence : Divergence {
  std::string name{};
  std::size_t launch = 0;  ///< Its place in the plan.
  std::vector<std::string> operations{};
  std::vector<std::string> formulas{};  ///< A line for each of its results.
};

/// The results are numbered with the graph's outputs first, and then its next states.
struct BackendDivergence : Divergence {
  Device device;
  /// Why the device gave no results, which makes it suspect.
  std::optional<Error> failure{};
  /// For a mismatch, the first kernel to blame. There is none if only the rounding of many adds up to too much.
  std::optional<KernelDivergence> kernel{};
};

/// One for each device. The step runs on copies of its state, which stays as and where it is. Throws if there is no
/// device or nothing to compare, and as a program would for a wrong binding or an index out of range.
[[nodiscard]] FUSEGRAD_FUNC std::vector<BackendDivergence> compare_backends(const ir::Graph& graph,
                                                                            const std::vector<Binding>& bindings = {},
                                                                            const CompareOptions& options = {});

FUSEGRAD_FUNC std::string to_string(const BackendDivergence& divergence);
FUSEGRAD_FUNC std::string to_string(const std::vector<BackendDivergence>& report);

FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const Divergence& divergence);
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const BackendDivergence& divergence);
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const std::vector<BackendDivergence>& report);

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/check/backends-inl.hpp>
#endif
