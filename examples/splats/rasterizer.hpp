// Two hand-written kernels: one draws Gaussians tile by tile, and the other is its gradient.
#pragma once

#include <fusegrad/language.hpp>

namespace splats {

namespace fg = fusegrad;

inline constexpr auto count = fg::dim<"count">;
inline constexpr auto height = fg::dim<"height">;
inline constexpr auto width = fg::dim<"width">;

/// A row has the centre (x, y) in pixels, the entries (a, b, c) of the inverse covariance, and the colour.
using Splats = fg::Tensor<fg::Shape<count, 8>>;
using Image = fg::Tensor<fg::Shape<height, width, 3>>;

inline constexpr const char* source = R"(
// A splat is lowered so that it ends at three standard deviations.
#define EDGE 0.011109f

float bell(float8 s, float2 d) { return exp(-0.5f * (s.s2 * d.x * d.x + s.s4 * d.y * d.y) - s.s3 * d.x * d.y); }
float2 reach(float8 s) { return 3 * sqrt(s.s42 / (s.s2 * s.s4 - s.s3 * s.s3)); }

// A work-group draws 16 x 16 pixels. It tests 256 splats at a time, and sets a bit for each that touches its tile.
kernel void draw(global const float* splats, global float* image, long count, long height, long width) {
  local uint touches[8];
  const int item = get_local_id(1) * 16 + get_local_id(0);
  const float2 pixel = (float2)(get_global_id(0), get_global_id(1));
  const float2 middle = (float2)(get_group_id(0), get_group_id(1)) * 16 + 7.5f;
  float3 colour = 0;
  for (long first = 0; first < count; first += 256) {
    if (item < 8) touches[item] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const float8 own = vload8(min(first + item, count - 1), splats);
    if (first + item < count && all(fabs(own.s01 - middle) < reach(own) + 7.5f))
      atomic_or(touches + item / 32, 1u << item % 32);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int word = 0; word < 8; ++word) {
      for (uint bits = touches[word]; bits != 0; bits &= bits - 1) {
        const float8 s = vload8(first + word * 32 + 31 - clz(bits & -bits), splats);
        colour += fmax(bell(s, pixel - s.s01) - EDGE, 0.0f) * s.s567;
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (pixel.x < width && pixel.y < height) vstore3(colour, get_global_id(1) * width + get_global_id(0), image);
}

// Sixteen work-items share the rows that a splat covers. Each writes a sum of its own, so no atomics are needed.
kernel void draw_gradient(global const float* splats, global const float* seed, global float* parts, long height, long width) {
  const float8 s = vload8(get_global_id(1), splats);
  const int2 low = max(convert_int2_sat(s.s01 - reach(s)), 0);
  const int2 high = min(convert_int2_sat(s.s01 + reach(s)), (int2)(width - 1, height - 1));
  float8 sum = 0;
  for (long y = low.y + get_global_id(0); y <= high.y; y += 16) {
    for (long x = low.x; x <= high.x; ++x) {
      const float2 d = (float2)(x, y) - s.s01;
      const float weight = bell(s, d);
      if (weight <= EDGE) continue;
      const float3 wanted = vload3(y * width + x, seed);
      const float pull = dot(wanted, s.s567) * weight;
      sum += (float8)(pull * (s.s23 * d.x + s.s34 * d.y), -pull * d.xxy * d.xyy * (float3)(0.5f, 1, 0.5f), wanted * (weight - EDGE));
    }
  }
  vstore8(sum, get_global_id(1) * 16 + get_global_id(0), parts);
})";

inline Image draw(const Splats& all, const fg::Sizes& picture) {
  const fg::Kernel<fg::Tensor<fg::Shape<count, 16, 8>>(Splats, Image)> gradient{
      .name = "draw_gradient", .source = source, .global = {16, count}, .sizes = {height, width}, .clear = false};
  const fg::Kernel<Image(Splats)> kernel{.name = "draw",
                                         .source = source,
                                         .global = {width, height},
                                         .local = {16, 16},
                                         .sizes = {count, height, width},
                                         .clear = false,
                                         .reverse = [gradient](const Image& seed, const Image&, const Splats& x) {
                                           return fg::sum<1>(gradient(x, seed));
                                         }};
  return kernel(all, picture);
}

}  // namespace splats
