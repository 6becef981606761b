// The application's side: a sphere tracer in hand-written OpenCL C.
#pragma once

#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/function.hpp>
#include <memory>

namespace ray_march {

inline constexpr int most_steps = 48;
/// A ray has arrived once it is this near to the surface.
inline constexpr float precision = 1e-3F;

/// Each ray is a row.
struct Rays {
  fusegrad::Array<float> origin;  ///< Where it enters the scene's bounds.
  fusegrad::Array<float> direction;
  fusegrad::Array<float> length;  ///< Within the bounds. It is negative for a ray that misses them.
};

/// Draws square pictures, as red, green and blue bytes.
class Renderer {
 public:
  /// `sdf` gives the distance at a point, and its gradient.
  Renderer(const fusegrad::Device& device, const fusegrad::Function& sdf, int side);

  /// The whole picture in one launch.
  [[nodiscard]] fusegrad::Array<std::uint8_t> trace() const;

  /// The first and last parts of that alone, for a caller that marches the rays itself.
  [[nodiscard]] Rays cast() const;
  [[nodiscard]] fusegrad::Array<std::uint8_t> shade(const fusegrad::Array<float>& depth,
                                                    const fusegrad::Array<float>& normal) const;

 private:
  struct Kernels;
  std::shared_ptr<Kernels> kernels_;
};

}  // namespace ray_march
