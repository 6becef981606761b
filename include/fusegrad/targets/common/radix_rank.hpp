// The one loop of a task that ranks bytes. It keeps a count for each value that a byte can have.
#pragma once

#include <fusegrad/targets/common/reduction.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

class RadixRankLowering {
 public:
  RadixRankLowering(Emitter& emitter, ReductionGroup group)
      : emitter_(emitter),
        context_(emitter.context()),
        out_(context_.out),
        workers_(emitter.task().tiling.workers.k),
        group_(std::move(group)) {}

  void lower(ValueId id) {
    const ReductionLoop& loop = emitter_.task().loops.at(0);
    emitter_.hoist(loop);
    declare_table();
    const auto first = out_.loop(var::k0(), var::k_begin(), var::k_end(), workers_);
    const Expr exists = emitter_.task().domain.k.divisible_by(workers_) ? true : first + group_.worker < var::k_end();
    out_.bind(var::k(), exists.is(1) ? first + group_.worker : least(first + group_.worker, var::k_end() - 1));
    Emitter inner = emitter_.nested({});
    const Expr byte = out_.let(i32, "byte", inner.operand_of(id));
    for (const ValueId early : loads_without(id)) inner.evaluate(early);  // which are then on their way at the barriers
    const Expr rank = out_.var(i32, "rank", 0);
    workers_ == 1 ? count(byte, rank) : count_together(byte, rank, exists);
    inner.define(id, rank);
    inner.perform(loop, group_.is_live && exists);
  }

 private:
  static constexpr std::int64_t values = 256;
  static constexpr std::int64_t word_bits = 32;

  [[nodiscard]] std::int64_t words() const { return workers_ / word_bits; }

  /// Those that do not need this value.
  [[nodiscard]] std::vector<ValueId> loads_without(ValueId rank) const {
    const Task& task = emitter_.task();
    std::vector<ValueId> loads = dependencies(task, task.loops.at(0));
    std::erase_if(loads, [&](ValueId id) {
      return !task.values[id].is<tile::Load>() || std::ranges::count(dependencies(task, std::array{id}), rank) > 0;
    });
    return loads;
  }

  /// The counts. After them, each value has a mask with a bit for each worker, whose words lie a table apart.
  void declare_table() {
    const std::int64_t size = values * (1 + words());
    table_ = workers_ == 1 ? out_.array(kir::u32, "counts", {size}) : context_.exchange_array(kir::u32, 0, 4 * size);
    {
      const auto i = out_.loop(variable(i32, "i"), group_.worker, size, workers_);
      out_.assign(table_[i], 0);
    }
    if (workers_ > 1) out_.barrier();
  }

  void count(const Expr& byte, const Expr& rank) const {
    out_.assign(rank, table_[byte]);
    out_.add_to(table_[byte], 1);
  }

  /// Workers find their peers, which have the same byte, in its mask. The first of them counts them all.
  void count_together(const Expr& byte, const Expr& rank, const Expr& exists) const {
    const auto ones = [](const Expr& bits) { return call(kir::u32, "popcount", {bits}); };
    const Expr mask = out_.let("mask", table_ + (values + byte));
    const Expr own = group_.worker / word_bits;
    const Expr bit = out_.let(kir::u32, "bit", cast(kir::u32, 1) << (group_.worker & (word_bits - 1)));
    out_.evaluate(call(kir::none, "atomic_or", {mask + own * values, select(exists, bit, 0)}));
    out_.barrier();
    const Expr peers = out_.var(kir::u32, "peers", 0);
    const Expr earlier = out_.var(kir::u32, "earlier", 0);
    {
      const auto word = out_.unrolled("word", words());
      const Expr bits = out_.let(kir::u32, "bits", mask[word * values]);
      out_.assign(earlier, select(eq(word, own), peers + ones(bits & (bit - 1)), earlier));
      out_.add_to(peers, ones(bits));
    }
    out_.assign(rank, table_[byte] + earlier);
    out_.barrier();
    out_.assign(mask[own * values], 0);
    {
      const auto leads = out_.when(exists && eq(earlier, 0));
      out_.assign(table_[byte], rank + peers);
    }
    out_.barrier();
  }

  Emitter& emitter_;
  Context& context_;
  Builder& out_;
  std::int64_t workers_;  ///< 1, or a whole work-group of whole words.
  ReductionGroup group_;
  Expr table_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
