// The questions that only a target can answer.
#pragma once

#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/plan/target.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The sizes of attention's matmuls that are not tiled.
struct AttentionShape {
  std::vector<std::int64_t> head_dims{};  ///< The K of each matmul that makes scores.
  std::int64_t n = 1;                     ///< The N of the matmuls that consume them.
  /// For each of those, the score matmul that streams the same operand, if one does.
  std::vector<std::optional<std::size_t>> outputs{std::nullopt};
};

struct Task;

/// What matters about a task, beside its domain, for tiling it.
struct TaskTraits {
  ElementType element = ElementType::float32;  ///< The element type of its accumulators.
  const Task* task = nullptr;
};

/// The limits within which a target runs fused MLPs.
struct MlpConfig {
  std::int64_t largest_weights = 0;  ///< The most elements in one matrix. Larger ones are faster in an ordinary matmul.
  /// How many work-groups share the rows. With 1, each tile has its own work-group instead, and sums over the batch are
  /// left to other kernels.
  std::int64_t splits = 1;
  std::int64_t most_sums = 0;  ///< How many elements of weight gradients a work-group can accumulate.
  bool rounds = false;         ///< Whether matmuls round their operands to a lower precision.
  /// If a kernel that rounds does not fit, matrices up to this size are quicker fused without rounding than apart.
  std::int64_t largest_unrounded = 0;

  /// How many times as long a fused MLP takes to move a row through global memory as other kernels do. 0 if only the
  /// number of launches counts.
  std::int64_t traffic_cost = 0;

  [[nodiscard]] bool accumulates() const { return splits > 1; }
};

/// What a fused MLP does for each row.
struct MlpWork {
  double matmuls = 0;  ///< Weight gradients among them.
  double multiply_adds = 0;
  double instructions = 0;  ///< Of all other work.
  double bytes_apart = 0;   ///< That its matmuls and sums would move as kernels of their own.
};

/// How a target's matrix units want their operands laid out in memory.
struct OperandFormat {
  std::int64_t vector = 4;     ///< The elements in one load.
  bool needs_k_major = false;  ///< Whether those must be consecutive along K.
  /// From this many multiply-adds on, a matmul is worth a launch that copies its operands into this format.
  double least_work = std::numeric_limits<double>::infinity();
  double least_work_to_align = 1 << 26;  ///< Likewise, for a copy of the windows of an image with few channels.
  std::int64_t least_reuse = 1;          ///< How often each element must be read for a change of its layout to pay.
  std::int64_t k_alignment = 1;          ///< If both operands are repacked, K is padded to a multiple of this.
  bool can_truncate = false;  ///< Whether two inputs or states can be used as they are, by dropping their low bits.
};

struct LocalMemoryPlan;
struct Kernel;
struct StagedLoop;

class TargetInfo : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~TargetInfo() = default;

  /// The split-K factor, for a reduction or a matmul whose results alone would not keep the device busy.
  [[nodiscard]] virtual std::int64_t splits(const Domain& domain, ElementType element) const = 0;
  [[nodiscard]] virtual Tiling tiling(const Domain& domain, const TaskTraits& traits) const = 0;
  /// The precision to which a matmul or an attention task rounds its operands.
  [[nodiscard]] virtual Precision precision(const Domain& /*domain*/, ElementType /*element*/) const {
    return Precision::fp32;
  }
  [[nodiscard]] virtual OperandFormat operand_format(Precision /*precision*/) const { return {}; }
  [[nodiscard]] virtual bool can_fuse_attention(const AttentionShape& heads, ElementType element) const = 0;
  /// Whether one worker should take all the terms that a scatter can add to the same place, and so need no atomics.
  [[nodiscard]] virtual bool scatters_in_order() const = 0;
  /// For a reduction along rows: among how many work-groups it shares its rows if it also sums the columns. 1 if it
  /// cannot.
  [[nodiscard]] virtual std::int64_t row_splits(const Domain& /*rows*/) const { return 1; }

  /// Whether a matmul can also sum one of its operands along K.
  [[nodiscard]] virtual bool sums_operands(const Domain& /*matmul*/, ElementType /*element*/) const { return false; }
  /// How many neighbours along the axis one worker of a reduction should take, if they share their loads.
  [[nodiscard]] virtual std::int64_t jam_factor(const Domain& /*reduction*/, Axis /*axis*/) const { return 1; }

  /// Whether a reduction's rows, which memory holds in this type, stay on chip from one loop over them to the next.
  [[nodiscard]] virtual bool keeps_rows(const Domain& /*rows*/, ElementType /*storage*/) const { return true; }

  /// Whether the windows of a padded image should test their positions, rather than read a padded copy.
  [[nodiscard]] virtual bool pads_in_loads() const { return false; }

  /// Whether the images between convolutions should be stored in bf16.
  [[nodiscard]] virtual bool narrows_activations() const { return false; }

  /// Whether such a task can be one branch of a kernel.
  [[nodiscard]] virtual bool can_share(const Domain& domain, const Tiling& tiling) const = 0;
  /// The tilings with which two long tasks are quicker in one launch than apart, if there are any. The tiles of the
  /// second then take the compute units that the first leaves idle.
  [[nodiscard]] virtual std::optional<std::pair<Tiling, Tiling>> tile_pair(const Task& /*first*/,
                                                                           const Task& /*second*/) const {
    return std::nullopt;
  }
  /// Whether a fused MLP's kernel can have such tasks as further branches.
  [[nodiscard]] virtual bool can_host(const LocalMemoryPlan& memory) const = 0;
  /// Whether flat pointwise work that divides its position might be quicker in rows, and whether it is in these rows.
  [[nodiscard]] virtual bool may_want_rows(const Task& /*flat*/) const { return false; }
  [[nodiscard]] virtual bool wants_rows(const Task& /*folded*/) const { return false; }

  /// How long one step takes for all rows, if each row has a worker of its own that runs so many instructions.
  [[nodiscard]] virtual double row_loop_cycles(Size /*rows*/, double instructions) const { return instructions; }
  /// Gives a loop its tiling. Returns false if none fits, or if a launch for each of its kernels would be quicker.
  [[nodiscard]] virtual bool tile_loop(StagedLoop& /*loop*/) const { return false; }
  /// Whether the work-groups of a loop may wait for each other, which fails the step if one never comes.
  [[nodiscard]] virtual bool has_clusters() const { return false; }

  /// `element` is the element type of the matmuls.
  [[nodiscard]] virtual MlpConfig mlp_config(Size rows, ElementType element) const = 0;
  /// Whether a fused MLP is about as quick as ordinary kernels for the same work, or quicker.
  [[nodiscard]] virtual bool mlp_pays(const LocalMemoryPlan& /*memory*/, const MlpWork& /*work*/) const { return true; }
  /// Completes the plan of a fused MLP's local memory and tiles its stages. Returns false if it does not fit.
  [[nodiscard]] virtual bool plan_local_memory(Kernel& kernel, LocalMemoryPlan& memory) const = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
