// Products on a GPU. A work-group takes its tile through the depth a slab at a time: while one slab of both factors is
// multiplied out of local memory, the next is on its way into registers. Small tiles keep all work-items busy by
// sharing out each slab's depth among teams, whose sums are added in a fixed order at the end.
#pragma once

#include <fusegrad/opencl/passes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// How one factor's slab lies in local memory.
struct Slab {
  std::string type;
  std::int64_t element_bytes = 4;
  Axis fast = Axis::depth;  ///< Lines run along this axis...
  std::int64_t pitch = 0;   ///< ...and are this many elements apart.
  std::int64_t lines = 0;

  [[nodiscard]] std::int64_t elements() const { return round_up(pitch * lines, 16); }
  [[nodiscard]] std::string at(std::string_view own, std::string_view depth) const {
    return fmt::format("{} * {} + {}", fast == Axis::depth ? own : depth, pitch, fast == Axis::depth ? depth : own);
  }
};

/// The part of a product that depends on the arithmetic units. Each work-item keeps its results in the array `sum`.
class Multiplier {
 public:
  /// Where in the tile `sum[s]` belongs, for an `s` that is a multiple of `run`; the next ones lie to its right.
  struct Results {
    std::int64_t count;
    std::int64_t run;
    std::string row;
    std::string column;
  };

  Multiplier() = default;
  Multiplier(const Multiplier&) = delete;
  Multiplier(Multiplier&&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  Multiplier& operator=(Multiplier&&) = delete;
  virtual ~Multiplier() = default;

  [[nodiscard]] virtual Slab slab(const Factor& factor) const = 0;
  /// `value` as the slab holds it.
  [[nodiscard]] virtual std::string narrowed(const Operand& value) const = 0;
  /// Declares `team`, and whatever else says where this work-item stands.
  virtual void take_position(Writer& out) const = 0;
  /// Adds this team's share of the slabs at `left` and `right` to the sums.
  virtual void multiply(Writer& out, const Product& product) const = 0;
  [[nodiscard]] virtual Results results() const = 0;
};

class StagedContraction {
 public:
  StagedContraction(KernelText& kernel, const Task& task, const Multiplier& multiplier, std::int64_t items)
      : kernel_(&kernel),
        out_(&kernel.out),
        task_(&task),
        multiplier_(&multiplier),
        product_(task),
        tile_(task.tiling.tile),
        items_(items) {}

  void write() {
    const std::array factors{product_.left, product_.right};
    multiplier_->take_position(*out_);
    out_->line("{} sum[{}];", type_of(product_.element), multiplier_->results().count);
    {
      const auto sums = out_->unrolled("s", multiplier_->results().count);
      out_->line("sum[s] = 0;");
    }
    // With room for two slabs, one barrier a step is enough.
    const std::int64_t sides = task_->domain.depth.at_most(tile_.depth) ? 1 : 2;
    std::int64_t offset = 0;
    for (const Factor& factor : factors) {
      const Slab slab = multiplier_->slab(factor);
      const std::int64_t bytes = sides * slab.elements() * slab.element_bytes;
      kernel_->declare_local(slab.type, fmt::format("{}_slabs", factor.name), std::exchange(offset, offset + bytes),
                             bytes);
      out_->line("{} {}_next[{}];", type_of(product_.element, width_of(factor)), factor.name, turns_of(factor));
    }
    for (const Factor& factor : factors) fetch(factor, "depth_begin");
    {
      const auto steps = out_->open(
          "for (Index depth0 = depth_begin, side = 0; depth0 < depth_end; depth0 += {}, side ^= 1)", tile_.depth);
      for (const Factor& factor : factors) stash(factor);
      out_->barrier();
      if (sides == 2) {
        const auto more = out_->open("if (depth0 + {} < depth_end)", tile_.depth);
        for (const Factor& factor : factors) fetch(factor, fmt::format("depth0 + {}", tile_.depth));
      }
      multiplier_->multiply(*out_, product_);
    }
    task_->tiling.workers.depth == 1 ? finish_from_registers() : finish_across_teams();
  }

 private:
  [[nodiscard]] std::int64_t width_of(const Factor& factor) const {
    return task_->domain.extent(factor.fast).divisible_by(4) ? 4 : 1;
  }
  [[nodiscard]] std::int64_t runs_of(const Factor& factor) const {
    return tile_[factor.own] * tile_.depth / width_of(factor);
  }
  [[nodiscard]] std::int64_t turns_of(const Factor& factor) const { return ceil_div(runs_of(factor), items_); }

  /// Declares `own` and `k`, the place in the slab of this work-item's run number `i`, and returns whether it has one.
  std::string locate(const Factor& factor) {
    const std::int64_t width = width_of(factor);
    const bool along_depth = factor.fast == Axis::depth;
    const std::int64_t line = tile_[factor.fast] / width;
    const std::int64_t lines = runs_of(factor) / line;
    // Neighbours read along a line. If they must store across lines, they take only 64 bytes, to spread over banks.
    const std::int64_t together = multiplier_->slab(factor).fast == factor.fast ? line : std::min(line, 16 / width);
    // Written as this work-item's place plus a constant, which ends up inside the instructions.
    const auto digit = [&](std::int64_t below, std::int64_t radix) {
      std::string own = fmt::format("({} & {})", over("item", below), radix - 1);
      if (below * radix <= items_) return own;
      return below >= items_ ? fmt::format("({} & {})", over("i", below / items_), radix - 1)
                             : fmt::format("({} + (i * {} & {}))", own, items_ / below, radix - 1);
    };
    std::string along = digit(1, together);
    if (together < line)
      along = fmt::format("({} * {} + {})", digit(together * lines, line / together), together, along);
    out_->line("const int {} = {};", along_depth ? "k" : "own", times(along, width));
    out_->line("const int {} = {};", along_depth ? "own" : "k", digit(together, lines));
    return runs_of(factor) < items_ ? fmt::format("item < {}", runs_of(factor)) : "";
  }

  [[nodiscard]] std::string edge_test(Axis axis) const {
    const Size extent = task_->domain.extent(axis);
    return extent.divisible_by(tile_[axis]) ? "" : fmt::format("{} < {}", name_of(axis), compiler::to_code(extent));
  }

  [[nodiscard]] std::string depth_test() const {
    const Domain& domain = task_->domain;
    const std::int64_t unit = domain.parts == 1 ? tile_.depth : std::max(tile_.depth, ir::share_unit) * domain.parts;
    return domain.depth.is_fixed() && domain.depth.divisible_by(unit) ? "" : "depth < depth_end";
  }

  /// Nothing here uses a loaded value, unless the factor is a formula, so no work-item waits for memory yet.
  void fetch(const Factor& factor, std::string_view depth0) {
    const auto turns = out_->unrolled("i", turns_of(factor));
    const std::string test = both(locate(factor), both(edge_test(factor.own), depth_test()));
    out_->line("const Index {0} = {0}0 + own, depth = {1} + k;", name_of(factor.own), depth0);
    if (!test.empty()) out_->line("{}_next[i] = 0;", factor.name);
    const auto inside = out_->open_if(test);
    const Operand value = Scope(*kernel_, *task_, {factor.fast, width_of(factor)}).evaluate(factor.value);
    out_->line("{}_next[i] = {};", factor.name, value.code);
  }

  void stash(const Factor& factor) {
    const Slab slab = multiplier_->slab(factor);
    const Operand next{fmt::format("{}_next[i]", factor.name), product_.element, width_of(factor)};
    out_->line("__local {0}* const {1} = {1}_slabs + side * {2};", slab.type, factor.name, slab.elements());
    const auto turns = out_->unrolled("i", turns_of(factor));
    const auto inside = out_->open_if(locate(factor));
    if (slab.fast == factor.fast) {
      out_->line("*(__local {}*)({} + {}) = {};", vector_of(slab.type, next.width), factor.name, slab.at("own", "k"),
                 multiplier_->narrowed(next));
      return;
    }
    for (std::int64_t lane = 0; lane < next.width; ++lane) {
      out_->line("{}[{} + {}] = {};", factor.name, slab.at("own", "k"), lane * slab.pitch,
                 multiplier_->narrowed({component(next, lane), next.element}));
    }
  }

  /// `width` sums from `sum[s]` on, as one value.
  [[nodiscard]] std::string sums_from_s(std::int64_t width) const {
    return from_lanes(type_of(product_.element), width, [](std::int64_t i) { return fmt::format("sum[s + {}]", i); });
  }

  /// The epilogue for the variable `total`, at `row` and `column`.
  void finish(std::int64_t width) {
    const auto inside = out_->open_if(both(edge_test(Axis::row), edge_test(Axis::column)));
    Scope scope(*kernel_, *task_, {Axis::column, width});
    scope.define(product_.id, {"total", product_.element, width});
    scope.perform(task_->finish);
  }

  void finish_from_registers() {
    const Multiplier::Results results = multiplier_->results();
    const std::int64_t width = task_->domain.columns.divisible_by(results.run) ? results.run : 1;
    const auto sums = out_->unrolled("s", results.count, width);
    out_->line("const Index row = row0 + {};", results.row);
    out_->line("const Index column = column0 + {}{};", results.column,
               width == 1 ? fmt::format(" + s % {}", results.run) : "");
    out_->line("const {} total = {};", type_of(product_.element, width), sums_from_s(width));
    finish(width);
  }

  void finish_across_teams() {
    const Multiplier::Results results = multiplier_->results();
    const std::int64_t teams = task_->tiling.workers.depth;
    const std::int64_t area = tile_.rows * tile_.columns;
    const std::int64_t width = area >= 4 * items_ && task_->domain.columns.divisible_by(4) ? 4 : 1;
    const std::string type = type_of(product_.element, width);
    kernel_->declare_local(type_of(product_.element), "partial", 0, teams * area * register_bytes(product_.element));
    out_->barrier();
    {
      const auto sums = out_->unrolled("s", results.count, results.run);
      out_->line("*(__local {}*)(partial + team * {} + ({}) * {} + {}) = {};", type_of(product_.element, results.run),
                 area, results.row, tile_.columns, results.column, sums_from_s(results.run));
    }
    out_->barrier();
    const auto runs = out_->open("for (int at = {}; at < {}; at += {})", times("item", width), area, items_ * width);
    out_->line("const Index row = row0 + at / {0}, column = column0 + at % {0};", tile_.columns);
    out_->line("{} total = 0;", type);
    {
      const auto each = out_->unrolled("t", teams);
      out_->line("total += *(__local {}*)(partial + t * {} + at);", type, area);
    }
    finish(width);
  }

  KernelText* kernel_;
  Writer* out_;
  const Task* task_;
  const Multiplier* multiplier_;
  Product product_;
  Block tile_;
  std::int64_t items_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
