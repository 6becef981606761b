// What a CPU's vector registers can hold and do: blocks of accumulators, and transposes.
#pragma once

#include <fusegrad/targets/common/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu {

inline constexpr std::int64_t cache_line = 64;

/// The registers that can hold accumulators. Only AVX-512 is sure to have 32 in all.
inline std::int64_t accumulator_registers(const Target& target) { return target.vector_width == 16 ? 24 : 12; }

/// The time to multiply `scalars` by `vectors`, in multiply-adds. A step takes at least the latency of one, and loads
/// take some time from the arithmetic.
inline double step_cost(std::int64_t scalars, std::int64_t vectors) {
  return static_cast<double>(std::max<std::int64_t>(scalars * vectors, 10)) +
         (0.3 * static_cast<double>(scalars + vectors));
}

/// Fills the registers with accumulators, in the shape that wastes least at the edges. The vectors run along N.
inline Block choose_register_block(const Target& target, std::int64_t m, std::int64_t n, std::int64_t lanes) {
  Cheapest<Block, double> best;
  for (std::int64_t vectors = 1; vectors <= accumulator_registers(target) / 6; ++vectors) {
    for (const std::int64_t rows : {1, 2, 3, 4, 6, 8, 12}) {  // a few of each make whole vectors
      if (rows * vectors > accumulator_registers(target)) break;
      best.offer({rows, vectors * lanes},
                 step_cost(rows, vectors) * static_cast<double>(ceil_div(m, rows) * ceil_div(n, vectors * lanes)));
    }
  }
  return best.choice.value_or(Block{});
}

/// The micro-kernel of all matmuls: accumulators for `rows` by `vectors`, which start at zero.
class RegisterBlock {
 public:
  RegisterBlock(Builder& out, Type vector, std::int64_t rows, std::int64_t vectors)
      : out_(out), rows_(rows), vectors_(vectors), sums_(out.array(vector, "sum", {rows, vectors})) {
    for_each([&](const Expr& sum, const Expr&, const Expr&) { out.assign(sum, 0); });
  }

  [[nodiscard]] Expr row(const Expr& i) const { return sums_[i]; }

  void for_each(const std::function<void(const Expr& sum, const Expr& i, const Expr& j)>& body) const {
    const auto i = out_.unrolled("i", rows_);
    const auto j = out_.unrolled("j", vectors_);
    body(sums_[i][j], i, j);
  }

  /// Adds `scalar(i, k) * vector(k, j)` for each of the `steps`.
  void multiply(Type counter, const Expr& steps, const Subscript& scalar, const Subscript& vector,
                Unroll unroll = Unroll::as_driver_likes) const {
    const auto k = out_.loop(variable(counter, "step"), 0, steps, 1, unroll);
    out_.contract();
    for_each([&](const Expr& sum, const Expr& i, const Expr& j) { out_.add_to(sum, scalar(i, k) * vector(k, j)); });
  }

 private:
  Builder& out_;
  std::int64_t rows_;
  std::int64_t vectors_;
  Expr sums_;
};

/// Reads a square of vectors line by line, and hands the lines of its transpose to `write`.
inline void transpose(Builder& out, Type vector, const std::function<Expr(const Expr& i)>& read,
                      const std::function<void(const Expr& i, const Expr& line)>& write) {
  const Expr square = out.array(vector, "square", {vector.lanes});
  {
    const auto i = out.range("i", vector.lanes);
    out.assign(square[i], read(i));
  }
  out.evaluate(call(kir::none, "transpose_" + name_of(vector), {square}));
  const auto i = out.range("i", vector.lanes);
  write(i, square[i]);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::cpu
