// Writes a resident kernel, for every target. A work-group copies the weights, takes each tile of its rows through the
// stages, and at the end writes out what it has summed along the rows.
#pragma once

#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/opencl/resident/stage_writer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class ResidentWriter {
 public:
  ResidentWriter(KernelText& text, const compiler::Kernel& kernel, const Engine& engine)
      : text_(&text), out_(&text.out), kernel_(&kernel), floor_(text.floor), engine_(&engine) {
    for (const Task& stage : kernel.stages()) {
      for (const Instruction& value : stage.values) {
        const bool known = std::ranges::count(results_, value.tensor(), &Result::tensor) != 0;
        if (value.is<tile::BatchSum, tile::WeightGradient>() && !known)
          results_.push_back({value.tensor(), &stage, compiler::check_of_terms(stage, value)});
      }
    }
  }

  void write() {
    const std::int64_t tile = floor_->tile_rows;
    if (engine_->is_alone()) out_->line("const int item = 0;");
    if (floor_->config.accumulates()) {
      declare_share(*out_, "rows", "group", floor_->rows, floor_->config.splits);
    } else {
      out_->line("const Index rows_begin = group * {0}, rows_end = least(rows_begin + {0}, {1});", tile,
                 compiler::to_code(floor_->rows));
    }
    out_->line("const Index last_row = rows_end - 1;");
    prefetch("rows_begin");
    for (compiler::SlotId id = 0; id < floor_->slots.size(); ++id)
      declare(fmt::format("slot{}", id), floor_->slots[id].tile);
    for (std::size_t number = 0; number < floor_->copies.size(); ++number) copy(floor_->copies[number], number);
    for (const Result& result : results_) start_sums(result);
    if (floor_->config.accumulates()) {
      const auto tiles = out_->open("for (Index row0 = rows_begin; row0 < rows_end; row0 += {})", tile);
      prefetch(fmt::format("row0 + {}", tile));
      barrier();
      write_stages();
    } else {
      out_->line("const Index row0 = rows_begin;");

      write_stages();
    }
    write_results();
  }

 private:
  /// A tensor that is summed along the rows, and a stage that adds to it.
  struct Result {
    compiler::Tensor tensor;
    const Task* stage;
    const tile::Check* check;  ///< Of its terms, if any.

    [[nodiscard]] bool is_outer() const { return stage->domain.schedule == Schedule::mlp_gradient; }
    [[nodiscard]] std::int64_t lines() const { return is_outer() ? stage->domain.m.factor() : 1; }
    [[nodiscard]] std::int64_t area() const { return lines() * stage_width(*stage); }
  };

  void barrier() {
    if (!engine_->is_alone()) out_->barrier();
  }

  void declare(std::string_view name, const LocalTile& sheet) {
    text_->declare_local(storage_type(sheet), name, sheet.offset, sheet.bytes());
  }

  void copy(const LocalCopy& copy, std::size_t number) {
    const std::string name = copy.weights ? fmt::format("weights{}", number) : text_->source_of(copy.tensor);
    const LocalTile& sheet = copy.tile;
    const std::int64_t lines = copy.tensor->count().factor() / copy.length;
    const bool rounds = copy.weights && floor_->config.rounds;
    // Zeros fill a line up to the unit in which it is read.
    const std::int64_t unit = rounds ? 32 / sheet.element_bytes() : copy.weights && sheet.pitch % 4 == 0 ? 4 : 1;
    const std::int64_t length = round_up(copy.length, unit);
    const std::int64_t vector = copy.weights && copy.length % 4 == 0 ? 4 : 1;
    declare(name, sheet);
    const std::int64_t count = sheet.lines * length;
    const std::int64_t turns = ceil_div(count, floor_->items * vector);
    out_->line("#pragma unroll {}", std::min<std::int64_t>(turns, 16));
    const auto loop = out_->open("for (int turn = 0; turn < {}; turn++)", turns);
    out_->line("const int at = {};", times(fmt::format("(turn * {} + item)", floor_->items), vector));
    out_->line("const int line = (uint)at / {0}, position = (uint)at % {0};", length);
    Operand value{
        fmt::format("(line < {} && position < {} ? *(__global const {}*)({} + line * {} + position) : 0)", lines,
                    copy.length, type_of(copy.tensor->element(), vector), (*text_->names)(copy.tensor), copy.length),
        copy.tensor->element(), vector};
    out_->line("const {} value = {};", type_of(value.element, vector), std::exchange(value.code, "value"));
    if (rounds) value = engine_->narrowed(value);
    const auto inside = out_->open_if(count % (floor_->items * vector) == 0 ? "" : fmt::format("at < {}", count));
    out_->line("*(__local {}*)({} + {}) = {};", storage_type({.storage = value.element}, value.width), name,
               in_sheet(sheet, "line", "position"), value.code);
  }

  /// The rows that the tile from `first` on will load.
  void prefetch(std::string_view first) {
    constexpr std::int64_t cache_line = 128;
    if (!floor_->config.accumulates() || engine_->is_alone()) return;
    for (const compiler::Tensor tensor : kernel_->tensors) {
      const std::optional<std::int64_t> width = compiler::width_of(*tensor, floor_->rows);
      const auto loads_rows = [&](const Instruction& value) {
        return value.is<tile::Load>() && value.tensor() == tensor &&
               within_row(*value.index(), floor_->rows, width.value_or(0));
      };
      if (!width || !kernel_->any_value(loads_rows)) continue;
      const std::int64_t step = cache_line / bytes_of(tensor->element());
      out_->line("#pragma unroll 1");
      const auto lines =
          out_->open("for (Index at = ({0}) * {1} + item * {2}; at < least({0} + {3}, rows_end) * {1}; at += {4})",
                     first, *width, step, floor_->tile_rows, step * floor_->items);
      out_->line("PREFETCH({} + at);", (*text_->names)(tensor));
    }
  }

  /// A barrier stands wherever a stage touches what another has touched since the last one, unless both only read.
  void write_stages() {
    out_->line("const int rows = least(rows_end - row0, {});", floor_->tile_rows);
    std::vector<std::pair<LocalTile, bool>> touched;  // and whether by a write
    for (const Task& stage : kernel_->stages()) {
      std::vector<std::pair<LocalTile, bool>> uses;
      for (const Instruction& value : stage.values) {
        for (const compiler::SlotId id : slots_read(value)) uses.emplace_back(floor_->slots[id].tile, false);
        if (const auto* keep = value.as<tile::LocalStore>()) uses.emplace_back(floor_->slots[keep->slot].tile, true);
      }
      const auto clashes = [&](const std::pair<LocalTile, bool>& use) {
        return std::ranges::any_of(
            touched, [&](const auto& old) { return (use.second || old.second) && use.first.overlaps(old.first); });
      };
      if (std::ranges::any_of(uses, clashes)) {
        barrier();
        touched.clear();
      }
      touched.insert(touched.end(), uses.begin(), uses.end());

      for (const std::string& line : describe(stage, *text_->names)) out_->line("// {}", line);
      const auto block = out_->open("");
      if (stage.domain.schedule == Schedule::mlp_gradient) {
        engine_->outer(*text_, stage, sums_for(*text_, stage.values[0].tensor()));
      } else {
        StageWriter(*text_, stage, *engine_).write();
      }
    }
  }

  [[nodiscard]] Sums sums_of(Writer& out, const Result& result) const {
    const Task& stage = *result.stage;
    if (result.is_outer()) return engine_->sums_of_outer(out, stage);
    const Stand stand = engine_->stand(out, stage);
    const std::int64_t tall = Share(stage.tiling).tall;
    const Tiling& tiling = stage.tiling;
    // Of the workers that share the depth, only the first has summed anything.
    return {.count = columns_visited(*floor_, stage) / tiling.workers.n,
            .teams = tiling.workers.m,
            .team = stand.team,
            .column = fmt::format("{} != 0 ? {} : s / {} * {} + {} + {}", stand.worker, stage_width(stage), tall,
                                  tiling.tile.n, stand.column, times(fmt::format("s % {}", tall), stand.column_step))};
  }

  [[nodiscard]] Sums shape_of_sums(const Result& result) const {
    Writer unused;
    return sums_of(unused, result);
  }

  [[nodiscard]] Writer::Braces each_sum(std::int64_t count) {
    return engine_->is_alone() ? out_->open("for (int s = 0; s < {}; s++)", count) : out_->unrolled("s", count);
  }

  void start_sums(const Result& result) {
    const std::string name = sums_for(*text_, result.tensor);
    const std::int64_t count = shape_of_sums(result).count;
    out_->line("{} {}[{}]{};", type_of(result.tensor->element()), name, count,
               engine_->is_alone() ? " __attribute__((aligned(64)))" : "");
    const auto sums = each_sum(count);
    out_->line("{}[s] = 0;", name);
  }

  /// Teams hand their shares over through local memory, for as many results at a time as fit where the slots were.
  void write_results() {
    const std::int64_t room = text_->local_bytes;
    std::vector<std::pair<const Result*, std::int64_t>> waiting;
    std::int64_t used = 0;
    const auto flush = [&] {
      if (!waiting.empty()) barrier();
      for (const auto& [result, offset] : std::exchange(waiting, {})) add_teams(*result, offset);
      used = 0;
    };
    for (const Result& result : results_) {
      const std::int64_t teams = shape_of_sums(result).teams;
      const std::int64_t bytes = round_up(teams * result.area() * register_bytes(result.tensor->element()), 64);
      if (teams == 1) {
        hand_over(result, fmt::format("{}[group * {}", (*text_->names)(result.tensor), result.area()));
        continue;
      }
      if (used + bytes > room) flush();
      if (used == 0) barrier();
      const auto block = out_->open("");
      text_->declare_local(type_of(result.tensor->element()), "shares", used, bytes);
      hand_over(result, "");
      waiting.emplace_back(&result, std::exchange(used, used + bytes));
    }
    flush();
  }

  /// Into `shares`, unless the start of another address is given.
  void hand_over(const Result& result, const std::string& address) {
    const auto block = address.empty() ? Writer::nothing() : out_->open("");
    const Sums sums = sums_of(*out_, result);
    const auto each = each_sum(sums.count);
    out_->line("const int line = {}, column = {};", sums.line, sums.column);
    out_->line("if (line < {} && column < {}) {} + line * {} + column] = {}[s];", result.lines(),
               stage_width(*result.stage),
               address.empty() ? fmt::format("shares[({}) * {}", sums.team, result.area()) : address,
               stage_width(*result.stage), sums_for(*text_, result.tensor));
    if (result.check == nullptr) return;
    const auto [fails, record] = spell_check(*text_, *result.check, sums_for(*text_, result.tensor) + "[s]");
    out_->line("if (line < {} && column < {} && {}) {};", result.lines(), stage_width(*result.stage), fails, record);
  }

  void add_teams(const Result& result, std::int64_t offset) {
    const ElementType element = result.tensor->element();
    const auto elements = out_->open("for (int at = item; at < {}; at += {})", result.area(), floor_->items);
    text_->declare_local(type_of(element), "shares", offset, 0);
    out_->line("{} total = 0;", type_of(element));
    out_->line("#pragma unroll 8");
    {
      const auto teams = out_->open("for (int team = 0; team < {}; team++)", shape_of_sums(result).teams);
      const Operand share{fmt::format("shares[team * {} + at]", result.area()), element};
      out_->line("total = {};", fold(ir::Reduction::sum, {"total", element}, share));
    }
    out_->line("{}[group * {} + at] = total;", (*text_->names)(result.tensor), result.area());
  }

  KernelText* text_;
  Writer* out_;
  const compiler::Kernel* kernel_;
  const LocalMemoryPlan* floor_;
  const Engine* engine_;
  std::vector<Result> results_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
