// What a target supplies: tile sizes for the compiler, and the lowering of tile programs.
#pragma once

#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/opencl/scope.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

using compiler::Block;
using compiler::ceil_div;
using compiler::ceil_pow2;
using compiler::Domain;
using compiler::floor_pow2;
using compiler::round_up;
using compiler::Schedule;
using compiler::Tiling;

/// A domain in numbers, at the batch to tune for. `depth` is that of one part.
struct Extents {
  Extents(const Domain& domain, std::int64_t batch)
      : copies(domain.batch.at(batch) * domain.splits),
        rows(domain.m.at(batch)),
        columns(domain.n.at(batch)),
        depth(ceil_div(domain.k.at(batch), domain.splits)) {}

  [[nodiscard]] std::int64_t tiles(Block tile) const {
    return copies * ceil_div(rows, tile.m) * ceil_div(columns, tile.n);
  }

  std::int64_t copies;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
};

/// A tiling, and the cycles that a model expects the whole product to take with it.
struct Estimate {
  Tiling tiling;
  double cycles = 0;
};

class Backend : public compiler::TargetInfo {
 public:
  Backend(const Target& target, std::int64_t batch) : target_(target), batch_(batch) {}

  void follow(const CompileOptions& options) { options_ = options; }

  /// The most promising ways to do a contraction, the model's own first. None if there is nothing to choose.
  [[nodiscard]] virtual std::vector<TileChoice> candidates(const Task& /*task*/) const { return {}; }

  [[nodiscard]] virtual std::int64_t group_size() const = 0;
  /// A task may want more, and then has its kernel to itself.
  [[nodiscard]] virtual std::int64_t items_for(const Domain& /*domain*/, const Tiling& /*tiling*/) const {
    return group_size();
  }
  /// Whether this is a processor that shares the host's memory and runs a few long-lived work-groups.
  [[nodiscard]] virtual bool is_host() const = 0;
  [[nodiscard]] bool has_true_barriers() const { return target_.barriers_in_branches; }
  /// Whether the prelude has `narrow2`, which rounds to bf16 in one instruction.
  [[nodiscard]] virtual bool narrows_to_bf16() const { return false; }
  /// Whether a resident kernel is so long that its functions had better be called than copied into it.
  [[nodiscard]] virtual bool is_lengthy(const compiler::LocalMemoryPlan& /*floor*/) const { return false; }
  /// A last look at the source of all kernels.
  virtual void amend(std::string& /*kernels*/) const {}
  /// Functions that the lowered code calls.
  [[nodiscard]] virtual std::string prelude() const { return ""; }

  /// Writes the work for one tile. In scope are `item`, `part` and `slice`, the tile's corner (`row0`, `column0`) and
  /// its range of the depth (`depth_begin`, `depth_end`).
  virtual void lower_sweep(KernelText& kernel, const Task& task) const = 0;
  virtual void lower_contraction(KernelText& kernel, const Task& task) const = 0;
  virtual void lower_attention(KernelText& kernel, const Task& task) const = 0;
  /// Writes a work-group's whole share of a resident kernel. In scope are `item` and `group`.
  virtual void lower_resident(KernelText& text, const compiler::Kernel& kernel) const = 0;

 protected:
  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] std::int64_t tuned(Size size) const { return size.at(batch_); }
  [[nodiscard]] Extents extents(const Domain& domain) const { return {domain, batch_}; }

  [[nodiscard]] std::string name_of_product(const Domain& domain, ElementType element) const {
    return fmt::format("{}/{}/{}/{}x{}x{}x{}", name_of(target_.kind), name_of(options_.precision), name_of(element),
                       tuned(domain.batch), tuned(domain.m), tuned(domain.n), tuned(domain.k));
  }
  /// What the tuning says about a product, if anything.
  [[nodiscard]] const TileChoice* choice_for(const Domain& domain, ElementType element) const {
    const std::vector<TileChoice>& choices = options_.tuning.choices;
    const auto found = choices.empty()
                           ? choices.end()
                           : std::ranges::find(choices, name_of_product(domain, element), &TileChoice::product);
    return found == choices.end() ? nullptr : &*found;
  }

 private:
  CompileOptions options_;
  Target target_;
  std::int64_t batch_;
};

/// Declares where the share of `axis` for number `part` begins and ends. The last ones may be empty, and are then [0,
/// 0).
inline void declare_share(Writer& out, std::string_view axis, std::string_view part, Size extent, std::int64_t parts) {
  const std::string end = compiler::to_code(extent);
  out.line("const Index share = {} * {};", tiles_along(extent, ir::share_unit * parts), ir::share_unit);
  out.line("const Index {0}_begin = {1} * share < {2} ? {1} * share : 0;", axis, part, end);
  out.line("const Index {0}_end = {1} * share < {2} ? least({0}_begin + share, {2}) : 0;", axis, part, end);
}

/// The axis along which a sweep has vectors.
inline Axis fast_axis(const Domain& domain) {
  return domain.n == 1 && domain.schedule == Schedule::reduction ? Axis::k : Axis::n;
}

/// One side of a product.
struct Factor {
  std::string name{};
  ValueId value = 0;
  Axis own = Axis::m;
  Axis fast = Axis::k;  ///< `own` or `summed`: the one along which it is cheaper to read
  Axis summed = Axis::k;
  Size breadth = 1;  ///< The extents of `own` and `summed`.
  Size length = 1;

  static Factor of(const Task& task, std::string name, ValueId value, Axis own, Axis summed, Size length) {
    int votes_for_sum = 0;
    for (const ValueId id : task.needs(std::array{value}, [](ValueId) { return false; })) {
      if (const auto* load = task.values[id].as<tile::Load>()) {
        votes_for_sum += stride_of(load->index, {summed, 1}) == compiler::Stride::contiguous ? 1 : 0;
        votes_for_sum -= stride_of(load->index, {own, 1}) == compiler::Stride::contiguous ? 1 : 0;
      }
    }
    return {std::move(name), value, own, votes_for_sum > 0 ? summed : own, summed, task.domain.extent(own), length};
  }

  [[nodiscard]] bool is_left() const { return own == Axis::m; }
  [[nodiscard]] bool along_sum() const { return fast == summed; }
  [[nodiscard]] Size fast_extent() const { return along_sum() ? length : breadth; }
};

struct Product {
  explicit Product(const Task& task) : Product(task, task.loops.at(0).at(0)) {}
  Product(const Task& task, ValueId dot)
      : id(dot),
        element(task.values[id].element),
        left(Factor::of(task, "left", task.values[id].operands[0], Axis::m, Axis::k, task.domain.k)),
        right(Factor::of(task, "right", task.values[id].operands[1], Axis::n, Axis::k, task.domain.k)) {}

  ValueId id;
  ElementType element;
  Factor left;
  Factor right;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
