// The whole compiler as one function: a graph in, a plan out. It needs no device.
#pragma once

#include <cstdint>
#include <fusegrad/compiler/tile/trace_types.hpp>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/plan/roofline.hpp>
#include <fusegrad/plan/target.hpp>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The stages of the pipeline, each of which can be printed.
enum class Stage : std::uint8_t { graph, simplified, groups, tiles, source, plan };

namespace kir {
struct Module;
}  // namespace kir

namespace pipeline {

struct Generated {
  plan::Plan plan;
  std::vector<std::shared_ptr<detail::Cell>> cells;  ///< One for each of the plan's states.
};

/// Reads `precision`, `batch` and `sizes` (128 if unset), `size_classes`, `fuse` and `tuning` of the options; the
/// others have gone into `target`. The plan's inputs and states are the graph's, in topological order, whatever the
/// target and the options.
FUSEGRAD_FUNC Generated generate(const ir::Graph& graph, const Target& target, const CompileOptions& options);

// The next four describe what `generate` makes of the same arguments.

FUSEGRAD_FUNC std::string print(Stage stage, const ir::Graph& graph, const Target& target,
                                const CompileOptions& options);

/// The tree from which the plan's source is printed.
FUSEGRAD_FUNC kir::Module kernels_of(const ir::Graph& graph, const Target& target, const CompileOptions& options);

/// One for each launch.
FUSEGRAD_FUNC std::vector<compiler::KernelTrace> trace(const ir::Graph& graph, const Target& target,
                                                       const CompileOptions& options);

/// All the matmuls of one shape.
struct MatmulSite {
  std::vector<TileChoice> candidates;  ///< Never empty. The first is the one in use.
  /// The launches that compute them, or add up their splits, each with the part of its time that is theirs.
  std::map<std::size_t, double> stages;
};
FUSEGRAD_FUNC std::vector<MatmulSite> matmuls_of(const ir::Graph& graph, const Target& target,
                                                 const CompileOptions& options);

FUSEGRAD_FUNC plan::RooflineProbe roofline_probe(const Target& target, Precision precision);

/// What to compile for when the device is not known yet. A device takes the nearest of these whose limits it meets, and
/// the last runs wherever OpenCL does.
FUSEGRAD_FUNC std::vector<Target> typical_targets();

}  // namespace pipeline
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/generate-inl.hpp>
#endif
