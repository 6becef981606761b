// A worker on a GPU that has four neighbouring columns stores them together. One by one, each would fill a quarter of
// the memory that it touches.
#pragma once

#include <fusegrad/opencl/resident/engine.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

class WideStores {
 public:
  WideStores(KernelText& kernel, const Task& stage, const Stand& stand)
      : kernel_(&kernel), stage_(&stage), share_(stage.tiling), place_step_(stand.place_step) {
    if (kernel.on_host || stand.column_step != 1 || share_.tall % run != 0 || stage_width(stage) % run != 0) return;
    std::ranges::copy_if(stage.epilogue, std::back_inserter(stores_), [&](ValueId id) {
      return stage.values[id].is<tile::Store>() && is_whole_row(stage, stage.values[id]);
    });
  }

  void declare() const {
    for (const ValueId id : stores_) {
      kernel_->out.line("{} wide{}[{}][{}];", type_of(stage_->values[id].element, share_.vector), id, share_.tall,
                        share_.wide);
    }
  }

  /// Notes the values of vector `j` of column `i`, and returns the stage's other effects.
  [[nodiscard]] std::vector<ValueId> collect(Scope& scope) const {
    for (const ValueId id : stores_) {
      kernel_->out.line("wide{}[i][j] = {};", id, scope.evaluate(stage_->values[id].operands[0]).code);
    }
    std::vector<ValueId> others;
    std::ranges::set_difference(stage_->epilogue, stores_, std::back_inserter(others));
    return others;
  }

  void write() const {
    Writer& out = kernel_->out;
    const std::int64_t width = stage_width(*stage_);
    for (const ValueId id : stores_) {
      const Instruction& store = stage_->values[id];
      const auto columns = out.unrolled("i", share_.tall, run);
      const auto vectors = out.unrolled("j", share_.wide);
      out.line("const int column = column0 + i, place = place0 + {};", times("j", place_step_));
      for (std::int64_t lane = 0; lane < share_.vector; ++lane) {
        const std::string line = from_lanes(type_of(store.element), run, [&](std::int64_t next) {
          return component({fmt::format("wide{}[i + {}][j]", id, next), store.element, share_.vector}, lane);
        });
        out.line(
            "if (column < {0} && place + {1} < rows) *(__global {2}*)({3} + (row0 + place + {1}) * {0} + column) = "
            "{4};",
            width, lane, type_of(store.element, run), (*kernel_->names)(store.tensor()), line);
      }
    }
  }

 private:
  static constexpr std::int64_t run = 4;

  KernelText* kernel_;
  const Task* stage_;
  Share share_;
  std::int64_t place_step_;
  std::vector<ValueId> stores_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
