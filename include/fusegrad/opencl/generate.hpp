// The whole compiler as one function: a graph in, a plan out. It needs no device.
#pragma once

#include <cstdint>
#include <fusegrad/compiler/tile/trace_types.hpp>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/plan/target.hpp>
#include <memory>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The stages of the pipeline, each of which can be printed.
enum class Stage : std::uint8_t { graph, simplified, groups, tiles, source, plan };

namespace opencl {

struct Generated {
  plan::Plan plan;
  std::vector<std::shared_ptr<detail::Cell>> cells;  ///< One for each of the plan's states.
};

/// Reads `precision`, `batch` (128 if unset), `fuse` and `tuning` of the options; the others have gone into `target`.
/// The plan's inputs and states are the graph's, in topological order, whatever the target and the options.
FUSEGRAD_FUNC Generated generate(const ir::Graph& graph, const Target& target, const CompileOptions& options);

/// One for each launch of the plan that `generate` makes of the same arguments.
FUSEGRAD_FUNC std::vector<compiler::KernelTrace> trace(const ir::Graph& graph, const Target& target,
                                                       const CompileOptions& options);

/// All the contractions of one shape.
struct ProductSite {
  std::vector<TileChoice> candidates;  ///< Never empty. The first is the one in use.
  std::vector<std::size_t> stages;     ///< The launches that make them, or add up their parts.
};
FUSEGRAD_FUNC std::vector<ProductSite> products_of(const ir::Graph& graph, const Target& target,
                                                   const CompileOptions& options);

/// A plan of four launches: one that does nothing, two that each move `bytes`, and one that does `multiply_adds`.
struct Yardstick {
  plan::Plan plan;
  std::int64_t bytes = 0;
  std::int64_t multiply_adds = 0;
};
FUSEGRAD_FUNC Yardstick yardstick(const Target& target, Precision precision);

/// What `generate` has made of the graph after one stage.
FUSEGRAD_FUNC std::string print(Stage stage, const ir::Graph& graph, const Target& target,
                                const CompileOptions& options);

}  // namespace opencl
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/opencl/generate-inl.hpp>
#endif
