// The shape that is learned, and the network that learns it. Points lie in the cube from -1 to 1.
#pragma once

#include <fusegrad/language.hpp>

namespace ray_march {

namespace fg = fusegrad;
namespace nn = fg::nn;

using Points = fg::Tensor<fg::Shape<fg::dyn, 3>>;
using Distances = fg::Tensor<fg::Shape<fg::dyn, 1>>;

/// The signed distance to a ball that two rings have melted into.
inline Distances true_distance(const Points& p) {
  const Distances x = fg::slice<1, 0, 1>(p);
  const Distances y = fg::slice<1, 1, 2>(p);
  const Distances z = fg::slice<1, 2, 3>(p);
  const auto ring = [](const Distances& a, const Distances& b, const Distances& axis, float radius) -> Distances {
    return fg::hypot(fg::hypot(a, b) - radius, axis) - 0.11F;
  };
  const auto melt = [](const Distances& a, const Distances& b) -> Distances {
    return fg::minimum(a, b) - fg::square(fg::relu(0.15F - fg::abs(a - b))) / 0.6F;
  };
  return melt(melt(ring(x, z, y, 0.7F), ring(x, y, z, 0.55F)), fg::hypot(fg::hypot(x, y), z) - 0.36F);
}

inline constexpr int levels = 4;
using Grid = nn::HashGrid<levels, 1 << 15, 2>;

struct Field {
  BOOST_HANA_DEFINE_STRUCT(Field, (Grid, grid), (nn::Linear<3, 32>, coarse), (nn::Linear<2 * levels, 32>, fine),
                           (nn::Linear<32, 32>, hidden), (nn::Linear<32, 1>, out));

  Distances operator()(const Points& p) const {
    return out(fg::silu(hidden(fg::silu(coarse(3 * p) + fine(grid((p + 1) / 2))))));
  }
};

}  // namespace ray_march
