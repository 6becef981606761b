// Rows lie one after another in memory, and a stage's vectors run across them. A worker that is alone transposes whole
// squares on their way in and out, where others move each element by itself.
#pragma once

#include <fusegrad/opencl/cpu_registers.hpp>
#include <fusegrad/opencl/resident/engine.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class TurnedRows {
 public:
  TurnedRows(KernelText& kernel, const Task& stage, bool alone)
      : kernel_(&kernel), stage_(&stage), share_(stage.tiling) {
    constexpr std::int64_t most_vectors = 2048;  // they lie on the stack
    const std::int64_t width = stage_width(stage);
    if (!alone || share_.vector == 1 || width < share_.vector) return;
    for (const ValueId id : stage.needs(stage.epilogue, [&](ValueId sum) { return is_sum(stage.values[sum]); })) {
      const Instruction& value = stage.values[id];
      if (!value.is<tile::Load, tile::Store>() || !is_whole_row(stage, value)) continue;
      if ((std::ssize(loads_) + std::ssize(stores_) + 1) * width * share_.wide > most_vectors) break;
      (value.is<tile::Load>() ? loads_ : stores_).push_back(id);
    }
  }

  /// Before the columns of the block of rows from `top` on.
  void read(std::string_view top) const {
    for (const std::vector<ValueId>* ids : {&loads_, &stores_}) {
      for (const ValueId id : *ids) {
        kernel_->out.line("{} turned{}[{}][{}];", type_of(stage_->values[id].element, share_.vector), id,
                          stage_width(*stage_), share_.wide);
      }
    }
    for (const ValueId id : loads_) {
      for_each_square(
          id, top, [&] { return fmt::format("vload{}(0, {})", share_.vector, address(id)); },
          [&](const std::string& line) { kernel_->out.line("turned{}[edge + i][j] = {};", id, line); });
    }
  }

  /// Those of the stage's last `effects` that are left, for vector `j` of a column.
  void perform(Scope& scope, std::span<const ValueId> effects) const {
    const auto turned = [](ValueId id) { return fmt::format("turned{}[column][j]", id); };
    for (const ValueId id : loads_) scope.define(id, {turned(id), stage_->values[id].element, share_.vector});
    scope.prepare(stage_->epilogue);
    std::vector<ValueId> others;
    std::ranges::set_difference(effects, stores_, std::back_inserter(others));
    scope.perform(others);
    for (const ValueId id : stores_) {
      kernel_->out.line("{} = {};", turned(id), scope.evaluate(stage_->values[id].operands[0]).code);
    }
  }

  /// After the columns.
  void write(std::string_view top) const {
    for (const ValueId id : stores_) {
      for_each_square(
          id, top, [&] { return fmt::format("turned{}[edge + i][j]", id); },
          [&](const std::string& line) {
            kernel_->out.line("if (place + i < rows) vstore{}({}, 0, {});", share_.vector, line, address(id));
          });
    }
  }

 private:
  static bool is_sum(const Instruction& value) { return value.is<tile::LocalMatmul, tile::Reduce>(); }

  [[nodiscard]] std::string address(ValueId id) const {
    return fmt::format("{} + least(row0 + place + i, last_row) * {} + edge",
                       (*kernel_->names)(stage_->values[id].tensor()), stage_width(*stage_));
  }

  /// The last square of a row may overlap the one before it.
  void for_each_square(ValueId id, std::string_view top, const std::function<std::string()>& from,
                       const std::function<void(const std::string&)>& to) const {
    Writer& out = kernel_->out;
    const std::int64_t width = stage_width(*stage_);
    const auto vectors = out.open("for (int j = 0; j < {}; j++)", share_.wide);
    const auto squares = out.open("for (int start = 0; start < {}; start += {})", width, share_.vector);
    out.line("const int edge = min(start, {}), place = {} + j * {};", width - share_.vector, top, share_.vector);
    turn_square(out, stage_->values[id].element, share_.vector, from, to);
  }

  KernelText* kernel_;
  const Task* stage_;
  Share share_;
  std::vector<ValueId> loads_;
  std::vector<ValueId> stores_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
