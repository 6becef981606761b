// Learns a signed distance field, and sphere-traces it in a hand-written kernel that calls the network as a function.
#include <algorithm>
#include <chrono>
#include <common/picture.hpp>
#include <common/training.hpp>
#include <functional>
#include <fusegrad/function.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "renderer.hpp"
#include "scene.hpp"

namespace ray_march {
namespace {

using fg::Shape;
using Picture = fg::Array<std::uint8_t>;

/// The gradient is learned too, which makes for smooth normals. Errors near the surface count most.
void train(const fg::Device& device, const Field& field, std::int64_t steps, std::int64_t batch) {
  const fg::Input<"centre", Shape<fg::dyn, 3>> centre;  // of the cube, once for each point of a batch
  const Points p = centre + fg::random_uniform<Shape<fg::dyn, 3>>(fg::Generator(1), {-1, 1});
  const Distances wanted = true_distance(p);
  const Distances guess = field(p);
  const auto tilt = fg::grad(fg::sum(guess), p) - fg::grad(fg::sum(wanted), p);
  const auto error = fg::abs(guess - wanted) + 0.05F * fg::unsqueeze<1>(fg::sum<1>(fg::square(tilt)));
  const auto step = fg::compile(device, fg::minimize(fg::mean(error / (fg::abs(wanted) + 0.05F)), field,
                                                     fg::Adam{.lr = 1e-2}, {.schedule = fg::schedule::cosine(steps)}));
  const auto zeros = fg::Array<float>::zeros(device, {batch, 3});
  for (std::int64_t i = 1; i <= steps; ++i) {
    const auto [loss] = step(centre.bind(zeros));
    if (i % std::max<std::int64_t>(steps / 5, 1) == 0)
      std::cout << "step " << i << ": loss " << loss.item() << '\n' << std::flush;
  }
}

/// The other way to the same picture: a program takes all the rays through one step, and is run for each.
std::function<Picture()> march_by_launches(const fg::Device& device, const Field& field, const Renderer& renderer,
                                           std::int64_t pixels) {
  const fg::Input<"origin", Shape<fg::dyn, 3>> origin;
  const fg::Input<"direction", Shape<fg::dyn, 3>> direction;
  const fg::Input<"length", Shape<fg::dyn, 1>> length;
  const fg::Input<"depth", Shape<fg::dyn, 1>> depth;
  const Points p = origin + depth * direction;
  const Distances gap = field(p);
  const auto march = fg::compile(device, fg::where(gap < precision || depth > length, depth, depth + gap));
  const auto normals = fg::compile(device, fg::grad(fg::sum(gap), p));
  return [=, start = fg::Array<float>::zeros(device, {pixels, 1})] {
    const Rays rays = renderer.cast();
    fg::Array<float> reached = start;
    for (int i = 0; i < most_steps; ++i) {
      std::tie(reached) = march(origin.bind(rays.origin), direction.bind(rays.direction), length.bind(rays.length),
                                depth.bind(reached));
    }
    const auto [normal] = normals(origin.bind(rays.origin), direction.bind(rays.direction), depth.bind(reached));
    return renderer.shade(reached, normal);
  };
}

struct Drawn {
  std::vector<std::uint8_t> pixels;
  double milliseconds;  ///< The median.
};

Drawn draw(const fg::Device& device, const std::function<Picture()>& render, std::int64_t frames) {
  std::vector<std::uint8_t> pixels = render().to_vector();  // which also builds the kernels
  std::vector<double> times;
  while (std::ssize(times) < frames) {
    const auto start = std::chrono::steady_clock::now();
    render();
    device.finish();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return {std::move(pixels), times[times.size() / 2]};
}

/// The percentage of the colour values that are within 2 of 255.
double agreement(const Drawn& a, const Drawn& b) {
  double equal = 0;
  for (std::size_t i = 0; i < a.pixels.size(); ++i) equal += std::abs(a.pixels[i] - b.pixels[i]) <= 2 ? 1 : 0;
  return 100 * equal / static_cast<double>(a.pixels.size());
}

void run(int argc, char** argv) {
  constexpr std::int64_t largest_side = 8192;
  std::string output = "ray_march.png";
  std::int64_t steps = 1500;
  std::int64_t batch = 4096;
  std::int64_t size = 384;
  std::int64_t frames = 3;
  example::parse_command_line(argc, argv, "Learns a signed distance field, and draws it in a kernel of its own.",
                              {{"--steps", &steps, "Training steps"},
                               {"--batch", &batch, "Points in a step"},
                               {"--size", &size, "Pixels along each side of the picture"},
                               {"--frames", &frames, "How often each way of drawing is timed"},
                               {"--output", &output, "The PNG file to draw"}});
  if (size > largest_side) throw std::runtime_error("--size must be at most " + std::to_string(largest_side));
  const int side = static_cast<int>(size);
  const fg::Device device = example::open_device();

  Field field;
  field.grid.options = {.resolution = 6, .growth = 1.6, .smooth = true};
  const fg::Input<"point", Shape<fg::dyn, 3>> point;
  const Distances distance = field(point);
  // The renderer is bound to the weights once, and sees all the training that follows.
  const Renderer renderer(device, fg::compile_function(device, "sdf", distance, fg::grad(fg::sum(distance), point)),
                          side);
  train(device, field, steps, batch);

  const Drawn inside = draw(device, [&] { return renderer.trace(); }, frames);
  const Drawn outside = draw(device, march_by_launches(device, field, renderer, size * size), frames);
  example::write_png(output, {side, side, inside.pixels});
  std::cout << output << " shows the field\n"
            << std::fixed << std::setprecision(2) << "one kernel: " << inside.milliseconds << " ms\n"
            << "a program for each of " << most_steps << " steps: " << outside.milliseconds << " ms, "
            << outside.milliseconds / inside.milliseconds << " times as long\n"
            << "the two pictures agree in " << agreement(inside, outside) << "% of their values\n";
}

}  // namespace
}  // namespace ray_march

int main(int argc, char** argv) try { ray_march::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
