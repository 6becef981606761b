// The scene to learn, and the cameras that see it: four striped balls, which a ray tracer draws.
#pragma once

#include "model.hpp"

namespace nerf {

/// Rays through pixels of square pictures. `pixel` holds (x, y) in [-1, 1], and `camera` the azimuth and the elevation
/// of a camera that looks at the origin from a distance of 3.
inline Rays rays_through(const PerRay<2>& pixel, const PerRay<2>& camera) {
  const auto [azimuth, elevation] = fg::split<1, 1>(camera);
  const auto [x, y] = fg::split<1, 1>(0.38F * pixel);
  const PerRay<3> back =
      fg::concat<1>(fg::cos(elevation) * fg::cos(azimuth), fg::cos(elevation) * fg::sin(azimuth), fg::sin(elevation));
  const auto right = fg::normalize(fg::cross(fg::constant<Shape<3>>({0, 0, 1}), back));
  return {3 * back, fg::normalize((x * right) - (y * fg::cross(back, right)) - back)};
}

inline PerRay<3> trace(const Rays& rays) {
  const auto centres =
      fg::constant<Shape<4, 3>>({0, 0, -0.1F, 0.7F, 0.1F, -0.25F, -0.4F, 0.6F, -0.2F, -0.15F, -0.35F, 0.55F});
  const auto radii = fg::constant<Shape<4>>({0.45F, 0.25F, 0.3F, 0.25F});
  const auto paints =
      fg::constant<Shape<4, 3>>({0.9F, 0.25F, 0.2F, 0.2F, 0.45F, 0.9F, 0.25F, 0.75F, 0.3F, 0.95F, 0.8F, 0.2F});

  const auto to_centre = centres - fg::unsqueeze<1>(rays.origin);
  const auto closest = fg::einsum<"rbi,ri->rb">(to_centre, rays.direction);
  const auto inside = fg::square(radii) + fg::square(closest) - fg::sum<2>(fg::square(to_centre));
  const auto hits = fg::where(inside > 0, closest - fg::sqrt(fg::relu(inside)), 2 * furthest);
  const auto ball = fg::argmin<1>(hits);
  const auto depth = fg::min<1>(hits, fg::keep_dims);

  const auto point = rays.origin + (depth * rays.direction);
  const auto normal = fg::normalize(point - fg::gather(centres, ball));
  const auto light = fg::sum<1>(normal * fg::constant<Shape<3>>({0.48F, 0.36F, 0.8F}), fg::keep_dims);
  const auto stripes = 0.85F + (0.15F * fg::sin(20 * fg::slice<1, 2>(point)));
  return fg::where(depth < furthest, fg::gather(paints, ball) * stripes * (0.65F + (0.35F * light)), 1);
}

}  // namespace nerf
