// What a target supplies: a cost model, which answers the compiler's questions, and the lowering of tile programs.
#pragma once

#include <fusegrad/core/format.hpp>
#include <fusegrad/targets/common/elements.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// A domain in numbers, at the batch size to tune for. `k` is that of one split.
struct Extents {
  Extents(const Domain& domain, const SizeValues& sizes)
      : matrices(domain.batch.at(sizes) * domain.splits),
        m(domain.m.at(sizes)),
        n(domain.n.at(sizes)),
        k(ceil_div(domain.k.at(sizes), domain.splits)) {}

  [[nodiscard]] std::int64_t results() const { return matrices * m * n; }
  [[nodiscard]] std::int64_t tiles(Block tile) const { return matrices * ceil_div(m, tile.m) * ceil_div(n, tile.n); }

  std::int64_t matrices;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

/// The axis along which a pointwise or reduction kernel has vectors.
inline Axis fast_axis(const Domain& domain) {
  return domain.n == 1 && domain.schedule == Schedule::reduction ? Axis::k : Axis::n;
}

/// Keeps the first of the cheapest choices that it is offered.
template <std::copyable Choice, std::totally_ordered Cost = std::int64_t>
struct Cheapest {
  std::optional<Choice> choice{};
  Cost cost{};

  void offer(const Choice& other, const Cost& other_cost) {
    if (!choice || other_cost < cost) std::tie(choice, cost) = std::tie(other, other_cost);
  }
};

/// All that a target is told.
struct Request {
  Target target;
  CompileOptions options;
  SizeValues sizes = 1;  ///< To tune for.
};

/// Chooses from a model of the device, and never by measuring.
class CostModel : public compiler::TargetInfo {
 public:
  explicit CostModel(Request request) : request_(std::move(request)) {}

  [[nodiscard]] const Target& target() const { return request_.target; }
  [[nodiscard]] Precision least_precision() const { return request_.options.precision; }

  /// The work-items of a kernel that starts with this task.
  [[nodiscard]] virtual std::int64_t items_for(const Domain& domain, const Tiling& tiling) const = 0;
  /// The most promising tiles for a matmul, for the tuner. The first is the one in use.
  [[nodiscard]] virtual std::vector<TileChoice> candidates(const Task& /*matmul*/) const { return {}; }

 protected:
  [[nodiscard]] std::int64_t tuned(Size size) const { return size.at(request_.sizes); }
  [[nodiscard]] Extents extents(const Domain& domain) const { return {domain, request_.sizes}; }

  /// As tuning files have it.
  [[nodiscard]] std::string name_of_matmul(const Domain& domain, ElementType element) const {
    return fmt::format("{}/{}/{}/{}x{}x{}x{}", name_of(target().kind), name_of(least_precision()), name_of(element),
                       tuned(domain.batch), tuned(domain.m), tuned(domain.n), tuned(domain.k));
  }

  /// What the user's tuning says about a matmul, if anything.
  [[nodiscard]] const TileChoice* choice_for(const Domain& domain, ElementType element) const {
    for (const TileChoice& choice : request_.options.tuning.choices) {
      if (choice.matmul == name_of_matmul(domain, element)) return &choice;
    }
    return nullptr;
  }

 private:
  Request request_;
};

class Context;

/// `count` work-items that stand `stride` apart in their work-group.
struct Peers {
  std::int64_t stride = 1;
  std::int64_t count = 1;
};

class Backend : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual const CostModel& cost_model() const = 0;
  [[nodiscard]] const Target& target() const { return cost_model().target(); }

  /// Whether a work-group is one work-item that loops over tiles, as on a CPU. Such a device shares the host's memory,
  /// so a buffer may start at any address.
  [[nodiscard]] virtual bool is_serial() const = 0;
  [[nodiscard]] bool may_run_on_cpu() const { return is_serial() || !target().barriers_in_branches; }
  /// Whether a kernel's work is a function of its own, which gets `first_group` and `groups` as parameters.
  [[nodiscard]] bool outlines(const kir::Function& kernel) const { return kernel.group_size == 1 && may_run_on_cpu(); }
  /// Whether buffers in global memory start at a multiple of the widest vector, and loads gain by saying so.
  [[nodiscard]] virtual bool has_aligned_buffers() const { return !is_serial(); }

  // These lower one tile. `split`, `b`, `m0`, `n0`, `k_begin` and `k_end` are in scope.

  /// Pointwise, reduction and scan tasks.
  virtual void lower_elementwise(Context& context, const Task& task) const = 0;
  virtual void lower_matmul(Context& context, const Task& task) const = 0;
  virtual void lower_attention(Context& context, const Task& task) const = 0;
  /// Lowers a work-group's whole part of a fused MLP.
  virtual void lower_fused_mlp(Context& context) const = 0;
  virtual void lower_staged_loop(Context& context, const compiler::StagedLoop& loop) const = 0;

  /// One step of a reduction, where it counts most.
  [[nodiscard]] virtual Expr combine(Combiner combiner, const Expr& a, const Expr& b) const { return combiner(a, b); }
  /// Leaves in the variable of each of the peers the reduction over all of them. It may use the start of local memory.
  virtual void all_reduce(Context& /*context*/, Combiner /*combiner*/, const Expr& /*variable*/,
                          Peers /*peers*/) const {}
  /// How many neighbouring work-items can call `shuffle_xor` on each other; or else how many take part in
  /// `SUB_GROUP_SUM`, `SUB_GROUP_MAX` and `SUB_GROUP_SCAN`. Both are powers of two.
  [[nodiscard]] virtual Expr shuffle_width() const { return 1; }
  [[nodiscard]] virtual Expr collective_width() const { return 1; }
  /// Asks for an element to come into the cache that is nearest to the work-item. Until `await_copies`, that may
  /// overwrite a word of local memory for each work-item, from `spare_offset` on.
  virtual void prefetch_near(Context& /*context*/, const Expr& /*address*/, std::int64_t /*spare_offset*/) const {}
  /// Starts to copy an aligned vector from global to local memory, if the target can do that while
  /// the work-item goes on.
  virtual bool copy_async(Builder& /*out*/, const Expr& /*to*/, const Expr& /*from*/, std::int64_t /*bytes*/) const {
    return false;
  }
  virtual void await_copies(Builder& /*out*/) const {}
  [[nodiscard]] virtual Expr cast(ElementType to, const Expr& x) const { return cast_to(to, x); }
  /// Hides an integer's bits from the optimizer, if that helps. Constants that are added to it then end up inside
  /// instructions, and not in registers of their own.
  [[nodiscard]] virtual Expr opaque(const Expr& number) const { return number; }
  /// A driver takes more than linear time for a long kernel, so one with many costly functions calls them.
  [[nodiscard]] virtual MathCalls math_calls(const compiler::Kernel& kernel) const {
    constexpr std::int64_t most_inlined = 32;
    std::int64_t count = 0;
    for (const Task& task : kernel.independent()) count += std::ranges::count_if(task.values, is_costly);
    return count > most_inlined ? MathCalls::outlined : MathCalls::inlined;
  }
  /// The target's own code for one of OpenCL's operators or functions, or no expression.
  [[nodiscard]] virtual Expr own_form(const Context& /*context*/, const Task& /*task*/, ValueId /*map*/,
                                      std::span<const Expr> /*operands*/) const {
    return {};
  }
  /// Whether this instruction rounds its first operand so coarsely that approximate functions will do for that.
  [[nodiscard]] virtual bool rounds_operand(const Task& /*task*/, const Instruction& /*value*/) const { return false; }

  /// One step of a sum that keeps the arithmetic units busy, for the roofline. Returns the multiply-adds in it.
  virtual std::int64_t multiply_add(Builder& out, const Expr& sum, const Expr& x) const {
    out.contract();
    out.assign(sum, sum * x + x);
    return sum.lanes();
  }

  /// The target's own functions and macros, `PREFETCH` among them. They override the common ones.
  [[nodiscard]] virtual std::optional<kir::Definition> define(const std::string& /*name*/) const {
    return std::nullopt;
  }
  /// A last pass over all kernels, once they are linked.
  virtual void finish(kir::Module& /*module*/) const {}
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
