#include "renderer.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#define BOOST_COMPUTE_MAX_CL_VERSION 102
#include <boost/compute/command_queue.hpp>
#include <boost/compute/kernel.hpp>
#include <boost/compute/program.hpp>

namespace ray_march {
namespace {

namespace compute = boost::compute;
namespace fg = fusegrad;

constexpr const char* source = R"(
typedef struct { float3 origin, direction; float length; } Ray;

int pixel(void) { return get_global_id(1) * SIDE + get_global_id(0); }
bool is_outside(void) { return get_global_id(0) >= SIDE || get_global_id(1) >= SIDE; }

// The ray of this work-item's pixel, cut to the unit ball.
Ray own_ray(void) {
  const float3 eye = (float3)(1.5f, 1.2f, 2.1f);
  const float3 ahead = normalize(-eye), right = normalize(cross(ahead, (float3)(0, 1, 0))), up = cross(right, ahead);
  const float2 at = ((float2)(get_global_id(0), get_global_id(1)) + 0.5f) / SIDE - 0.5f;
  const float3 direction = normalize(ahead + 0.66f * (at.x * right - at.y * up));
  const float middle = -dot(eye, direction), square = 1 + middle * middle - dot(eye, eye);
  const float reach = sqrt(fmax(square, 0.0f));
  const Ray ray = {eye + (middle - reach) * direction, direction, square > 0 ? 2 * reach : -1};
  return ray;
}

void paint(Ray ray, float depth, float3 gradient, global uchar* picture) {
  float3 colour = mix((float3)(0.55f, 0.65f, 0.8f), (float3)(0.08f, 0.1f, 0.16f), (float)get_global_id(1) / SIDE);
  if (depth <= ray.length) {
    const float3 normal = normalize(gradient), sun = normalize((float3)(-0.2f, 0.8f, 0.6f));
    const float glint = pown(fmax(dot(normal, normalize(sun - ray.direction)), 0.0f), 40);
    colour = (float3)(0.85f, 0.38f, 0.12f) * (0.12f + 0.08f * normal.y + 0.8f * fmax(dot(normal, sun), 0.0f)) + 0.3f * glint;
  }
  vstore3(convert_uchar3_sat_rte(255 * sqrt(colour)), pixel(), picture);
}

kernel void trace(global uchar* picture, SDF_PARAMETERS) {
  if (is_outside()) return;
  const Ray ray = own_ray();
  float depth = 0, point[3], gradient[3] = {0};
  for (int i = 0; i < MOST_STEPS && depth <= ray.length; i++) {
    float gap;
    vstore3(ray.origin + depth * ray.direction, 0, point);
    sdf(SDF_ARGUMENTS, point, &gap, 0);
    if (gap < PRECISION) break;
    depth += gap;
  }
  vstore3(ray.origin + depth * ray.direction, 0, point);
  if (depth <= ray.length) sdf(SDF_ARGUMENTS, point, 0, gradient);
  paint(ray, depth, vload3(0, gradient), picture);
}

kernel void cast(global float* origin, global float* direction, global float* length) {
  if (is_outside()) return;
  const Ray ray = own_ray();
  vstore3(ray.origin, pixel(), origin);
  vstore3(ray.direction, pixel(), direction);
  length[pixel()] = ray.length;
}

kernel void shade(global uchar* picture, global const float* depth, global const float* gradient) {
  if (!is_outside()) paint(own_ray(), depth[pixel()], vload3(pixel(), gradient), picture);
}
)";

compute::program build(const fg::Device& device, const fg::Function& sdf, int side) {
  const std::string options = "-DSIDE=" + std::to_string(side) + " -DMOST_STEPS=" + std::to_string(most_steps) +
                              " -DPRECISION=" + std::to_string(precision) + "f";
  return compute::program::build_with_source(sdf.source() + source, compute::context(device.native_context()), options);
}

}  // namespace

struct Renderer::Kernels {
  fg::Device device;
  fg::Function sdf;
  int side;
  std::int64_t pixels = std::int64_t{side} * side;
  compute::program program = build(device, sdf, side);
  compute::kernel trace{program, "trace"};
  compute::kernel cast{program, "cast"};
  compute::kernel shade{program, "shade"};
  fg::Array<std::uint8_t> picture = fg::Array<std::uint8_t>::zeros(device, {pixels, 3});
  Rays rays{fg::Array<float>::zeros(device, {pixels, 3}), fg::Array<float>::zeros(device, {pixels, 3}),
            fg::Array<float>::zeros(device, {pixels, 1})};

  /// In fusegrad's queue, and so after the training steps so far. The rays of a square patch end at about the same
  /// step.
  void launch(compute::kernel& kernel, std::initializer_list<fg::AnyArray> arrays) const {
    constexpr std::size_t patch = 8;
    for (std::size_t i = 0; const fg::AnyArray& array : arrays) kernel.set_arg(i++, array.native_buffer());
    const std::size_t items = (static_cast<std::size_t>(side) + patch - 1) / patch * patch;
    compute::command_queue(device.native_queue())
        .enqueue_nd_range_kernel(kernel, 2, nullptr, std::array{items, items}.data(), std::array{patch, patch}.data());
  }
};

Renderer::Renderer(const fg::Device& device, const fg::Function& sdf, int side)
    : kernels_(new Kernels{device, sdf, side}) {
  sdf.bind(kernels_->trace, 1);
}

fg::Array<std::uint8_t> Renderer::trace() const {
  kernels_->launch(kernels_->trace, {kernels_->picture});
  return kernels_->picture;
}

Rays Renderer::cast() const {
  const Rays& rays = kernels_->rays;
  kernels_->launch(kernels_->cast, {rays.origin, rays.direction, rays.length});
  return rays;
}

fg::Array<std::uint8_t> Renderer::shade(const fg::Array<float>& depth, const fg::Array<float>& normal) const {
  kernels_->launch(kernels_->shade, {kernels_->picture, depth, normal});
  return kernels_->picture;
}

}  // namespace ray_march
