// What a CPU's vector registers can hold and do: blocks of sums, and transposes.
#pragma once

#include <fusegrad/opencl/backend.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::opencl {

/// The registers that can hold sums. Only AVX-512 is sure to have 32.
inline std::int64_t most_sums(const Target& target) { return target.vector_width == 16 ? 24 : 12; }

/// Of multiplying `tall` scalars by `wide` vectors, in multiply-adds. A step takes at least the latency of one, and
/// loads take some time from the arithmetic.
inline double cycles_of_step(std::int64_t tall, std::int64_t wide) {
  return static_cast<double>(std::max<std::int64_t>(tall * wide, 10)) + (0.3 * static_cast<double>(tall + wide));
}

/// Fills the registers with sums, in the shape that wastes least at the edges. The vectors run along the columns.
inline Block register_block(const Target& target, std::int64_t rows, std::int64_t columns, std::int64_t vector) {
  Block best;
  double least_cycles = std::numeric_limits<double>::max();
  for (std::int64_t wide = 1; wide <= most_sums(target) / 6; ++wide) {
    for (const std::int64_t tall : {1, 2, 3, 4, 6, 8, 12}) {  // a few of each make whole vectors
      if (tall * wide > most_sums(target)) break;
      const double cycles =
          cycles_of_step(tall, wide) * static_cast<double>(ceil_div(rows, tall) * ceil_div(columns, wide * vector));
      if (cycles < least_cycles) std::tie(best, least_cycles) = std::pair(Block{tall, wide * vector}, cycles);
    }
  }
  return best;
}

/// Takes `width` vectors, for each `i` the one that `read` spells, and gives line `i` of their transpose to `write`.
inline void turn_square(Writer& out, ElementType element, std::int64_t width, const std::function<std::string()>& read,
                        const std::function<void(const std::string&)>& write) {
  const std::string type = type_of(element, width);
  out.line("{} square[{}];", type, width);
  {
    const auto lines = out.open("for (int i = 0; i < {}; i++)", width);
    const std::string value = read();
    out.line("square[i] = {};", value);
  }
  out.line("transpose_{}(square);", type);
  const auto lines = out.open("for (int i = 0; i < {}; i++)", width);
  write("square[i]");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::opencl
