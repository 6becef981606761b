// Small matmuls in one thread. Register blocks read the operands where they lie, and the epilogue takes the sums
// straight from the registers.
#pragma once

#include <fusegrad/targets/common/matmul.hpp>
#include <fusegrad/targets/cpu/registers.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::serial {

class MatmulLowering : TaskLowering {
 public:
  MatmulLowering(Context& context, const Task& task) : TaskLowering(context, task), matmul_(task) {}

  void lower() {
    const std::int64_t m = task_.domain.m.number();
    const std::int64_t n = task_.domain.n.number();
    const std::int64_t lanes = std::min(task_.tiling.vector, floor_pow2(n));
    const std::int64_t whole = n / lanes * lanes;
    const Block block = takes_dots() ? Block{1, 1} : block_for(m, n, lanes);
    const auto matrix = out_.loop(var::at(Axis::batch), 0, targets::lower(task_.domain.batch));
    cover(var::m0(), 0, m, block.m, [&](std::int64_t rows) {
      for (const auto& [begin, end, width] : {Columns{0, whole, lanes}, Columns{whole, n, std::gcd(n, lanes)}}) {
        cover(var::n0(), begin, end, block.n * width, [&, width = width](std::int64_t columns) {
          takes_dots() ? multiply_by_dots(width) : multiply_by_columns(rows, columns / width, width);
        });
      }
    });
  }

 private:
  /// So many sums that do not wait for each other keep two units busy, each with a latency of four cycles.
  static constexpr std::int64_t independent_sums = 8;

  struct Columns {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t width;
  };

  [[nodiscard]] bool takes_dots() const { return matmul_.rhs.is_k_major() && task_.tiling.vector > 1; }

  /// In rows and vectors. With few rows, the registers go to more vectors.
  [[nodiscard]] Block block_for(std::int64_t m, std::int64_t n, std::int64_t lanes) const {
    const Target& target = context_.backend.target();
    const std::int64_t rows = std::min(cpu::choose_register_block(target, m, n, lanes).m, m);
    return {rows, floor_pow2(std::min(cpu::accumulator_registers(target) / rows, independent_sums))};
  }

  /// Calls `body` with `step` inside a loop over the whole steps, and then with what is left.
  void cover(const Expr& corner, std::int64_t begin, std::int64_t end, std::int64_t step,
             const std::function<void(std::int64_t)>& body) const {
    const std::int64_t rest = (end - begin) % step;
    if (begin < end - rest) {
      const auto each = out_.loop(corner, begin, end - rest, step);
      body(step);
    }
    if (rest == 0) return;
    const auto last = out_.block();
    out_.bind(corner, end - rest);
    body(rest);
  }

  [[nodiscard]] Expr product(Vector vector) const {
    Emitter values = emitter_for(vector);
    const Expr lhs = values.evaluate(matmul_.lhs.value);
    return lhs * values.evaluate_in_all_lanes(matmul_.rhs.value);
  }

  void finish(const Expr& sums) const {
    Emitter values = emitter_for({Axis::n, sums.lanes()});
    values.define(matmul_.id, out_.let("result", sums));
    values.perform(task_.epilogue);
  }

  /// Vectors run along N. A small block has several sums for each result, which take turns along K.
  void multiply_by_columns(std::int64_t rows, std::int64_t vectors, std::int64_t lanes) const {
    const std::int64_t k = task_.domain.k.number();
    const std::int64_t ways = floor_pow2(std::min(independent_sums / (rows * vectors), k / 4));
    const cpu::RegisterBlock block(out_, register_type(matmul_.element, lanes), rows * ways, vectors);
    const auto place = [&](const Expr& row, const Expr& vector) {
      out_.bind(var::m(), var::m0() + row);
      out_.bind(var::n(), var::n0() + vector * lanes);
    };
    cover(var::k0(), 0, k, ways, [&](std::int64_t steps) {
      const auto contracted = out_.block();
      out_.contract();
      const auto i = out_.unrolled("i", rows * steps);
      const auto j = out_.unrolled("j", vectors);
      place(i % rows, j);
      out_.bind(var::k(), var::k0() + i / rows);
      out_.add_to(block.row(i)[j], product({Axis::n, lanes}));
    });
    const auto i = out_.unrolled("i", rows);
    const auto j = out_.unrolled("j", vectors);
    place(i, j);
    std::vector<Expr> sums;
    sums.reserve(static_cast<std::size_t>(2 * ways));
    for (std::int64_t way = 0; way < ways; ++way) sums.push_back(block.row(i + way * rows)[j]);
    for (std::size_t next = 0; next + 1 < sums.size(); next += 2) sums.push_back(sums[next] + sums[next + 1]);
    finish(sums.back());
  }

  /// Vectors run along K, for one row and a vector of results.
  void multiply_by_dots(std::int64_t columns) const {
    const std::int64_t k = task_.domain.k.number();
    const std::int64_t lanes = std::min(task_.tiling.vector, floor_pow2(k));
    const cpu::RegisterBlock block(out_, register_type(matmul_.element, lanes), 1, columns);
    const Expr dots = out_.array(register_type(matmul_.element), "dots", {columns});
    out_.bind(var::m(), var::m0());
    const auto add_products = [&](std::int64_t begin, std::int64_t end, std::int64_t width, const Expr& sums) {
      cover(var::k(), begin, end, width, [&](std::int64_t /*steps*/) {
        const auto contracted = out_.block();
        out_.contract();
        const auto j = out_.unrolled("j", columns);
        out_.bind(var::n(), var::n0() + j);
        out_.add_to(sums[j], product({Axis::k, width}));
      });
    };
    add_products(0, k / lanes * lanes, lanes, block.row(0));
    block.for_each([&](const Expr& sum, const Expr& /*i*/, const Expr& j) {
      out_.assign(dots[j], combiner(matmul_.id).across_lanes(out_, out_.let("dot", sum)));
    });
    add_products(k / lanes * lanes, k, 1, dots);
    out_.bind(var::n(), var::n0());
    finish(make_vector(register_type(matmul_.element), columns, [&](std::int64_t j) { return dots[j]; }));
  }

  Matmul matmul_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::serial
