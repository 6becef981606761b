// A worker that has four neighbouring columns stores them together. One by one, each would fill a quarter of the memory
// that it touches.
#pragma once

#include <fusegrad/targets/common/fused_mlp/engine.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu {

class WideStores final : public RowTransfer {
 public:
  WideStores(Context& context, const Task& stage, const BlockLayout& layout)
      : context_(context), out_(context.out), stage_(stage), block_(stage.tiling), row_step_(layout.row_step) {
    if (layout.column_step != 1 || block_.columns % width != 0 || width_of(stage) % width != 0) return;
    for (const ValueId id : stage.epilogue) {
      if (stage.values[id].is<tile::Store>() && is_whole_row(stage, stage.values[id])) stores_.push_back(id);
    }
  }

  void before_block() override {
    for (const ValueId id : stores_)
      arrays_[id] = declare_block(out_, register_type(stage_.values[id].element, block_.lanes), numbered("wide", id),
                                  *context_.mlp, stage_);
  }

  void perform(Emitter& emitter, const Expr& i, const Expr& j) override {
    for (const ValueId id : stores_) out_.assign(arrays_.at(id)[i][j], emitter.operand_of(id));
    emitter.prepare(stage_.epilogue);
    emitter.perform(effects_other_than(stage_, stores_));
  }

  void after_block() override {
    for (const auto& [id, values] : arrays_) store(context_.buffer(stage_.values[id].tensor()), values);
  }

 private:
  static constexpr std::int64_t width = 4;

  void store(const Expr& buffer, const Expr& values) {
    const auto i = out_.unrolled("i", block_.columns, width);
    const auto j = out_.unrolled("j", block_.vectors);
    const Expr column = out_.let("column", var::column0() + i);
    const Expr row = out_.let("row", var::row0() + j * row_step_);
    for (std::int64_t lane = 0; lane < block_.lanes; ++lane) {
      const auto exists = out_.when(column < width_of(stage_) && row + lane < var::rows());
      out_.assign(vector_at(buffer + (var::m0() + row + lane) * width_of(stage_) + column, width),
                  make_vector(buffer.type().pointee(), width,
                              [&](std::int64_t next) { return lane_of(values[i + next][j], lane); }));
    }
  }

  Context& context_;
  Builder& out_;
  const Task& stage_;
  WorkerBlock block_;
  std::int64_t row_step_;
  std::vector<ValueId> stores_;
  std::map<ValueId, Expr> arrays_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::gpu
