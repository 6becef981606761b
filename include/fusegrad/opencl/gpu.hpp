// The gpu target: standard OpenCL C 1.2 for devices with many work-items and local memory.
#pragma once

#include <fusegrad/opencl/gpu_attention.hpp>
#include <fusegrad/opencl/gpu_multiplier.hpp>
#include <fusegrad/opencl/resident/gpu_engine.hpp>
#include <fusegrad/opencl/resident/resident_writer.hpp>
#include <fusegrad/opencl/scan.hpp>
#include <fusegrad/opencl/staged_contraction.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class GpuBackend : public Backend {
 public:
  using Backend::Backend;

  [[nodiscard]] std::int64_t group_size() const final {
    return floor_pow2(std::min({std::int64_t{256}, target().max_group_size, target().local_bytes / 64}));
  }
  [[nodiscard]] std::int64_t items_for(const Domain& domain, const Tiling& tiling) const final {
    if (domain.schedule == Schedule::matmul || domain.schedule == Schedule::attention) return tiling.items();
    return domain.schedule == Schedule::reduction ? std::max(group_size(), tiling.workers.k) : group_size();
  }
  [[nodiscard]] bool is_host() const final { return false; }
  [[nodiscard]] bool can_share(const Domain& domain, const Tiling& tiling) const final {
    if (items_for(domain, tiling) != group_size() || tiling.stages > 2) return false;
    return target().barriers_in_branches || (domain.schedule != Schedule::matmul && tiling.workers.k == 1);
  }
  [[nodiscard]] bool scatters_in_order() const final { return false; }
  [[nodiscard]] bool can_host(const LocalMemoryPlan& floor) const final {
    return target().barriers_in_branches && floor.items == group_size();
  }
  [[nodiscard]] std::optional<std::int64_t> shortest_row() const final { return std::nullopt; }

  [[nodiscard]] std::string prelude() const override {
    return "#define PREFETCH(address) prefetch(address, 1)\n#define OPAQUE(number) (number)\n";
  }

  [[nodiscard]] std::int64_t splits(const Domain& domain, ElementType element) const final {
    if (domain.schedule == Schedule::matmul) return parts_of_product(domain, element);
    constexpr std::int64_t least_steps = 16;  // of a work-item, to be worth another launch
    const Tiling whole = tile_sweep(domain, 4);
    const Extents size = extents(domain);
    const std::int64_t steps = size.depth / whole.tile.k;
    if (steps < 4 * least_steps) return 1;
    return std::clamp<std::int64_t>(8 * target().compute_units / size.tiles(whole.tile), 1, steps / least_steps);
  }

  [[nodiscard]] Tiling tiling(const Domain& domain, const compiler::TaskTraits& habits) const final {
    if (domain.schedule == Schedule::matmul) return tile_product(domain, habits);
    if (domain.schedule == Schedule::attention)
      return tile_attention(habits.task->attention_shape(), habits.element).value();
    constexpr std::int64_t longest_held = 1 << 17;  // beyond it, most of a row would be read again in any case
    const bool holds =
        habits.reread > 0 && domain.k.at_most(longest_held) && fast_axis(domain) == Axis::k && domain.splits == 1;
    // Only neighbouring work-items can have their atomics served together.
    const Tiling tiling = tile_sweep(domain, habits.scatters ? 1 : 4);
    return holds ? hold_rows(tiling, domain.k.factor(), habits.reread) : tiling;
  }

  /// Work-items past the edge repeat the last position, so that they reach every barrier, and store nothing.
  void lower_sweep(KernelText& kernel, const Task& task) const final {
    const Block& workers = task.tiling.workers;
    const Vector run{Axis::n, fast_axis(task.domain) == Axis::n ? task.tiling.vector : 1};
    std::vector<std::string> tests;
    const auto stand = [&](Axis axis, const std::string& place, std::int64_t width) {
      const Size extent = task.domain.extent(axis);
      const std::string position = fmt::format("{}0 + {}", name_of(axis), place);
      if (extent.divisible_by(task.tiling.tile[axis])) {
        if (extent != 1) kernel.out.line("const Index {} = {};", name_of(axis), position);
        return;
      }
      const std::string end = compiler::to_code(extent);
      tests.push_back(fmt::format("{} < {}", position, end));
      if (extent != 1) kernel.out.line("const Index {} = least({}, {} - {});", name_of(axis), position, end, width);
    };
    stand(Axis::m, over("item", workers.n * workers.k), 1);
    stand(Axis::n, times(fmt::format("(item & {})", workers.n - 1), run.width), run.width);
    if (workers.k > 1) kernel.out.line("const int worker = {} & {};", over("item", workers.n), workers.k - 1);
    if (!tests.empty()) kernel.out.line("const bool live = {};", fmt::join(tests, " && "));

    // With no barrier to reach, they can just as well stay out.
    const bool guarded = !tests.empty() && workers.k == 1;
    const auto inside = kernel.out.open_if(guarded ? "live" : "");
    Scope scope(kernel, task, run);
    const auto combine_all = [&](ir::Reduction kind, const Operand& variable) {
      combine(kernel, kind, variable, workers.n, workers.k);
    };
    write_sweep(scope, {"worker", tests.empty() || guarded ? "" : "live", combine_all});
  }

  void lower_contraction(KernelText& kernel, const Task& task) const final {
    StagedContraction(kernel, task, *multiplier(task.tiling, Product(task).element)).write();
  }

  /// One for each tile, with the parts that suit it.
  [[nodiscard]] std::vector<TileChoice> candidates(const Task& task) const final {
    constexpr std::size_t most = 8;
    const ElementType element = Product(task).element;
    const Block& own = task.tiling.tile;
    std::vector<TileChoice> best{
        {name_of_product(task.domain, element), own.m, own.n, task.tiling.stages, task.domain.splits}};
    for (auto [cycles, way] : ways_to_multiply(task.domain, element, &task)) {
      way.product = best[0].product;
      const Tiling tiling{.tile = {way.rows, way.columns}, .stages = way.slabs};
      const auto has_tile = [&](const TileChoice& choice) { return is_chosen(choice, tiling); };
      if (best.size() < most && std::ranges::none_of(best, has_tile)) best.push_back(std::move(way));
    }
    return best;
  }

  [[nodiscard]] bool can_fuse_attention(const compiler::AttentionShape& heads, ElementType element) const final {
    return tile_attention(heads, element).has_value();
  }
  void lower_attention(KernelText& kernel, const Task& task) const final {
    const ElementType element = task.values[Attention(task).inner.at(0).id].element;
    GpuAttention(kernel, task, attention_floor(task.tiling, task.attention_shape(), element)).write();
  }

  /// A few rows are spread over the whole device, and each work-group reads all the weights: that pays for as long as
  /// it is quicker than a launch. Many rows stream past weights that are small enough to leave a product waiting for
  /// memory.
  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType element) const override {
    constexpr std::int64_t most_share = 1 << 14;  // longer running sums would lose digits
    const std::int64_t count = tuned(rows);
    const std::int64_t units = target().compute_units;
    if (count <= 16 * units || count < 2 * ir::share_unit) return {.largest_weights = (320 << 10) / bytes_of(element)};
    // Several work-groups share a compute unit, unless one can take all of its local memory.
    const std::int64_t together =
        target().local_bytes > usual_local_bytes ? 1 : std::clamp<std::int64_t>(count / units / 128, 1, 4);
    const std::int64_t parts = std::clamp<std::int64_t>(units * together, 2, count / ir::share_unit);
    return {.largest_weights = largest_streamed,
            .splits = parts * ceil_div(count, parts * most_share),
            .most_sums = group_size() * GpuFloor::gradient_registers * 4 / bytes_of(element)};
  }

  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& floor) const final {
    const std::int64_t groups = floor.config.accumulates() ? floor.config.splits : target().compute_units;
    const std::int64_t share = ceil_div(tuned(floor.rows), groups);
    return engine(floor)->plan_local_memory(kernel, floor,
                                            floor.config.accumulates() ? round_up(share, ir::share_unit) : share,
                                            group_size(), target().local_bytes);
  }

  void lower_resident(KernelText& text, const compiler::Kernel& kernel) const final {
    ResidentWriter(text, kernel, *engine(*text.floor)).write();
  }

 protected:
  /// More is only for resident kernels. Others would lose the second work-group that hides their waits.
  static constexpr std::int64_t usual_local_bytes = 64 << 10;

  [[nodiscard]] virtual std::unique_ptr<GpuEngine> engine(const LocalMemoryPlan& /*floor*/) const {
    return std::make_unique<GpuEngine>(combiner());
  }

  [[nodiscard]] GpuEngine::Combine combiner() const { return std::bind_front(&GpuBackend::combine, this); }
  /// A way to share out a tile, and the cycles that a compute unit then takes for each step of one along the depth.
  struct Candidate {
    Tiling tiling;
    double cycles;
    std::int64_t fetch_bytes = 0;  ///< That a work-item has the registers to keep in flight.
  };

  /// Reduces `variable` over `count` work-items that stand `stride` apart, in rounds of up to 16 through local memory.
  virtual void combine(KernelText& kernel, ir::Reduction kind, const Operand& variable, std::int64_t stride,
                       std::int64_t count) const {
    Writer& out = kernel.out;
    for (std::int64_t radix = 0; count > 1; count /= radix, stride *= radix) {
      radix = std::min<std::int64_t>(count, 16);
      const auto round = out.open("");
      kernel.declare_shares(type_of(variable.element, variable.width), 0,
                            kernel.items * variable.width * register_bytes(variable.element));
      out.line("shares[item] = {};", variable.code);
      out.barrier();
      out.line("const int first = item & ~{};", (radix - 1) * stride);
      out.line("{} = shares[first];", variable.code);
      {
        const auto others = out.unrolled("n", radix - 1);
        const Operand other{fmt::format("shares[first + {}]", times("(n + 1)", stride)), variable.element,
                            variable.width};
        out.line("{} = {};", variable.code, fold(kind, variable, other));
      }
      out.barrier();
    }
  }

  /// The tile's depth is the least that the workers can share.
  [[nodiscard]] virtual std::optional<Candidate> share_out(const Domain& /*domain*/, Block tile,
                                                           ElementType element) const {
    const std::int64_t each = tile.m * tile.n / group_size();
    if (each * register_bytes(element) > 256) return std::nullopt;
    const std::int64_t tall = each >= 64 || (each == 32 && tile.m >= tile.n) ? 8 : 4;
    const std::int64_t wide = std::max<std::int64_t>(each / tall, 4);
    if (tile.m < tall || tile.n < wide) return std::nullopt;
    const Block workers{tile.m / tall, tile.n / wide, group_size() * tall * wide / (tile.m * tile.n)};
    tile.k = std::max<std::int64_t>(workers.k, 4);
    // 128 multiply-adds a cycle, less the share that goes to reading local memory.
    const double busy = 1 + (2.0 * static_cast<double>(tall + wide) / static_cast<double>(tall * wide));
    return Candidate{{tile, workers}, busy * static_cast<double>(tile.m * tile.n) / 128, each == 64 ? 32 : 64};
  }

  [[nodiscard]] virtual std::unique_ptr<Multiplier> multiplier(const Tiling& tiling, ElementType element) const {
    return std::make_unique<FmaMultiplier>(tiling, element);
  }

  /// The workers for a tile of scores. Its columns, those of the outer product, may be rounded up.
  [[nodiscard]] virtual std::optional<Tiling> share_scores(Block tile, ElementType /*element*/) const {
    tile.n = ceil_pow2(std::max<std::int64_t>(tile.n, 16));
    const std::int64_t across = std::min(tile.k, tile.n) / 4;
    const std::int64_t tall = tile.m * across >= 1024 && tile.n == tile.k ? 8 : 4;
    return Tiling{.tile = tile, .workers = {tile.m / tall, across}};
  }

  /// Every tiling that the product can have. Without a task, its factors are taken to be plain tensors.
  [[nodiscard]] virtual std::vector<Estimate> product_tilings(const Domain& domain, ElementType element,
                                                              const Task* /*task*/) const {
    std::vector<Estimate> all;
    for (std::int64_t rows = 128; rows >= 4; rows /= 2) {
      for (std::int64_t columns = 128; columns >= 4; columns /= 2) {
        const std::optional<Candidate> candidate = share_out(domain, {rows, columns}, element);
        if (candidate && fits(candidate->tiling, element))
          all.push_back(estimate(*candidate, extents(domain), element));
      }
    }
    return all;
  }

 private:
  [[nodiscard]] std::int64_t most_items() const {
    return floor_pow2(std::min({std::int64_t{1024}, target().max_group_size, target().local_bytes / 32}));
  }

  [[nodiscard]] Tiling tile_sweep(const Domain& domain, std::int64_t widest) const {
    const Extents size = extents(domain);
    std::int64_t items = group_size();
    const std::int64_t device_items = target().compute_units * 1024;
    const bool along_depth = fast_axis(domain) == Axis::k;
    const std::int64_t results = size.copies * size.rows * size.columns;
    // Vectors pay once there is enough work to go round.
    const bool plenty = results * size.depth >= device_items || size.depth >= 4 * items;
    const std::int64_t vector = plenty && domain.extent(fast_axis(domain)).divisible_by(widest) ? widest : 1;
    const std::int64_t across = along_depth ? 1 : vector;
    const std::int64_t deep = along_depth ? vector : 1;

    Block workers;
    if (along_depth) {
      const std::int64_t runs = ceil_div(size.depth, vector);
      if (results == 1 && runs >= 8 * items) items = most_items();  // nothing else would hide its waits
      workers.k = std::min(items, ceil_pow2(ceil_div(runs, results * runs > 4 * device_items ? 4 : 1)));
    } else if (domain.k != 1 && results < device_items * across) {
      const std::int64_t together = std::min({items, 32 / vector, ceil_pow2(ceil_div(size.columns, vector))});
      workers.k = std::min(items / together, ceil_pow2(ceil_div(size.depth, 4)));
    }
    const std::int64_t others = items / workers.k;
    workers.n = along_depth ? 1 : domain.m == 1 ? others : std::min(others, ceil_pow2(ceil_div(size.columns, across)));
    workers.m = others / workers.n;
    return {{workers.m, workers.n * across, workers.k * deep}, workers, vector};
  }

  /// Keeps a row in registers from pass to pass, with a larger work-group if it is long. Of one that is longer than a
  /// compute unit's registers, the end is read again.
  [[nodiscard]] Tiling hold_rows(Tiling tiling, std::int64_t length, std::int64_t bytes) const {
    constexpr std::int64_t unit_bytes = 256 << 10;  // of registers
    constexpr std::int64_t spare_bytes = 112;       // that a work-item needs for all else
    constexpr std::int64_t usual_bytes = 128;

    std::int64_t& workers = tiling.workers.k;
    if (workers == group_size()) {
      // For the longest rows, fewer work-items leave more of the registers to the row.
      const std::int64_t wanted = ceil_pow2(ceil_div(length * bytes, usual_bytes));
      workers = std::clamp(wanted > 1024 ? 512 : wanted, workers, most_items());
    }
    tiling.tile.k = workers * tiling.vector;
    const std::int64_t room = (unit_bytes / std::max<std::int64_t>(workers, 512)) - spare_bytes;
    if (length > 256 * tiling.tile.k) return tiling;  // such sums are taken in blocks
    tiling.cached_steps = std::min(ceil_div(length, tiling.tile.k), room / (bytes * tiling.vector));
    return tiling;
  }

  /// Whether two slabs of each factor, in any layout, and the teams' sums fit the local memory.
  [[nodiscard]] bool fits(const Tiling& tiling, ElementType element) const {
    const std::unique_ptr<Multiplier> unit = multiplier(tiling, element);
    std::int64_t bytes = 0;
    for (const Axis own : {Axis::m, Axis::n}) {
      bytes += 2 * unit->largest_slab(own);
    }
    const std::int64_t sums = tiling.workers.k * tiling.tile.m * tiling.tile.n * register_bytes(element);
    return std::max(bytes, tiling.workers.k == 1 ? 0 : sums) <= std::min<std::int64_t>(target().local_bytes, 48 << 10);
  }

  /// Deepens the slabs as far as they can go, and times the result by a model of a compute unit.
  [[nodiscard]] Estimate estimate(Candidate candidate, const Extents& size, ElementType element) const {
    constexpr double latency = 700;         // of global memory, in cycles
    constexpr double bytes_per_cycle = 48;  // from there
    Tiling& tiling = candidate.tiling;
    const std::int64_t line_bytes = (tiling.tile.m + tiling.tile.n) * register_bytes(element);
    for (Tiling deeper = tiling; tiling.tile.k < size.depth; tiling = deeper) {
      deeper.tile.k *= 2;
      if (deeper.tile.k * line_bytes > candidate.fetch_bytes * group_size() || !fits(deeper, element)) break;
    }
    const double slab = static_cast<double>(tiling.tile.k) *
                        (candidate.cycles + (static_cast<double>(line_bytes) / bytes_per_cycle / 2));
    const auto slabs = static_cast<double>(ceil_div(size.depth, tiling.tile.k));
    const double epilogue =
        (static_cast<double>(tiling.tile.m * tiling.tile.n) / 4) + static_cast<double>(8 * tiling.workers.k);
    // Two work-groups share a compute unit, and each hides the other's waits.
    const auto turns = static_cast<double>(ceil_div(size.tiles(tiling.tile), target().compute_units));
    const double waits = std::ceil(turns / 2) * latency;
    return {tiling, ((slabs - 1) * std::max(turns * slab, waits)) + (turns * (slab + epilogue)) + (2 * waits)};
  }

  static bool is_chosen(const TileChoice& choice, const Tiling& tiling) {
    return tiling.tile.m == choice.rows && tiling.tile.n == choice.columns && tiling.stages == choice.slabs;
  }

  [[nodiscard]] Tiling tile_product(const Domain& domain, const compiler::TaskTraits& habits) const {
    const std::vector<Estimate> all = product_tilings(domain, habits.element, habits.task);
    if (all.empty()) throw Error(ErrorCode::unsupported, "matmul: the device has too little local memory");
    const TileChoice* const choice = choice_for(domain, habits.element);
    const auto rank = [&](const Estimate& x) {
      return std::pair(choice == nullptr || !is_chosen(*choice, x.tiling), x.cycles);
    };
    return std::ranges::min(all, {}, rank).tiling;
  }

  [[nodiscard]] AttentionFloor attention_floor(const Tiling& tiling, const compiler::AttentionShape& heads,
                                               ElementType element) const {
    return {tiling, heads, element, [&](const Tiling& shape) { return multiplier(shape, element); }};
  }

  /// The largest tile that leaves room for a second work-group, or else the largest that fits.
  [[nodiscard]] std::optional<Tiling> tile_attention(const compiler::AttentionShape& heads, ElementType element) const {
    constexpr std::int64_t most_sum_bytes = 768;
    const std::int64_t all = target().local_bytes;
    for (const std::int64_t room : {all > usual_local_bytes ? (all / 2) - 1024 : all, all}) {
      for (const auto& [rows, depth] : {std::pair{64, 64}, {64, 32}, {32, 32}, {32, 16}, {16, 16}}) {
        const std::optional<Tiling> tiling = share_scores({rows, heads.n, depth}, element);
        if (!tiling || tiling->items() > group_size()) continue;
        const AttentionFloor floor = attention_floor(*tiling, heads, element);
        if (floor.bytes <= room && floor.sum_bytes <= most_sum_bytes) return tiling;
      }
    }
    return std::nullopt;
  }

  /// Every tiling with every number of parts, by the cycles that they take.
  [[nodiscard]] std::multimap<double, TileChoice> ways_to_multiply(Domain domain, ElementType element,
                                                                   const Task* task) const {
    constexpr double launch = 8000;  // cycles
    domain.splits = 1;
    const Extents size = extents(domain);
    std::multimap<double, TileChoice> ways;
    for (; domain.splits == 1 || (domain.splits * 128 <= size.depth && domain.splits <= 4 * target().compute_units);
         domain.splits = std::max(domain.splits + 1, domain.splits * 5 / 4)) {
      const double bytes = 8.0 * static_cast<double>(size.copies * size.rows * size.columns * domain.splits);
      const double joining =
          domain.splits == 1 ? 0 : launch + (bytes / 16 / static_cast<double>(target().compute_units));
      for (const auto& [tiling, cycles] : product_tilings(domain, element, task)) {
        ways.emplace(cycles + joining, TileChoice{"", tiling.tile.m, tiling.tile.n, tiling.stages, domain.splits});
      }
    }
    return ways;
  }

  [[nodiscard]] std::int64_t parts_of_product(const Domain& domain, ElementType element) const {
    const std::multimap<double, TileChoice> ways = ways_to_multiply(domain, element, nullptr);
    const TileChoice* const choice = choice_for(domain, element);
    const auto has_parts = [&](const auto& way) { return way.second.parts == choice->parts; };
    if (choice != nullptr && std::ranges::any_of(ways, has_parts)) return choice->parts;
    return ways.empty() ? 1 : ways.begin()->second.parts;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
