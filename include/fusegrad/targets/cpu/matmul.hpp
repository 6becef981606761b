// Matmuls on a CPU. For each block of K, the tile's part of the right operand is packed into panels that stay in the
// second-level cache, and a band of rows of the left operand at a time into one that stays in the first. Register
// blocks then multiply the band by each panel. The epilogue follows each band.
#pragma once

#include <fusegrad/targets/cpu/matmul_tiling.hpp>
#include <fusegrad/targets/cpu/operand_reader.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

class MatmulLowering : TaskLowering {
 public:
  MatmulLowering(Context& context, const Task& task)
      : TaskLowering(context, task),
        matmul_(task),
        lhs_(context, task, matmul_.lhs),
        rhs_(context, task, matmul_.rhs),
        tile_(task.tiling.tile),
        block_{tile_.m / task.tiling.workers.m, tile_.n / task.tiling.workers.n},
        lanes_(task.tiling.vector),
        band_(band_rows(matmul_, block_.m, lanes_)),
        has_several_blocks_(!task.domain.k.at_most(tile_.k)),
        scalar_(register_type(matmul_.element)) {}

  void lower() {
    const std::int64_t bytes = register_bytes(matmul_.element);
    const std::int64_t rhs_bytes = (tile_.k + 1) * tile_.n * bytes;
    const std::int64_t sum_bytes = (has_several_blocks_ ? tile_.m : band_) * tile_.n * bytes;
    packed_rhs_ = out_.local_array(scalar_, "rhs", 0, rhs_bytes);
    const Expr all_sums = out_.local_array(scalar_, "all_sums", rhs_bytes, sum_bytes);
    packed_lhs_ = out_.local_array(scalar_, "lhs", rhs_bytes + sum_bytes, ((band_ * tile_.k) + lanes_) * bytes);
    lhs_.tabulate_outer(out_.bind(rows_, least(tile_.m, targets::lower(task_.domain.m) - var::m0())));
    rhs_.tabulate_outer(out_.bind(columns_, least(tile_.n, targets::lower(task_.domain.n) - var::n0())));

    // Even an empty sum needs its epilogue.
    const auto k0 =
        out_.loop({var::k0(), var::k_begin(), eq(var::k0(), var::k_begin()) || var::k0() < var::k_end(), tile_.k});
    out_.bind(steps_, least(tile_.k, var::k_end() - k0));
    out_.bind(is_last_, eq(k0 + steps_, var::k_end()));
    lhs_.tabulate_inner(steps_);
    rhs_.tabulate_inner(steps_);
    const Spans lhs_spans = lhs_->is_k_major() && lhs_.needs_spans() ? lhs_.find_spans(0, steps_, tile_.k) : Spans{};
    pack({rhs_, packed_rhs_, 0, columns_, block_.n});

    const auto bands = out_.loop(top_, 0, rows_, band_);
    out_.bind(height_, min(band_, rows_ - top_));
    const Expr sums = out_.let(
        "sums",
        all_sums + (has_several_blocks_ ? select(eq(steps_, var::k_end() - var::k_begin()), 0, top_ * tile_.n) : 0));
    lhs_->is_k_major() ? pack_rows(lhs_spans) : pack({lhs_, packed_lhs_, top_, height_, band_});
    {
      const auto c = out_.range("c", columns_, block_.n);
      const auto r = out_.range("r", height_, block_.m);
      prefetch_lhs(r, c);
      prefetch_epilogue(r, c);
      multiply(r, c, sums);
    }
    const auto last = out_.when(is_last_);
    lower_epilogue(sums);
  }

 private:
  using Spans = OperandReader::Spans;

  /// `count` outer positions from `first` on, in panels that have a line of `width` for each step along K.
  struct Panels {
    const OperandReader& operand;  // NOLINT(*-ref-data-members)
    Expr array;
    Expr first;
    Expr count;
    std::int64_t width;
  };

  static Expr position() { return variable(kir::u32, "c"); }

  /// Each panel has a spare line, into which a span may spill.
  [[nodiscard]] Expr address_in(const Panels& panels, const Expr& step) const {
    return panels.array + position() / panels.width * (panels.width * (tile_.k + 1)) + step * panels.width +
           position() % panels.width;
  }
  void store(const Panels& panels, const Expr& step, const Expr& value) {
    out_.assign(vector_at(address_in(panels, step), value.lanes()), value);
  }

  /// What lies past the edge is filled with zeros, and its sums are never read.
  void pack(const Panels& panels) {
    const auto block = out_.block();
    const Expr whole = out_.let(kir::u32, "whole", panels.count & -lanes_);
    if (!panels.operand->outer_extent.divisible_by(panels.width)) {
      const auto c =
          out_.loop(position(), whole, (panels.count + (panels.width - 1)) / panels.width * panels.width, lanes_);
      const auto step = out_.range("step", steps_);
      store(panels, step, cast(scalar_.x(lanes_), 0));
    }
    panels.operand->is_k_major() ? pack_transposed(panels) : pack_straight(panels, whole);
  }

  void pack_scalars(const Panels& panels, const Expr& first_step, const Expr& first_position) {
    const auto step = out_.loop(variable(i32, "step"), first_step, steps_);
    const auto c = out_.loop(position(), first_position, panels.count, 1, Unroll::never);
    store(panels, step, panels.operand.read(panels.first + c, step));
  }

  void pack_straight(const Panels& panels, const Expr& whole) {
    const OperandReader& operand = panels.operand;
    if (operand.needs_spans()) {
      const Spans spans = operand.find_spans(panels.first, panels.count, panels.width);
      const auto step = out_.range("step", steps_);
      const auto s = out_.range("s", spans.count);
      const Expr c = out_.bind(position(), spans.starts[s]);
      operand.copy_span(panels.first + c, step, address_in(panels, step));
      return;
    }
    if (!operand->outer_extent.divisible_by(lanes_)) pack_scalars(panels, 0, whole);
    const auto step = out_.range("step", steps_);
    const auto c = out_.loop(position(), 0, whole, lanes_);
    if (!operand->is_lhs()) operand.prefetch(c, min(step + 8, steps_ - 1));
    store(panels, step, operand.read(panels.first + c, step, {operand->outer, lanes_}));
  }

  /// Only the right operand.
  void pack_transposed(const Panels& panels) {
    if (!task_.domain.k.divisible_by(lanes_)) pack_scalars(panels, steps_ & -lanes_, 0);
    const auto c = out_.loop(position(), 0, columns_, lanes_);
    const auto step = for_each_whole_vector();
    const auto read = [&](const Expr& i) {
      rhs_.prefetch(min(cast(i32, c) + i + lanes_, columns_ - 1), step);
      return rhs_.read(rhs_->outer_extent.divisible_by(lanes_) ? c + i : min(cast(i32, c) + i, columns_ - 1), step,
                       {Axis::k, lanes_});
    };
    transpose(out_, scalar_.x(lanes_), read, [&](const Expr& i, const Expr& line) { store(panels, step + i, line); });
  }

  Builder::Loop for_each_whole_vector() {
    const Expr step = variable(i32, "step");
    return out_.loop({step, 0, step + lanes_ <= steps_, lanes_});
  }

  /// A left operand whose lines run along K keeps that layout. Rows past the edge repeat the last one.
  void pack_rows(const Spans& spans) {
    const auto i = out_.range("i", block_.m);
    const Expr row = top_ + min(i, height_ - 1);
    const Expr line = packed_lhs_ + i * tile_.k;
    if (spans.starts) {
      const auto s = out_.range("s", spans.count);
      lhs_.copy_span(row, spans.starts[s], line + spans.starts[s]);
      return;
    }
    if (!task_.domain.k.at_most(lanes_ - 1)) {
      const auto step = for_each_whole_vector();
      out_.assign(vector_at(line + step, lanes_), lhs_.read(row, step, {Axis::k, lanes_}));
    }
    if (task_.domain.k.divisible_by(lanes_)) return;
    const auto step = out_.loop(variable(i32, "step"), steps_ & -lanes_, steps_);
    out_.assign(line[step], lhs_.read(row, step, {Axis::k, 1}));
  }

  /// Each register block asks for its part of the next band.
  void prefetch_lhs(const Expr& r, const Expr& c) {
    if (!lhs_.has_tables()) return;
    const std::int64_t line = cache_line / register_bytes(matmul_.element);
    const std::int64_t stride = lhs_->is_k_major() ? line : 1;
    const std::int64_t part = round_up(ceil_div(tile_.k, tile_.n / block_.n * (band_ / block_.m)), stride);
    const Expr ahead = out_.let("ahead", (c / block_.n * (band_ / block_.m) + r / block_.m) * part);
    const auto i = out_.loop(variable(i32, "i"), top_ + band_, min(top_ + 2 * band_, rows_), line / stride);
    const auto step = out_.loop(variable(i32, "step"), ahead, min(ahead + part, steps_), stride);
    lhs_.prefetch(i, step);
  }

  /// What the epilogue will touch of this register block arrives while the block is summed.
  void prefetch_epilogue(const Expr& r, const Expr& c) {
    std::vector<Expr> addresses;
    for (const ValueId id : dependencies(task_, task_.epilogue, [&](ValueId known) { return known == matmul_.id; })) {
      const Instruction& value = task_.values[id];
      const bool is_affine =
          value.is<tile::Load>() ? value.operands.empty() : value.is<tile::Store>() && value.operands.size() == 1;
      if (!is_affine || !axes_of(*value.index()).contains(Axis::m) ||
          stride_of(*value.index(), {Axis::n, lanes_}) != Stride::contiguous)
        continue;
      const Expr place = address(context_.buffer(value.tensor()), targets::lower(*value.index()));
      if (std::ranges::count(addresses, place) == 0) addresses.push_back(place);
    }
    if (addresses.empty()) return;
    const Expr i = variable(i32, "i");
    const auto rows = out_.loop({i, r, is_last_ && i < min(r + block_.m, height_)});
    const auto j =
        out_.loop(variable(i32, "j"), c, min(c + block_.n, columns_), cache_line / register_bytes(matmul_.element));
    out_.bind(var::m(), var::m0() + top_ + i);
    out_.bind(var::n(), var::n0() + j);
    for (const Expr& place : addresses) context_.prefetch(place);
  }

  /// It saves about 3% of the time, and lengthens the build.
  [[nodiscard]] bool repays_unrolling() const { return task_.domain.positions(context_.module.sizes) >= 1 << 26; }

  void multiply(const Expr& r, const Expr& c, const Expr& sums) {
    const Type vector = scalar_.x(lanes_);
    const std::int64_t vectors = block_.n / lanes_;
    const Expr panel = out_.let("panel", pointer_to(vector, packed_rhs_ + c * (tile_.k + 1)));
    const RegisterBlock block(out_, vector, block_.m, vectors);
    block.multiply(
        kir::i64, steps_,
        [&](const Expr& i, const Expr& k) {
          return packed_lhs_[lhs_->is_k_major() ? i * tile_.k + k : k * band_ + r + i];
        },
        [&](const Expr& k, const Expr& j) { return panel[k * vectors + j]; },
        repays_unrolling() ? kir::unroll_by(4) : Unroll::as_driver_likes);
    const Expr corner = out_.let("corner", pointer_to(vector, sums + r * tile_.n + c));
    const auto stored = [&](const Expr& i, const Expr& j) { return corner[i * (tile_.n / lanes_) + j]; };
    if (has_several_blocks_) {
      const auto later = out_.when(ne(var::k0(), var::k_begin()));
      block.for_each([&](const Expr& sum, const Expr& i, const Expr& j) { out_.add_to(sum, stored(i, j)); });
    }
    block.for_each([&](const Expr& sum, const Expr& i, const Expr& j) { out_.assign(stored(i, j), sum); });
  }

  void lower_epilogue(const Expr& sums) {
    const auto r = out_.range("r", height_);
    out_.bind(var::m(), var::m0() + top_ + r);
    VectorLoop::serial({Axis::n, lanes_}, task_.domain.n, var::n0(), var::n0() + columns_)
        .emit(out_, [&](Vector vector) {
          Emitter values(context_, task_, vector);
          values.define(matmul_.id,
                        out_.let("sum", vector_at(sums + r * tile_.n + (var::n() - var::n0()), vector.width)));
          values.perform(task_.epilogue);
        });
  }

  Matmul matmul_;
  OperandReader lhs_;
  OperandReader rhs_;
  Block tile_;
  Block block_;  ///< In registers.
  std::int64_t lanes_;
  std::int64_t band_;
  bool has_several_blocks_;  ///< Along K, at some batch size.
  Type scalar_;
  Expr packed_lhs_;
  Expr packed_rhs_;
  Expr rows_ = variable(i32, "rows");  ///< These two count what exists of the tile.
  Expr columns_ = variable(i32, "columns");
  Expr steps_ = variable(i32, "steps");  ///< These two describe the block of K.
  Expr is_last_ = variable(kir::boolean, "is_last");
  Expr top_ = variable(i32, "top");  ///< These two describe the band.
  Expr height_ = variable(i32, "height");
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
