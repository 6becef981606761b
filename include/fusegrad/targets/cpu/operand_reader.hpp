// Reads one operand of a matmul. Most are a single load whose index is a function of M or N plus a function of K,
// however many windows and reshapes lie between. Two tables of offsets then replace all that arithmetic.
#pragma once

#include <fusegrad/targets/common/matmul.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

/// Positions count from the tile's corner along the operand's outer axis, and from `k0` along K.
class OperandReader : TaskLowering {
 public:
  OperandReader(Context& context, const Task& task, Operand operand)
      : TaskLowering(context, task), operand_(std::move(operand)), lanes_(task.tiling.vector) {
    const Instruction& value = task.values[operand_.value];
    const auto* load = value.as<tile::Load>();
    if (load == nullptr || !value.operands.empty() || bytes_of(value.element) < 4) return;
    outer_index_.offset = load->index.offset;
    for (const compiler::Term& term : load->index.terms) {
      const compiler::AxisSet axes = compiler::axes_of({.terms = {term}});
      if (axes.contains(Axis::k) && axes.contains(operand_.outer)) return;
      (axes.contains(Axis::k) ? inner_index_ : outer_index_).terms.push_back(term);
    }
    load_ = load;
  }

  const Operand* operator->() const { return &operand_; }
  [[nodiscard]] bool has_tables() const { return load_ != nullptr; }

  /// Once for a tile, and once for each block of K.
  void tabulate_outer(const Expr& count) { outer_offsets_ = tabulate("_outer", operand_.outer, count, outer_index_); }
  void tabulate_inner(const Expr& count) { inner_offsets_ = tabulate("_inner", Axis::k, count, inner_index_); }

  [[nodiscard]] Expr read(const Expr& outer, const Expr& inner, Vector vector = {}) const {
    if (!has_tables()) {
      out_.bind(var::at(operand_.outer), var::origin(operand_.outer) + outer);
      out_.bind(var::k(), var::k0() + inner);
      return emitter_for(vector).evaluate_in_all_lanes(operand_.value);
    }
    if (vector.width == 1 || stride_of(load_->index, vector) == Stride::contiguous)
      return vload(address_of(outer, inner), vector.width);
    return make_vector(register_type(load_->tensor->element()), vector.width, [&](std::int64_t lane) {
      return vector.axis == Axis::k ? *address_of(outer, inner + lane) : *address_of(outer + lane, inner);
    });
  }

  void prefetch(const Expr& outer, const Expr& inner) const {
    if (has_tables()) context_.prefetch(address_of(outer, inner));
  }

  /// Whether vectors along the fast axis would straddle the gaps between a window's lines, or the operand's edge. It is
  /// then copied in contiguous spans: a whole vector from the start of each, whose excess the next one overwrites.
  [[nodiscard]] bool needs_spans() const {
    const auto is_contiguous = [&](std::int64_t lanes) {
      return stride_of(load_->index, {operand_.fast, lanes}) == Stride::contiguous;
    };
    return has_tables() && is_contiguous(1) && (!is_contiguous(lanes_) || !operand_.fast_extent().divisible_by(lanes_));
  }

  struct Spans {
    Expr starts;
    Expr count;
  };

  /// Of `count` positions along the fast axis from `first` on. One starts at each multiple of `line`.
  [[nodiscard]] Spans find_spans(const Expr& first, const Expr& count, std::int64_t line) const {
    Spans spans{out_.array(kir::u16, operand_.name + "_starts", {operand_.is_lhs() ? line : task_.tiling.tile.n}),
                out_.var(i32, operand_.name + "_spans", 0)};
    const auto block = out_.block();
    const Expr start = out_.var(i32, "start", 0);
    const auto at = out_.range("at", count);
    const Expr offset = out_.let("offset", (operand_.is_k_major() ? inner_offsets_ : outer_offsets_) + first + at);
    const auto is_new = out_.when(eq(at % line, 0) || eq(at - start, lanes_) || ne(offset[0], offset[-1] + 1));
    out_.assign(start, at);
    out_.assign(spans.starts[spans.count], at);
    out_.add_to(spans.count, 1);
    return spans;
  }

  /// Only the tensor's last few elements go one by one.
  void copy_span(const Expr& outer, const Expr& inner, const Expr& to) const {
    const Expr& buffer = context_.buffer(load_->tensor);
    const Expr from = out_.let("from", outer_offsets_[outer] + inner_offsets_[inner]);
    const Expr remaining = out_.let("remaining", lower(load_->tensor->count()) - from);
    {
      const auto whole = out_.when(remaining >= lanes_);
      out_.store(to, vload(buffer + from, lanes_));
    }
    const auto at_end = out_.otherwise();
    const auto lane = out_.range("lane", remaining);
    out_.assign(to[lane], buffer[from + lane]);
  }

 private:
  [[nodiscard]] Expr tabulate(const std::string& suffix, Axis axis, const Expr& count,
                              const compiler::Index& index) const {
    if (!has_tables()) return {};
    Expr table = out_.array(idx, operand_.name + suffix, {task_.tiling.tile[axis]});
    const Expr first = var::origin(axis);
    const auto position = out_.loop(var::at(axis), first, first + count, 1, Unroll::never);
    out_.assign(table[position - first], lower(index));
    return table;
  }

  [[nodiscard]] Expr address_of(const Expr& outer, const Expr& inner) const {
    return context_.buffer(load_->tensor) + outer_offsets_[outer] + inner_offsets_[inner];
  }

  Operand operand_;
  std::int64_t lanes_;
  const tile::Load* load_ = nullptr;
  compiler::Index outer_index_;
  compiler::Index inner_index_;
  Expr outer_offsets_;
  Expr inner_offsets_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
