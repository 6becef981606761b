// Products on a GPU. A work-group takes its tile through the depth a slab at a time: while one slab of both factors is
// multiplied out of a ring in local memory, the next ones are on their way. Small tiles keep all work-items busy by
// sharing out each slab's depth among teams, whose sums are added in a fixed order at the end.
#pragma once

#include <fusegrad/opencl/feed.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class StagedContraction {
 public:
  StagedContraction(KernelText& kernel, const Task& task, const Multiplier& multiplier)
      : kernel_(&kernel),
        out_(&kernel.out),
        task_(&task),
        multiplier_(&multiplier),
        product_(task),
        tile_(task.tiling.tile),
        feeds_{Feed(kernel, task, multiplier, product_.left, depth_test()),
               Feed(kernel, task, multiplier, product_.right, depth_test())},
        ahead_(std::ranges::any_of(feeds_, &Feed::is_direct) ? task.tiling.stages - 1 - multiplier.lag() : 0) {}

  void write() {
    multiplier_->take_position(*out_);
    multiplier_->declare_sums(*out_, product_.element, "sum");
    declare_ring();
    for (std::int64_t slab = 0; slab < ahead_; ++slab) copy("depth_begin", slab, std::to_string(slab));
    fetch("depth_begin");
    {
      const std::int64_t slabs = task_->tiling.stages;
      if (ahead_ > 0) out_->line("#pragma unroll 1");
      const auto steps =
          out_->open("for (Index depth0 = depth_begin, side = 0; depth0 < depth_end; depth0 += {}, {})", tile_.k,
                     slabs == 2 ? "side ^= 1" : fmt::format("side = side == {} ? 0 : side + 1", slabs - 1));
      write_step();
    }
    multiplier_->drain(*out_, "sum");
    task_->tiling.workers.k > 1 || multiplier_->regroups_sums() ? finish_through_local() : finish_from_registers();
  }

 private:
  [[nodiscard]] std::string depth_test() const {
    const Domain& domain = task_->domain;
    const bool whole =
        domain.splits == 1
            ? domain.k.divisible_by(tile_.k)
            : domain.k.is_fixed() && domain.k.divisible_by(std::max(tile_.k, ir::share_unit) * domain.splits);
    return whole && domain.k.is_fixed() ? "" : "depth < depth_end";
  }

  [[nodiscard]] bool has_slab(std::int64_t number) const { return !task_->domain.k.at_most(number * tile_.k); }

  void declare_ring() {
    std::int64_t slabs = task_->tiling.stages;
    while (slabs > 1 && !has_slab(slabs - 1)) --slabs;
    std::int64_t offset = 0;
    for (const Feed& feed : feeds_) {
      const std::int64_t bytes = slabs * feed.slab().bytes();
      kernel_->declare_local(feed.slab().type, feed.factor().name + "_slabs", std::exchange(offset, offset + bytes),
                             bytes);
      feed.declare_registers();
    }
  }

  static std::string corner(const Feed& feed) { return fmt::format("{}0", name_of(feed.factor().own)); }

  /// Starts the direct copies of the slab that lies `slabs` beyond `depth`, into this side of the ring.
  void copy(std::string_view depth, std::int64_t slabs, const std::string& side) {
    if (has_slab(slabs)) {
      const std::string start = fmt::format("{} + {}", depth, slabs * tile_.k);
      const auto more = out_->open("if ({} < depth_end)", start);
      for (const Feed& feed : feeds_) {
        if (feed.is_direct())
          feed.fetch(corner(feed), start,
                     fmt::format("{}_slabs + {} * {}", feed.factor().name, side, feed.slab().elements()));
      }
    }
    out_->line("COMMIT_COPIES;");
  }

  void fetch(std::string_view depth) {
    for (const Feed& feed : feeds_) {
      if (!feed.is_direct()) feed.fetch(corner(feed), depth, "");
    }
  }

  /// One barrier is enough: by then the sides that are filled next have been multiplied.
  void write_step() {
    for (const Feed& feed : feeds_) {
      out_->line("__local {0}* const {1} = {1}_slabs + side * {2};", feed.slab().type, feed.factor().name,
                 feed.slab().elements());
      feed.stash(feed.factor().name);
    }
    if (ahead_ > 0) out_->line("AWAIT_COPIES({});", ahead_ - 1);
    multiplier_->publish(*out_, "sum");
    out_->barrier();
    if (ahead_ > 0) {
      const std::int64_t behind = task_->tiling.stages - ahead_;
      copy("depth0", ahead_, fmt::format("(side < {0} ? side + {1} : side - {0})", behind, ahead_));
    }
    if (has_slab(1) && !std::ranges::all_of(feeds_, &Feed::is_direct)) {
      const auto more = out_->open("if (depth0 + {} < depth_end)", tile_.k);
      fetch(fmt::format("depth0 + {}", tile_.k));
    }
    multiplier_->multiply(*out_, product_.left, product_.right, "sum");
  }

  /// Sums again, term by term, what has not come out finite. That is slow, and rare in any run worth having.
  void mend_total(std::int64_t width) {
    const auto rare = out_->open("if ({})", width == 1 ? "!isfinite(total)" : "!all(isfinite(total))");
    out_->line("{} plain = 0;", type_of(product_.element, width));
    {
      out_->line("#pragma unroll 1");
      const auto terms = out_->open("for (Index depth = depth_begin; depth < depth_end; depth++)");
      Scope scope(*kernel_, *task_, {Axis::n, width});
      const std::string left = widened(scope.evaluate(product_.left.value), width);
      out_->line("plain = fma({}, {}, plain);", left, widened(scope.evaluate(product_.right.value), width));
    }
    out_->line("total = isfinite(total) ? total : plain;");
  }

  /// The epilogue for the variable `total`, at `row` and `column`.
  void finish(std::int64_t width) {
    const auto inside =
        out_->open_if(both(edge_test(Axis::m, task_->domain.m, tile_.m), edge_test(Axis::n, task_->domain.n, tile_.n)));
    if (multiplier_->needs_finite_factors()) mend_total(width);
    Scope scope(*kernel_, *task_, {Axis::n, width});
    scope.define(product_.id, {"total", product_.element, width});
    scope.perform(task_->epilogue);
  }

  void finish_from_registers() {
    const Multiplier::Results results = multiplier_->results();
    const std::int64_t width = task_->domain.n.divisible_by(results.run) ? results.run : 1;
    const auto sums = out_->unrolled("s", results.count, width);
    out_->line("const Index row = row0 + {};", results.row);
    out_->line("const Index column = column0 + {}{};", results.column,
               width == 1 ? fmt::format(" + s % {}", results.run) : "");
    out_->line("const {} total = {};", type_of(product_.element, width),
               sums_from_s("sum", product_.element, width).code);
    finish(width);
  }

  void finish_through_local() {
    const Multiplier::Results results = multiplier_->results();
    const std::int64_t items = kernel_->items;
    const std::int64_t teams = task_->tiling.workers.k;
    const std::int64_t area = tile_.m * tile_.n;
    const std::int64_t pitch = tile_.n + (multiplier_->regroups_sums() ? 8 : 0);
    const std::int64_t width = area >= 4 * items && task_->domain.n.divisible_by(4) ? 4 : 1;
    const std::string type = type_of(product_.element, width);
    kernel_->declare_local(type_of(product_.element), "partial", 0,
                           teams * tile_.m * pitch * register_bytes(product_.element));
    out_->barrier();
    {
      const auto sums = out_->unrolled("s", results.count, results.run);
      out_->line("*(__local {}*)(partial + (team * {} + {}) * {} + {}) = {};", type_of(product_.element, results.run),
                 tile_.m, results.row, pitch, results.column, sums_from_s("sum", product_.element, results.run).code);
    }
    out_->barrier();
    if (multiplier_->regroups_sums()) out_->line("#pragma unroll {}", 16 / width);  // keeps several loads in flight
    const auto runs = area >= items * width
                          ? out_->open("for (int turn = 0; turn < {}; turn++)", area / items / width)
                          : out_->open("for (int turn = 0; turn < (item < {}); turn++)", area / width);
    out_->line("const uint at = (item + turn * {}) * {};", items, width);
    out_->line("const Index row = row0 + at / {0}, column = column0 + at % {0};", tile_.n);
    out_->line("__local const {0}* const place = partial + at / {1} * {2} + at % {1};", type_of(product_.element),
               tile_.n, pitch);
    out_->line("{0} total = *(__local const {0}*)place;", type);
    if (teams > 1) {
      const auto each = out_->unrolled("t", teams - 1);
      out_->line("total += *(__local const {}*)(place + (t + 1) * {});", type, tile_.m * pitch);
    }
    finish(width);
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  const Multiplier* multiplier_;
  Product product_;
  Block tile_;
  std::array<Feed, 2> feeds_;
  std::int64_t ahead_;  ///< By how many slabs the direct copies lead.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
