// The choices for a GPU. A vendor's target overrides those that its matrix units change.
#pragma once

#include <fusegrad/targets/gpu/attention/tiling.hpp>
#include <fusegrad/targets/gpu/elementwise_tiling.hpp>
#include <fusegrad/targets/gpu/fma.hpp>
#include <fusegrad/targets/gpu/fused_mlp/plan.hpp>
#include <fusegrad/targets/gpu/staged_loop/tiling.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

/// A tiling, and the cycles that the whole matmul is expected to take with it.
struct Estimate {
  Tiling tiling;
  double cycles = 0;
  double even_cycles = 0;      ///< The same if every compute unit had an equal share of the work.
  double tile_cycles = 0;      ///< From the start of one tile to its end.
  std::int64_t occupancy = 2;  ///< The work-groups that share a compute unit.
};

class GpuCostModel : public CostModel {
 public:
  explicit GpuCostModel(Request request)
      : CostModel(std::move(request)), unit_(plan::compute_unit_of(target().family)) {
    unit_.local_bytes = std::max(unit_.local_bytes, target().local_bytes);
  }

  [[nodiscard]] std::int64_t group_size() const {
    return floor_pow2(std::min({std::int64_t{256}, target().max_group_size, target().local_bytes / 64}));
  }
  /// A task that wants more than `group_size` has its kernel to itself.
  [[nodiscard]] std::int64_t items_for(const Domain& domain, const Tiling& tiling) const final {
    if (domain.schedule == Schedule::matmul || domain.schedule == Schedule::attention) return tiling.items();
    return domain.schedule == Schedule::reduction ? std::max(group_size(), tiling.workers.k) : group_size();
  }
  [[nodiscard]] bool can_share(const Domain& domain, const Tiling& tiling) const final {
    if (items_for(domain, tiling) != group_size() || tiling.stages > 2) return false;
    return target().barriers_in_branches || (domain.schedule != Schedule::matmul && tiling.workers.k == 1);
  }
  [[nodiscard]] bool can_host(const LocalMemoryPlan& plan) const final {
    return target().barriers_in_branches && plan.items == group_size();
  }
  [[nodiscard]] bool scatters_in_order() const final { return false; }
  [[nodiscard]] bool keeps_rows(const Domain& rows, ElementType storage) const final {
    return rows.k.at_most(elementwise().longest_row(tuned(rows.m), storage));
  }
  [[nodiscard]] bool pads_in_loads() const final { return true; }
  [[nodiscard]] bool may_want_rows(const Task& flat) const final {
    return tuned(flat.domain.n) >= unit_.resident_items * target().compute_units;
  }
  /// A transpose gains nothing by rows that are too short to fill a tile: flat work can take those in vectors.
  [[nodiscard]] bool wants_rows(const Task& folded) const final {
    return folded.domain.n.is_fixed() &&
           ((transposes(folded) && !folded.domain.n.at_most(15)) || scatters_from_rows(folded) ||
            elementwise().turns_for(folded, extents(folded.domain)) > 1);
  }

  /// The sums of a row's columns must fit the registers, and the shares of rows must keep the device busy.
  [[nodiscard]] std::int64_t row_splits(const Domain& rows) const final {
    const std::int64_t units = target().compute_units;
    if (!rows.k.at_most(8 * group_size()) || rows.k.at_most(31) || !rows.k.divisible_by(4) ||
        tuned(rows.m) < ir::share_unit * units)
      return 1;
    constexpr std::int64_t most_rows = 1 << 12;  // of a work-group: longer running sums would lose digits
    const std::int64_t wanted = std::max(4 * units, ceil_div(tuned(rows.m), most_rows));
    return ceil_div(tuned(rows.m), round_up(ceil_div(tuned(rows.m), wanted), ir::share_unit));
  }

  /// A copy that turns an operand around for the matrix units would leave a work-item with too many sums.
  [[nodiscard]] bool sums_operands(const Domain& matmul, ElementType element) const final {
    return !operand_format(precision(matmul, element)).needs_k_major;
  }

  /// As many as the registers hold, and as leave enough work-items and enough steps for each. A window of more than 16
  /// taps is bound by its arithmetic, and so needs fewer work-items to hide its waits.
  [[nodiscard]] std::int64_t jam_factor(const Domain& reduction, Axis axis) const final {
    const Extents size = extents(reduction);
    const std::int64_t vectors = size.results() * (axis == Axis::k ? size.k : 1) / 4;
    return std::min(
        axis == Axis::k ? floor_pow2(unit_.sum_registers / 16) : unit_.item_registers / (size.k > 16 ? 32 : 64),
        floor_pow2(vectors / (target().compute_units * unit_.resident_items)));
  }

  [[nodiscard]] std::int64_t splits(const Domain& domain, ElementType element) const final {
    if (domain.schedule == Schedule::matmul) return split_matmul(domain, element);
    const Extents size = extents(domain);
    const Block tile = elementwise().share_out(domain, size, 4).tile;
    const std::int64_t steps = size.k / tile.k;
    const std::int64_t tiles = size.tiles(tile);
    // So many steps of a work-item are worth another launch. Each step of a scan waits at several barriers, and the
    // work before a sum of columns joins it, and would be left to its few work-groups.
    const bool is_slow = 8 * tiles <= target().compute_units && (domain.schedule == Schedule::scan ? steps >= 12
                                                                 : size.n > 1 ? size.results() * size.k >= 1 << 17
                                                                              : size.k >= 1 << 14);
    if (steps < 64 && !is_slow) return 1;
    const std::int64_t filling = std::min(target().compute_units / tiles, steps / 2);
    return std::max({std::min(8 * target().compute_units / tiles, steps / 16), filling, std::int64_t{1}});
  }

  [[nodiscard]] Tiling tiling(const Domain& domain, const compiler::TaskTraits& traits) const final {
    if (domain.schedule != Schedule::matmul && domain.schedule != Schedule::attention)
      return elementwise().tile(domain, extents(domain), *traits.task);
    Tiling tiling = domain.schedule == Schedule::matmul
                        ? tile_matmul(domain, traits)
                        : attention(traits.element).tile(traits.task->attention_shape(), is_long(domain)).value();
    tiling.order = order_of(domain);
    return tiling;
  }

  /// Both must have the same work-groups, and as many of those in a compute unit, since a kernel has one size of
  /// work-group, and the registers and local memory of its larger branch.
  [[nodiscard]] std::optional<std::pair<Tiling, Tiling>> tile_pair(const Task& first, const Task& second) const final {
    if (!target().barriers_in_branches) return std::nullopt;
    const std::vector<Estimate> firsts = allowed_tilings(first.domain, Matmul(first).element, &first);
    const std::vector<Estimate> seconds = allowed_tilings(second.domain, Matmul(second).element, &second);
    Cheapest<std::pair<Tiling, Tiling>, double> best;
    const auto offer = [&](const Estimate& a, const Estimate& b, double penalty) {
      if (a.tiling.items() != b.tiling.items() || a.tiling.worker_items != b.tiling.worker_items ||
          a.occupancy != b.occupancy)
        return;
      const double together = a.even_cycles + b.even_cycles + (b.tile_cycles / 2);
      best.offer({a.tiling, b.tiling}, penalty * std::max({a.cycles, b.cycles, together}));
    };
    const Estimate own_first = std::ranges::min(firsts, {}, &Estimate::cycles);
    const Estimate own_second = std::ranges::min(seconds, {}, &Estimate::cycles);
    offer(own_first, own_second, 1);
    constexpr double retiling_penalty = 1.1;  // the estimates of different tilings compare no better than this
    for (const Estimate& a : firsts) {
      for (const Estimate& b : seconds) offer(a, b, retiling_penalty);
    }
    if (!best.choice || best.cost > own_first.cycles + own_second.cycles + ComputeUnit::launch) return std::nullopt;
    best.choice->first.order = first.tiling.order;
    best.choice->second.order = second.tiling.order;
    return best.choice;
  }

  /// One for each tile, with the splits that suit it.
  [[nodiscard]] std::vector<TileChoice> candidates(const Task& task) const final {
    constexpr std::size_t most = 8;
    const ElementType element = Matmul(task).element;
    std::vector<TileChoice> best;
    const auto add = [&](const Tiling& tiling, std::int64_t splits) {
      if (best.size() < most &&
          std::ranges::none_of(best, [&](const TileChoice& choice) { return is_chosen(choice, tiling); }))
        best.push_back({name_of_matmul(task.domain, element), tiling.tile.m, tiling.tile.n, tiling.stages, splits});
    };
    add(task.tiling, task.domain.splits);
    for (const auto& [cycles, way] : ways_to_multiply(task.domain, element, &task)) add(way.first, way.second);
    return best;
  }

  [[nodiscard]] bool can_fuse_attention(const compiler::AttentionShape& shape, ElementType element) const final {
    return attention(element).suits(shape);
  }

  [[nodiscard]] bool has_clusters() const final { return target().resident_groups > 1; }
  [[nodiscard]] double row_loop_cycles(Size rows, double instructions) const final {
    constexpr double alone = 3;  // the cycles of an instruction whose wait nothing hides
    return instructions * std::max(alone, static_cast<double>(tuned(rows)) /
                                              static_cast<double>(target().compute_units) / unit_.multiply_adds);
  }
  [[nodiscard]] bool tile_loop(StagedLoop& loop) const final {
    std::optional<LoopTiling> tiling =
        StagedLoopTiler(target(), unit_, loop, tuned(loop.rows)).tiling(matrix_speed_up());
    if (tiling) loop.tiling = std::move(*tiling);
    return tiling.has_value();
  }

  /// A few rows are spread over the whole device, and each work-group reads all the weights: that pays for as long as
  /// it is quicker than a launch. Many rows stream past weights that are so small that a matmul would wait for memory.
  [[nodiscard]] compiler::MlpConfig mlp_config(Size rows, ElementType element) const override {
    constexpr std::int64_t most_rows = 1 << 14;  // of a work-group: longer running sums would lose digits
    const std::int64_t count = tuned(rows);
    const std::int64_t units = target().compute_units;
    if (count <= 16 * units || count < 2 * ir::share_unit) return {.largest_weights = (320 << 10) / bytes_of(element)};
    // Each work-group may take all the local memory that it can have.
    const std::int64_t occupancy =
        std::clamp<std::int64_t>(std::min(count / units / 128, unit_.local_bytes / target().local_bytes), 1, 4);
    const std::int64_t groups = std::clamp<std::int64_t>(units * occupancy, 2, count / ir::share_unit);
    return {.largest_weights = largest_streamed_weights,
            .splits = groups * ceil_div(count, groups * most_rows),
            .most_sums = group_size() * unit_.sum_registers * 4 / bytes_of(element),
            .traffic_cost = 3};
  }

  /// Compares the cycles for one row. Ordinary kernels wait for memory or for their launch. A fused one has few
  /// work-items to hide its waits, and the larger its matrices, the fewer rows each of those has for its other work.
  [[nodiscard]] bool mlp_pays(const LocalMemoryPlan& plan, const compiler::MlpWork& work) const final {
    constexpr double efficiency = 0.6;      // of multiply-adds in either form
    constexpr double usual_weights = 3000;  // at which an instruction takes twice as long as in other kernels
    constexpr double allowance = 1.1;       // for the memory that it saves
    if (!plan.config.accumulates() || work.matmuls == 0) return true;
    const bool in_tf32 = plan.config.rounds && least_precision() == Precision::tf32;
    const double weights = work.multiply_adds / work.matmuls;
    const double plain = work.multiply_adds / (efficiency * unit_.multiply_adds);
    const double waits = work.instructions / unit_.multiply_adds * weights / usual_weights;
    const double fused = (plain / (plan.config.rounds ? fused_matrix_speed_up() : 1)) + waits;
    const double speed_up = plan.config.rounds || weights >= 64 * 128 ? matrix_speed_up() : 1;
    const double traffic = work.bytes_apart * (in_tf32 ? 2 : 1) / (ComputeUnit::memory_bytes / 4);
    const double rows = static_cast<double>(tuned(plan.rows)) / static_cast<double>(target().compute_units);
    return fused <= allowance * (std::max(traffic, plain / speed_up) + (work.matmuls * ComputeUnit::launch / rows));
  }

  [[nodiscard]] bool plan_local_memory(compiler::Kernel& kernel, LocalMemoryPlan& plan) const final {
    const std::int64_t rows = plan.config.accumulates()
                                  ? round_up(ceil_div(tuned(plan.rows), plan.config.splits), ir::share_unit)
                                  : ceil_div(tuned(plan.rows), target().compute_units);
    return mlp_planner(plan)->plan(kernel, plan, rows, group_size(), target().local_bytes);
  }

  /// What multiplies a tile that this model has chosen.
  [[nodiscard]] virtual std::unique_ptr<Mma> mma(const Tiling& tiling, ElementType element) const {
    return std::make_unique<FmaMma>(tiling, element);
  }

  [[nodiscard]] AttentionPlan plan_attention(const Tiling& tiling, const compiler::AttentionShape& shape,
                                             ElementType element) const {
    return {tiling, shape, element, [&](const Tiling& own) { return mma(own, element); }};
  }

 protected:
  [[nodiscard]] const ComputeUnit& compute_unit() const { return unit_; }

  /// A way to share out a tile, whose K is the least that the workers can share.
  struct Partition {
    Tiling tiling;
    double cycles;                 ///< That a compute unit takes for each unit of K.
    std::int64_t fetch_bytes = 0;  ///< That a work-item has the registers to keep in flight.
  };

  [[nodiscard]] virtual std::optional<Partition> partition(const Domain& /*domain*/, Block tile,
                                                           ElementType element) const {
    const std::int64_t each = tile.m * tile.n / group_size();
    if (each * register_bytes(element) > unit_.item_registers) return std::nullopt;
    const std::int64_t rows = each >= 64 || (each == 32 && tile.m >= tile.n) ? 8 : 4;
    const std::int64_t columns = std::max<std::int64_t>(each / rows, 4);
    if (tile.m < rows || tile.n < columns) return std::nullopt;
    const Block workers{tile.m / rows, tile.n / columns, group_size() * rows * columns / (tile.m * tile.n)};
    tile.k = std::max<std::int64_t>(workers.k, 4);
    const double with_reads = 1 + (2.0 * static_cast<double>(rows + columns) / static_cast<double>(rows * columns));
    return Partition{{tile, workers},
                     with_reads * static_cast<double>(tile.m * tile.n) / unit_.multiply_adds,
                     unit_.item_registers / 4};
  }

  /// Of large matmuls, over plain arithmetic.
  [[nodiscard]] virtual double matrix_speed_up() const { return 1; }
  /// Likewise in a fused MLP that rounds its operands.
  [[nodiscard]] virtual double fused_matrix_speed_up() const { return 1; }

  /// The workers for a tile of attention, if matrix units can take it with so many along a row. Its N may be rounded
  /// up.
  [[nodiscard]] virtual std::optional<Tiling> matrix_unit_attention(Block /*tile*/, std::int64_t /*peers*/,
                                                                    ElementType /*element*/) const {
    return std::nullopt;
  }

  /// Every tiling that the matmul can have. Without a task, its operands are taken to be plain tensors.
  [[nodiscard]] virtual std::vector<Estimate> matmul_tilings(const Domain& domain, ElementType element,
                                                             const Task* /*task*/) const {
    std::vector<Estimate> all;
    for (std::int64_t m = 128; m >= 4; m /= 2) {
      for (std::int64_t n = 128; n >= 4; n /= 2) {
        const std::optional<Partition> way = partition(domain, {m, n}, element);
        if (way && fits(way->tiling, element)) all.push_back(estimate(*way, extents(domain), element));
      }
    }
    return all;
  }

  [[nodiscard]] virtual std::unique_ptr<MlpPlanner> mlp_planner(const LocalMemoryPlan& /*plan*/) const {
    return std::make_unique<MlpPlanner>(unit_);
  }

 private:
  /// Tilings with their splits, by the cycles that they take.
  using Ways = std::multimap<double, std::pair<Tiling, std::int64_t>>;

  [[nodiscard]] ElementwiseTiler elementwise() const { return {target(), unit_, group_size()}; }

  /// Whether two stages of each operand, in any layout, and the workers' partial sums fit the local memory, beside
  /// those of a second work-group that hides the waits.
  [[nodiscard]] bool fits(const Tiling& tiling, ElementType element) const {
    const std::unique_ptr<Mma> own = mma(tiling, element);
    const std::int64_t stages = 2 * (own->stage_bytes(Axis::m) + own->stage_bytes(Axis::n));
    const std::int64_t sums =
        tiling.workers.k == 1 ? 0 : tiling.workers.k * tiling.tile.m * tiling.tile.n * register_bytes(element);
    return std::max(stages, sums) <= std::min({target().local_bytes, unit_.local_bytes / 2, std::int64_t{48} << 10});
  }

  /// Makes the stages as long along K as they can be, and times the result.
  [[nodiscard]] Estimate estimate(Partition way, const Extents& size, ElementType element) const {
    Tiling& tiling = way.tiling;
    const std::int64_t line_bytes = (tiling.tile.m + tiling.tile.n) * register_bytes(element);
    for (Tiling longer = tiling; tiling.tile.k < size.k; tiling = longer) {
      longer.tile.k *= 2;
      if (longer.tile.k * line_bytes > way.fetch_bytes * group_size() || !fits(longer, element)) break;
    }
    // A tiny tile has so little arithmetic that it waits for the cache.
    const double loads = static_cast<double>(line_bytes) / ComputeUnit::memory_bytes;
    const double step = static_cast<double>(tiling.tile.k) * std::max(way.cycles + (loads / 2), 2 * loads);
    const auto steps = static_cast<double>(ceil_div(size.k, tiling.tile.k));
    const double epilogue =
        (static_cast<double>(tiling.tile.m * tiling.tile.n) / 4) + static_cast<double>(8 * tiling.workers.k);
    // Two work-groups share a compute unit, and each hides the other's waits.
    const auto tiles = static_cast<double>(ceil_div(size.tiles(tiling.tile), target().compute_units));
    // By so much one without a partner is slower, unless its tile is so small that it mostly waits for memory.
    const double alone = tiling.workers.k == 1 ? 0.4 : 0;
    const double waits = std::ceil(tiles / 2) * ComputeUnit::memory_latency;
    const auto cycles = [&](double count, double unpartnered, double waiting) {
      return ((steps - 1) * std::max((count + unpartnered) * step, waiting)) + (count * (step + epilogue)) +
             (2 * waiting);
    };
    const double pair = cycles(2, 0, ComputeUnit::memory_latency);
    const double share = static_cast<double>(size.tiles(tiling.tile)) / static_cast<double>(target().compute_units);
    return {tiling, cycles(tiles, std::fmod(tiles, 2) * alone, waits), share * pair / 2, pair};
  }

  static bool is_chosen(const TileChoice& choice, const Tiling& tiling) {
    return tiling.tile.m == choice.m && tiling.tile.n == choice.n && tiling.stages == choice.stages;
  }

  /// Only the one that the user's tuning names, if the matmul can have that. Never empty.
  [[nodiscard]] std::vector<Estimate> allowed_tilings(const Domain& domain, ElementType element,
                                                      const Task* task) const {
    std::vector<Estimate> all = matmul_tilings(domain, element, task);
    if (all.empty()) throw Error(ErrorCode::unsupported, "matmul: the device has too little local memory");
    const TileChoice* const choice = choice_for(domain, element);
    const auto is_other = [&](const Estimate& x) { return !is_chosen(*choice, x.tiling); };
    if (choice != nullptr && !std::ranges::all_of(all, is_other)) std::erase_if(all, is_other);
    return all;
  }

  [[nodiscard]] Tiling tile_matmul(const Domain& domain, const compiler::TaskTraits& traits) const {
    return std::ranges::min(allowed_tilings(domain, traits.element, traits.task), {}, &Estimate::cycles).tiling;
  }

  [[nodiscard]] Ways ways_to_multiply(Domain domain, ElementType element, const Task* task) const {
    domain.splits = 1;
    const Extents size = extents(domain);
    const std::int64_t units = target().compute_units;
    Ways ways;
    for (; domain.splits == 1 || (domain.splits * 128 <= size.k && domain.splits <= 4 * units);
         domain.splits = std::max(domain.splits + 1, domain.splits * 5 / 4)) {
      const double bytes = 8.0 * static_cast<double>(size.results() * domain.splits);
      const double adding_up = domain.splits == 1 ? 0 : ComputeUnit::launch + (bytes / 16 / static_cast<double>(units));
      for (const Estimate& own : matmul_tilings(domain, element, task))
        ways.insert({own.cycles + adding_up, {own.tiling, domain.splits}});
    }
    return ways;
  }

  [[nodiscard]] std::int64_t split_matmul(const Domain& domain, ElementType element) const {
    const Ways ways = ways_to_multiply(domain, element, nullptr);
    const TileChoice* const choice = choice_for(domain, element);
    const auto is_as_chosen = [&](const Ways::value_type& way) { return way.second.second == choice->splits; };
    if (choice != nullptr && std::ranges::any_of(ways, is_as_chosen)) return choice->splits;
    return ways.empty() ? 1 : ways.begin()->second.second;
  }

  [[nodiscard]] AttentionTiler attention(ElementType element) const {
    return {target().local_bytes,
            unit_,
            group_size(),
            element,
            [this, element](const Tiling& tiling) { return mma(tiling, element); },
            [this, element](Block tile, std::int64_t peers) { return matrix_unit_attention(tile, peers, element); }};
  }

  [[nodiscard]] bool is_long(const Domain& attention) const {
    const Extents size = extents(attention);
    return std::min(size.m, size.k) >= 1024 && size.tiles({.m = 128, .n = size.n}) >= 2 * target().compute_units;
  }

  /// Work-groups that run at the same time should share their operands in the cache, and end together.
  [[nodiscard]] compiler::TileOrder order_of(const Domain& domain) const {
    using enum compiler::TileOrder;
    const Extents size = extents(domain);
    if (domain.schedule == Schedule::attention) return size.matrices <= target().compute_units ? m_slowest : usual;
    return size.n >= 2 * size.m && size.n * size.k > 1 << 22 ? m_fastest : usual;
  }

  ComputeUnit unit_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
