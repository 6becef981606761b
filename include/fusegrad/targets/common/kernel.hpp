// The frame of a kernel: its parameters, and the way from a work-group's number to a task and a tile.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/targets/common/loop.hpp>
#include <fusegrad/targets/common/parameters.hpp>
#include <fusegrad/targets/common/scan.hpp>
#include <fusegrad/targets/common/staged_loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets {

/// A kernel, and a launch of it that still lacks the kernel's name and is not wired yet.
struct LoweredKernel {
  kir::Function function;
  plan::Launch launch;
};

class KernelLowering {
 public:
  KernelLowering(const Backend& backend, const compiler::Piece& piece, const compiler::TensorNames& names,
                 const compiler::Kernel& kernel)
      : piece_(piece), kernel_(kernel), context_(backend, piece.module, names, kernel, function_), out_(context_.out) {}

  LoweredKernel lower() && {
    ParameterLowering(context_, piece_, launch_).lower();
    if (piece_.staged_loop) {
      lower_staged_loop(*piece_.staged_loop);
    } else {
      piece_.loop ? lower_loop(piece_.loop->program) : lower_tasks();
    }
    launch_.group_size = function_.group_size;
    launch_.loops_over_tiles = context_.is_serial();
    return {std::move(function_), std::move(launch_)};
  }

  /// The comment above it, which only the first of several equal kernels needs.
  static std::vector<std::string> describe(const compiler::Piece& piece, const compiler::TensorNames& names,
                                           const compiler::Kernel& kernel) {
    if (piece.loop) {
      return {fmt::format("loop: each of {} rows goes {} through all the steps", to_string(kernel.tasks[0].domain.n),
                          piece.loop->program.backward ? "back" : "forward")};
    }
    if (const std::optional<StagedLoop>& loop = piece.staged_loop) {
      const LoopTiling& own = loop->tiling;
      return {fmt::format("loop: {} rows, {} at a time in {} work-group{}, through steps of {} levels",
                          to_string(loop->rows), own.rows, own.cluster, own.cluster > 1 ? "s" : "", loop->levels)};
    }
    std::vector<std::string> lines;
    if (const std::optional<LocalMemoryPlan>& mlp = kernel.mlp) {
      lines.push_back(fmt::format("fused MLP: {} rows, {} at a time through {} stages", to_string(mlp->rows),
                                  mlp->tile_rows, mlp->stages));
    }
    for (const Task& task : std::span(kernel.tasks).subspan(kernel.stages().size())) {
      lines.push_back(to_string(task.domain));
      for (const std::string& line : compiler::describe(task, names)) lines.push_back("  " + line);
    }
    return lines;
  }

 private:
  [[nodiscard]] const Task* fused_pool() const {
    return kernel_.tasks.back().is_fused_pool ? &kernel_.tasks.back() : nullptr;
  }

  Builder::Loop for_each_tile(const Expr& count) {
    return context_.is_serial() ? out_.loop(var::group(), var::first_group(), count, var::groups())
                                : Builder::Loop(out_.bind(var::group(), context_.group_id()));
  }

  void lower_tasks() {
    const Task& first = kernel_.tasks[0];
    function_.name = compiler::name_of(kernel_);
    function_.group_size =
        kernel_.mlp ? kernel_.mlp->items : context_.backend.cost_model().items_for(first.domain, first.tiling);
    if (kernel_.mlp) launch_.grids.push_back(kernel_.mlp->grid());
    for (const Task& task : kernel_.independent()) launch_.grids.push_back(task.grid());

    context_.declare_item();
    const bool has_guards = kernel_.any_value(std::mem_fn(&Instruction::is_guarded));
    if (has_guards) out_.var(i32, var::spoiled()->text, 0);
    std::vector<Expr> starts{0};  // of each task's tiles
    for (const plan::Grid& grid : launch_.grids) {
      const bool is_needed = context_.is_serial() || starts.size() < launch_.grids.size();
      starts.push_back(is_needed ? out_.let(idx, numbered("end", starts.size() - 1), starts.back() + tile_count(grid))
                                 : Expr());
    }
    {
      const auto group = for_each_tile(starts.back());
      dispatch(0, starts);
    }
    if (!has_guards) return;
    const auto spoiled = out_.when(var::spoiled());
    context_.fail(context_.status.stamp, piece_.module.checks.size(), 0);
  }

  static Expr tile_count(const plan::Grid& grid) {
    Expr varying = 1;
    Expr fixed = 1;
    for (const auto& [extent, tile] : grid) {
      Expr& product = extent.is_fixed() ? fixed : varying;
      product = product * tiles_along(extent, tile);
    }
    return varying * fixed;
  }

  /// Lowers the task with this number and those after it, each for its range of the tiles.
  void dispatch(std::size_t number, std::span<const Expr> starts) {
    const bool is_last = number + 1 == launch_.grids.size();
    {
      const auto branch = out_.when(is_last ? true : var::group() < starts[number + 1]);
      if (kernel_.mlp && number == 0) {
        context_.mlp = &*kernel_.mlp;
        context_.backend.lower_fused_mlp(context_);
        context_.mlp = nullptr;
      } else {
        const Task& task = kernel_.independent()[number - (kernel_.mlp ? 1 : 0)];
        if (launch_.grids.size() > 1) out_.comment(compiler::name_of(task));
        lower_task(task, var::group() - starts[number]);
      }
    }
    if (is_last) return;
    const auto others = out_.otherwise();
    dispatch(number + 1, starts);
  }

  void lower_task(const Task& task, Expr tile_number) {
    const plan::Grid grid = task.grid();
    const std::array corners{var::at(Axis::split), var::at(Axis::batch), var::m0(), var::n0()};
    const auto is_cut = [&](std::size_t axis) { return !grid[axis].extent.at_most(grid[axis].tile); };
    constexpr std::array<std::array<std::size_t, 4>, 3> orders{
        {{3, 2, 1, 0}, {2, 3, 1, 0}, {3, 1, 0, 2}}};  // fastest first
    for (std::span<const std::size_t> rest = orders.at(static_cast<std::size_t>(task.tiling.order)); !rest.empty();) {
      const std::size_t axis = rest.front();
      rest = rest.subspan(1);
      if (!is_cut(axis)) {
        if (axis >= 2) out_.bind(corners.at(axis), 0);
        continue;
      }
      const Expr tiles = tiles_along(grid[axis].extent, grid[axis].tile);
      const Expr own = std::ranges::none_of(rest, is_cut) ? tile_number : tile_number % tiles;
      // Under a causal mask the last rows have the most work, and should not be left to the end.
      out_.bind(corners.at(axis), (axis == 2 && task.band.ahead ? tiles - 1 - own : own) * grid[axis].tile);
      tile_number = tile_number / tiles;
    }
    declare_k_range(task.domain);

    const Backend& backend = context_.backend;
    context_.note_tolerant_values(task);
    switch (task.domain.schedule) {
      case Schedule::attention: backend.lower_attention(context_, task); break;
      case Schedule::matmul:
        backend.lower_matmul(context_, task);
        if (const Task* pool = fused_pool()) lower_pool(*pool, task.tiling.tile);
        break;
      default: backend.lower_elementwise(context_, task);
    }
  }

  void declare_k_range(const Domain& domain) {
    if (domain.splits > 1) {
      declare_split(out_, Axis::k, var::at(Axis::split), domain.k, domain.splits);
    } else if (domain.schedule != Schedule::pointwise) {
      out_.bind(var::k_begin(), 0);
      out_.bind(var::k_end(), targets::lower(domain.k));
    }
  }

  /// Reduces the windows in the tile that the matmul has just stored.
  void lower_pool(const Task& pool, const Block& tile) {
    const std::int64_t window = pool.domain.k.factor();
    const std::int64_t vectors = tile.n / pool.tiling.vector;
    if (!context_.is_serial()) out_.barrier(Space::global);
    context_.note_tolerant_values(pool);
    const auto at = out_.loop(variable(i32, "at"), context_.item(), tile.m / window * vectors, context_.items());
    const Expr m = out_.bind(var::m(), var::m0() / window + at / vectors);
    const Expr n = out_.bind(var::n(), var::n0() + at % vectors * pool.tiling.vector);
    const auto inside = out_.when(m < targets::lower(pool.domain.m) && n < targets::lower(pool.domain.n));
    declare_k_range(pool.domain);
    lower_at_position(context_, pool, {Axis::n, pool.tiling.vector});
  }

  void declare_steps() {
    for (const Expr& step : {var::count(), var::begin(), var::end()})
      out_.bind(step, function_.add_parameter(kir::i64, "step_" + step->text));
  }

  /// For these two, `Piece::wire` gives the launch the loop's own arguments.
  void lower_staged_loop(const StagedLoop& loop) {
    const auto sums = [](const Task& task) { return !task.loops.empty() || task.values[0].is<tile::LocalMatmul>(); };
    const auto named = std::ranges::find_if(kernel_.tasks, sums);
    function_.name = (loop.backwards ? "reverse_scan_" : "scan_") +
                     compiler::name_of(named == kernel_.tasks.end() ? kernel_.tasks[0] : *named);
    function_.group_size = loop.tiling.items;
    launch_.grids = {{{loop.tiling.groups, 1}}};
    launch_.cluster = loop.tiling.waits() ? loop.tiling.cluster : 1;
    declare_steps();
    if (loop.tiling.cluster > 1) function_.add_parameter(var::exchange().type(), var::exchange()->text);
    if (loop.tiling.waits()) function_.add_parameter(var::arrivals().type(), var::arrivals()->text);
    context_.backend.lower_staged_loop(context_, loop);
  }

  void lower_loop(const compiler::LoopProgram& program) {
    constexpr std::int64_t most_items = 64;  // small work-groups spread few rows over many compute units
    const Target& target = context_.backend.target();
    const Size rows = program.task.domain.n;
    const std::int64_t most =
        context_.is_serial() ? target.vector_width : floor_pow2(std::min(target.max_group_size, most_items));
    const std::int64_t tile = rows.is_fixed() ? std::min(most, floor_pow2(rows.factor())) : most;
    function_.name = (program.backward ? "reverse_scan_" : "scan_") + compiler::name_of(kernel_);
    function_.group_size = context_.is_serial() ? 1 : tile;
    launch_.grids = {{{rows, tile}}};

    declare_steps();
    const Type tape = kir::u8.pointer(Space::global);
    LoopArguments arguments{.stride = out_.let(i32, "stride", function_.add_parameter(kir::i64, "step_stride")),
                            .pause = function_.add_parameter(tape, "pause", true),
                            .checkpoints = {},
                            .segment = {}};
    if (program.has_reverse) arguments.checkpoints = function_.add_parameter(tape, "checkpoints", true);
    if (program.backward) arguments.segment = function_.add_parameter(tape, "segment", true);

    const auto steps = [&](Vector vector) { LoopLowering(context_, program, arguments, vector).lower(); };
    if (!context_.is_serial()) {
      out_.bind(var::n(), context_.global_id());
      const auto inside = out_.when(in_bounds(Axis::n, rows, tile));
      steps({});
      return;
    }
    const auto group = for_each_tile(tiles_along(rows, tile));
    const Expr begin = out_.bind(var::n0(), group * tile);
    const Expr end = out_.let("n_end", least(begin + tile, targets::lower(rows)));
    VectorLoop{{Axis::n, tile}, begin, end, rows.divisible_by(tile)}.emit(out_, steps);
  }

  const compiler::Piece& piece_;
  const compiler::Kernel& kernel_;
  kir::Function function_;
  plan::Launch launch_;
  Context context_;
  Builder& out_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets
