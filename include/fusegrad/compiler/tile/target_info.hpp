// The questions that only a target can answer.
#pragma once

#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/plan/target.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The sizes of attention's products that no tile cuts.
struct AttentionShape {
  std::vector<std::int64_t> head_dims{};  ///< Of each inner product.
  std::int64_t n = 1;                     ///< Of the outer one.
};

struct Task;

/// What matters about a task, beside its domain, for tiling it.
struct TaskTraits {
  ElementType element = ElementType::float32;  ///< Of its sums.
  std::int64_t reread = 0;                     ///< The bytes at each position that more than one pass loads.
  bool scatters = false;
  const Task* task = nullptr;
};

/// On what terms a target keeps the rows of a batch on chip.
struct MlpConfig {
  std::int64_t largest_weights = 0;  ///< Elements in one matrix. Larger ones are better off in a contraction.
  /// The work-groups that share out the rows. With 1, each tile has its own instead, and sums along the rows stay out.
  std::int64_t splits = 1;
  std::int64_t most_sums = 0;  ///< Elements of gradients that a work-group can hold.
  bool rounds = false;         ///< Whether products take their operands at a lower precision.

  [[nodiscard]] bool accumulates() const { return splits > 1; }
};

/// How a target's matrix units want their operands laid out in memory.
struct OperandFormat {
  std::int64_t vector = 4;     ///< The elements in one load.
  bool needs_k_major = false;  ///< Whether those must be neighbours along K.
};

struct LocalMemoryPlan;
struct Kernel;

class TargetInfo : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~TargetInfo() = default;

  /// Into how many parts to cut a sum whose results alone would not keep the device busy.
  [[nodiscard]] virtual std::int64_t splits(const Domain& domain, ElementType element) const = 0;
  [[nodiscard]] virtual Tiling tiling(const Domain& domain, const TaskTraits& habits) const = 0;
  /// To which a product or an attention task rounds its factors.
  [[nodiscard]] virtual Precision precision(const Domain& /*domain*/, ElementType /*element*/) const {
    return Precision::fp32;
  }
  [[nodiscard]] virtual OperandFormat operand_format(Precision /*precision*/) const { return {}; }
  [[nodiscard]] virtual bool can_fuse_attention(const AttentionShape& heads, ElementType element) const = 0;
  /// Whether one worker should take all the terms that a scatter can add to the same place, and so need no atomics.
  [[nodiscard]] virtual bool scatters_in_order() const = 0;
  /// Whether such a task can be one branch of a kernel.
  [[nodiscard]] virtual bool can_share(const Domain& domain, const Tiling& tiling) const = 0;
  /// Whether a resident kernel can have such tasks as further branches.
  [[nodiscard]] virtual bool can_host(const LocalMemoryPlan& floor) const = 0;
  /// The shortest run of columns for which a map is worth a loop of its own; none if maps should stay flat.
  [[nodiscard]] virtual std::optional<std::int64_t> shortest_row() const = 0;
  /// `element` is that of the products.
  [[nodiscard]] virtual MlpConfig mlp_config(Size rows, ElementType element) const = 0;
  /// Completes a resident kernel's floor and tiles its stages, or declines.
  [[nodiscard]] virtual bool plan_local_memory(Kernel& kernel, LocalMemoryPlan& floor) const = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
