// Moves a stage's rows between memory and its vectors by transposing whole squares.
#pragma once

#include <fusegrad/targets/common/fused_mlp/engine.hpp>
#include <fusegrad/targets/cpu/registers.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class TransposedRows final : public RowTransfer {
 public:
  TransposedRows(Context& context, const Task& stage)
      : context_(context), out_(context.out), stage_(stage), block_(stage.tiling), width_(width_of(stage)) {
    constexpr std::int64_t most_vectors = 2048;  // they lie on the stack
    if (block_.lanes == 1 || width_ < block_.lanes) return;
    for (const ValueId id : dependencies(
             stage, stage.epilogue, [&](ValueId x) { return stage.values[x].is<tile::LocalMatmul, tile::Reduce>(); })) {
      const Instruction& value = stage.values[id];
      if (!value.is<tile::Load, tile::Store>() || !is_whole_row(stage, value)) continue;
      if ((std::ssize(loads_) + std::ssize(stores_) + 1) * width_ * block_.vectors > most_vectors) break;
      (value.is<tile::Load>() ? loads_ : stores_).push_back(id);
    }
  }

  void before_columns(const Expr& top) override {
    for (const std::vector<ValueId>* ids : {&loads_, &stores_}) {
      for (const ValueId id : *ids)
        arrays_[id] = out_.array(vector_for(id), numbered("columns", id), {width_, block_.vectors});
    }
    for (const ValueId id : loads_) {
      for_each_square(
          id, top, [&](const Expr& i) { return vload(address_of(id, i), block_.lanes); },
          [&](const Expr& i, const Expr& line) { out_.assign(arrays_.at(id)[edge_ + i][j_], line); });
    }
  }

  void perform(Emitter& emitter, const Expr& /*i*/, const Expr& j) override {
    for (const ValueId id : loads_) emitter.define(id, arrays_.at(id)[var::n()][j]);
    emitter.prepare(stage_.epilogue);
    emitter.perform(effects_other_than(stage_, stores_));
    for (const ValueId id : stores_) out_.assign(arrays_.at(id)[var::n()][j], emitter.operand_of(id));
  }

  void after_columns(const Expr& top) override {
    for (const ValueId id : stores_) {
      for_each_square(
          id, top, [&](const Expr& i) { return arrays_.at(id)[edge_ + i][j_]; },
          [&](const Expr& i, const Expr& line) {
            const auto exists = out_.when(var::row() + i < var::rows());
            out_.store(address_of(id, i), line);
          });
    }
  }

 private:
  [[nodiscard]] Type vector_for(ValueId id) const { return register_type(stage_.values[id].element, block_.lanes); }

  /// Of line `i` of the square.
  [[nodiscard]] Expr address_of(ValueId id, const Expr& i) const {
    return context_.buffer(stage_.values[id].tensor()) +
           least(var::m0() + var::row() + i, var::last(Axis::m)) * width_ + edge_;
  }

  /// The last square of a row may overlap the one before it.
  void for_each_square(ValueId id, const Expr& top, const std::function<Expr(const Expr&)>& read,
                       const std::function<void(const Expr&, const Expr&)>& write) {
    const auto j = out_.loop(j_, 0, block_.vectors);
    const auto start = out_.range("start", width_, block_.lanes);
    out_.bind(edge_, min(start, width_ - block_.lanes));
    out_.bind(var::row(), top + j * block_.lanes);
    transpose(out_, vector_for(id), read, write);
  }

  Context& context_;
  Builder& out_;
  const Task& stage_;
  WorkerBlock block_;
  std::int64_t width_;
  std::vector<ValueId> loads_;
  std::vector<ValueId> stores_;
  std::map<ValueId, Expr> arrays_;
  Expr edge_ = variable(i32, "edge");  ///< The first column of the square.
  Expr j_ = variable(i32, "j");
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
