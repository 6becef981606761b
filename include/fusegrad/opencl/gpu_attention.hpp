// Attention on a GPU, over any multiplier. The factors that belong to the tile's rows stay in local memory, and the
// others take turns in two slabs: one is on its way while the other is multiplied. Scores stay in registers until they
// become the left factor of the outer product.
#pragma once

#include <fusegrad/opencl/attention.hpp>
#include <fusegrad/opencl/feed.hpp>
#include <map>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The multipliers of an attention task, and where its slabs lie.
class AttentionFloor {
 public:
  using MakeMultiplier = std::function<std::unique_ptr<Multiplier>(const Tiling&)>;

  AttentionFloor(const Tiling& tiling, const compiler::AttentionShape& heads, ElementType element,
                 const MakeMultiplier& make)
      : outer_(make(tiling)) {
    for (const std::int64_t length : heads.head_dims) {
      Tiling inner = tiling;
      inner.tile = {tiling.tile.m, tiling.tile.k, round_up(length, outer_->grain())};
      const Multiplier& unit = *inner_.emplace_back(make(inner));
      kept.push_back(std::exchange(sides, sides + unit.largest_slab(Axis::m)));
      side_bytes = std::max(side_bytes, unit.largest_slab(Axis::n));
    }
    const std::int64_t shares = tiling.tile.m * outer_->rows().peers * 8;
    if (heads.n > 1) side_bytes = std::max(side_bytes, outer_->largest_slab(Axis::n));
    weights = sides + (2 * side_bytes);
    bytes = weights + std::max(shares, heads.n > 1 ? outer_->largest_slab(Axis::m) : 0);
    const auto sums = std::ssize(inner_) * inner_[0]->results().count + (heads.n > 1 ? outer_->results().count : 0);
    sum_bytes = sums * register_bytes(element);
  }

  [[nodiscard]] const Multiplier& inner(std::size_t number) const { return *inner_.at(number); }
  [[nodiscard]] const Multiplier& outer() const { return *outer_; }

  std::vector<std::int64_t> kept;  ///< These are offsets in local memory.
  std::int64_t sides = 0;
  std::int64_t weights = 0;  ///< Between passes, the work-items' shares of a reduction lie there.
  std::int64_t side_bytes = 0;
  std::int64_t bytes = 0;
  std::int64_t sum_bytes = 0;  ///< Of one work-item's registers.

 private:
  std::unique_ptr<Multiplier> outer_;
  std::vector<std::unique_ptr<Multiplier>> inner_;
};

class GpuAttention {
 public:
  GpuAttention(KernelText& kernel, const Task& task, const AttentionFloor& floor)
      : kernel_(&kernel), out_(&kernel.out), task_(&task), floor_(&floor), attention_(task), tile_(task.tiling.tile) {
    for (std::size_t i = 0; const InnerProduct& product : attention_.inner) numbers_[product.id] = i++;
  }

  void write() {
    floor_->outer().take_position(*out_);
    declare_blocks(*out_, *task_);
    kernel_->declare_local("uchar", "sides", floor_->sides, floor_->bytes - floor_->sides);
    out_->line("int side = 0;");
    keep_factors();
    for (const AttentionPass& pass : attention_.passes) write_pass(pass);
    finish();
  }

 private:
  [[nodiscard]] const Multiplier& unit_of(const InnerProduct& product) const {
    return floor_->inner(numbers_.at(product.id));
  }

  [[nodiscard]] Feed feed_of(const InnerProduct& product, const Factor& factor) const {
    const Multiplier& unit = unit_of(product);
    return {*kernel_, *task_, unit, factor, edge_test(Axis::n, factor.length, unit.tile().k)};
  }
  [[nodiscard]] std::string depth_test() const { return edge_test(Axis::k, task_->domain.k, tile_.k); }

  /// The first block's barrier serves these too.
  void keep_factors() {
    std::vector<Feed> feeds;
    for (const InnerProduct& product : attention_.inner) {
      const Feed& feed = feeds.emplace_back(feed_of(product, product.kept));
      kernel_->declare_local(feed.slab().type, product.kept.name, floor_->kept[numbers_.at(product.id)],
                             feed.slab().bytes());
      feed.declare_registers();
      feed.fetch("row0", "0", product.kept.name);
      copies_ = copies_ || feed.is_direct();
    }
    for (const Feed& feed : feeds) feed.stash(feed.factor().name);
  }

  [[nodiscard]] std::string side_for(const Feed& feed) const {
    return fmt::format("(__local {}*)(sides + side * {})", feed.slab().type, floor_->side_bytes);
  }

  void fetch(const Feed& feed, const std::string& depth) {
    const auto more = out_->open("if ({} < blocks_end)", depth);
    feed.factor().own == Axis::k ? feed.fetch(depth, "0", side_for(feed))
                                 : feed.fetch("column0", depth, side_for(feed));
  }

  /// Makes slab number `turn` of the block ready, and sends for the next.
  void take_turn(std::span<const Feed> feeds, std::size_t turn) {
    const Feed& feed = feeds[turn];
    out_->line("__local {}* const {} = {};", feed.slab().type, feed.factor().name, side_for(feed));
    feed.stash(feed.factor().name);
    if (copies_) out_->line("COMMIT_COPIES; AWAIT_COPIES(0);");
    floor_->outer().publish(*out_, "sum");
    out_->barrier();
    out_->line("side ^= 1;");
    turn + 1 < feeds.size() ? fetch(feeds[turn + 1], "depth0") : fetch(feeds[0], fmt::format("depth0 + {}", tile_.k));
  }

  void write_pass(const AttentionPass& pass) {
    std::vector<Feed> feeds;
    feeds.reserve(pass.inner.size() + 1);
    for (const InnerProduct& product : pass.inner) feeds.push_back(feed_of(product, product.streamed));
    if (pass.outer) {
      feeds.emplace_back(*kernel_, *task_, floor_->outer(), pass.outer->right, depth_test());
      floor_->outer().declare_sums(*out_, pass.outer->element, "sum");
    }
    for (const ValueId id : pass.reductions) {
      out_->line("{} acc{}[{}];", type_of(task_->values[id].element), id, floor_->outer().rows().count);
      const auto rows = out_->unrolled("r", floor_->outer().rows().count);
      out_->line("acc{}[r] = {};", id, identity_for(*task_, id).code);
    }
    copies_ = copies_ || std::ranges::any_of(feeds, &Feed::is_direct);
    {
      const auto own = out_->open("");
      for (const Feed& feed : feeds) feed.declare_registers();
      if (!feeds.empty()) fetch(feeds[0], "blocks_begin");
      out_->line("#pragma unroll 1");
      const auto blocks = out_->open("for (Index depth0 = blocks_begin; depth0 < blocks_end; depth0 += {})", tile_.k);
      write_block(pass, feeds);
    }
    for (const ValueId id : pass.reductions) combine(id);
  }

  void write_block(const AttentionPass& pass, std::span<const Feed> feeds) {
    for (std::size_t turn = 0; const InnerProduct& product : pass.inner) {
      take_turn(feeds, turn++);
      unit_of(product).declare_sums(*out_, task_->values[product.id].element, product.scores());
      unit_of(product).multiply(*out_, product.kept, product.streamed, product.scores());
    }
    if (!pass.outer) {
      make_terms(pass);
      return;
    }
    if (pass.inner.empty()) out_->barrier();  // the last block's weights have been read
    const Slab weights = floor_->outer().slab(weights_of(pass));
    kernel_->declare_local(weights.type, pass.outer->left.name, floor_->weights, weights.bytes());
    make_terms(pass);
    take_turn(feeds, pass.inner.size());
    floor_->outer().multiply(*out_, weights_of(pass), pass.outer->right, "sum");
  }

  static Factor weights_of(const AttentionPass& pass) {
    Factor weights = pass.outer.value().left;  // NOLINT(*-unchecked-optional-access): its callers have one
    weights.fast = Axis::k;
    return weights;
  }

  /// A scope that knows the finished reductions, for the row with this number.
  [[nodiscard]] Scope scope_in_row(const std::string& number, Vector run) const {
    Scope scope(*kernel_, *task_, run);
    for (const ValueId id : finished_)
      scope.define(id, {fmt::format("acc{}[{}]", id, number), task_->values[id].element});
    return scope;
  }

  /// Past an edge, a work-item repeats the last position, and its terms count for nothing.
  void make_terms(const AttentionPass& pass) {
    const Domain& domain = task_->domain;
    const Multiplier::Results results = floor_->inner(0).results();
    const std::string number = floor_->inner(0).rows().number;
    const std::int64_t width = domain.k.divisible_by(results.run) ? results.run : 1;
    const auto sums = out_->unrolled("s", results.count, width);
    out_->line("const int own = {}, k = {}{};", results.row, results.column,
               width == 1 ? fmt::format(" + s % {}", results.run) : "");
    out_->line("const Index row = {};", domain.m.divisible_by(tile_.m)
                                            ? "row0 + own"
                                            : fmt::format("least(row0 + own, {} - 1)", compiler::to_code(domain.m)));
    out_->line("const Index depth = {};",
               depth_test().empty() ? "depth0 + k" : fmt::format("least(depth0 + k, depth_end - {})", width));
    Scope scope = scope_in_row(number, {Axis::k, width});
    for (const InnerProduct& product : pass.inner) {
      scope.define(product.id, sums_from_s(product.scores(), task_->values[product.id].element, width));
    }
    const auto term_of = [&](ValueId sum) {
      const Operand term = scope.evaluate(task_->values[sum].operands[0]);
      const std::string blank = widened(identity_for(*task_, sum), width);
      out_->line("const {} term{} = {};", type_of(term.element, width), sum,
                 depth_test().empty() ? widened(term, width)
                                      : fmt::format("depth0 + k < depth_end ? {} : {}", widened(term, width), blank));
      return Operand{fmt::format("term{}", sum), term.element, width};
    };
    for (const ValueId id : pass.reductions) {
      const Operand term = term_of(id);
      for (std::int64_t lane = 0; lane < width; ++lane) fold_into(id, number, component(term, lane));
    }
    if (pass.outer) put_run(*out_, floor_->outer(), weights_of(pass), pass.outer->left.name, term_of(pass.outer->id));
  }

  void fold_into(ValueId id, std::string_view number, const std::string& term) {
    const Operand sum{fmt::format("acc{}[{}]", id, number), task_->values[id].element};
    out_->line("{} = {};", sum.code, fold(task_->values[id].as<tile::Reduce>()->kind, sum, {term, sum.element}));
  }

  /// Calls `body` for each of this work-item's rows, which is number `r`, and `own` in the tile.
  void for_each_row(const std::function<void()>& body) {
    const Multiplier::Rows rows = floor_->outer().rows();
    const auto each = out_->unrolled("r", rows.count);
    out_->line("const int s = {}, own = {};", rows.first, floor_->outer().results().row);
    body();
  }

  /// Leaves in each work-item the reduction over all its peers.
  void combine(ValueId id) {
    const Multiplier::Rows rows = floor_->outer().rows();
    const auto round = out_->open("");
    kernel_->declare_shares(type_of(task_->values[id].element), floor_->weights, 0);
    out_->barrier();
    for_each_row([&] { out_->line("shares[({}) * {} + own] = acc{}[r];", rows.peer, tile_.m, id); });
    out_->barrier();
    for_each_row([&] {
      out_->line("acc{}[r] = shares[own];", id);
      const auto peers = out_->unrolled("n", rows.peers - 1);
      fold_into(id, "r", fmt::format("shares[(n + 1) * {} + own]", tile_.m));
    });
    out_->barrier();
    finished_.push_back(id);
  }

  void finish() {
    const Domain& domain = task_->domain;
    const Multiplier& outer = floor_->outer();
    const std::string row_test = edge_test(Axis::m, domain.m, tile_.m);
    if (copies_) out_->line("COMMIT_COPIES; AWAIT_COPIES(0);");  // if the mask has left no block
    if (!attention_.for_each_row.empty()) {
      for_each_row([&] {
        out_->line("const Index row = row0 + own;");
        const auto inside = out_->open_if(both(fmt::format("({}) == 0", outer.rows().peer), row_test));
        scope_in_row("r", {}).perform(attention_.for_each_row);
      });
    }
    if (attention_.for_each_result.empty()) return;
    const Multiplier::Results results = outer.results();
    const std::int64_t width = domain.n.divisible_by(results.run) ? results.run : 1;
    const auto sums = out_->unrolled("s", results.count, width);
    out_->line("const Index row = row0 + {};", results.row);
    out_->line("const Index column = {}{};", results.column, width == 1 ? fmt::format(" + s % {}", results.run) : "");
    const auto inside = out_->open_if(both(row_test, edge_test(Axis::n, domain.n, tile_.n)));
    Scope scope = scope_in_row(outer.rows().number, {Axis::n, width});
    if (attention_.outer) scope.define(attention_.outer->id, sums_from_s("sum", attention_.outer->element, width));
    scope.perform(attention_.for_each_result);
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  const AttentionFloor* floor_;
  Attention attention_;
  Block tile_;
  std::map<ValueId, std::size_t> numbers_;  ///< Of the inner products.
  std::vector<ValueId> finished_;
  bool copies_ = false;  ///< Whether any direct copy has been started.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
