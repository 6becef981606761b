// Learns a radiance field from pictures of a scene, and draws the scene from a place where no picture was taken.
#include <common/picture.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "scene.hpp"

namespace {

using fg::Shape;
using nerf::PerRay;

/// Rays through the centres of all pixels, for cameras [views, 2].
struct Views {
  std::vector<float> pixels;
  std::vector<float> cameras;

  void add(std::int64_t size, float azimuth, float elevation) {
    const auto centre = [&](std::int64_t i) {
      return (static_cast<float>((2 * i) + 1) / static_cast<float>(size)) - 1;
    };
    for (std::int64_t i = 0; i < size * size; ++i) {
      pixels.insert(pixels.end(), {centre(i % size), centre(i / size)});
      cameras.insert(cameras.end(), {azimuth, elevation});
    }
  }
};

/// A spiral over the upper half of a sphere.
Views training_views(std::int64_t count, std::int64_t size) {
  constexpr float golden_angle = 2.39996F;
  Views views;
  for (std::int64_t i = 0; i < count; ++i)
    views.add(size, golden_angle * static_cast<float>(i),
              std::asin(0.95F * static_cast<float>(i) / static_cast<float>(count)));
  return views;
}

}  // namespace

int main(int argc, char** argv) try {
  std::string output = "nerf";
  std::int64_t size = 64;
  std::int64_t views = 50;
  example::Training training{.epochs = 4, .batch = 256, .lr = 8e-3, .checkpoint = "nerf.safetensors"};
  example::parse_command_line(argc, argv, "Learns a radiance field, and draws a view that it has not seen.",
                              training.options_after({{"--output", &output, "The start of the PNG files' names"},
                                                      {"--size", &size, "Pixels along a side of a picture"},
                                                      {"--views", &views, "Pictures to learn from"}}));
  const fg::Device device = example::open_device();

  const fg::Input<"pixel", Shape<fg::dyn, 2>> pixel;
  const fg::Input<"camera", Shape<fg::dyn, 2>> camera;
  const fg::Input<"colour", Shape<fg::dyn, 3>> colour;
  const nerf::Rays rays = nerf::rays_through(pixel, camera);
  const Views seen = training_views(views, size);
  const auto [photographs] = fg::compile(device, nerf::trace(rays))(pixel.bind(seen.pixels), camera.bind(seen.cameras));
  fg::Dataset data(device);
  data.add("pixel", seen.pixels, {2}).add("camera", seen.cameras, {2}).add("colour", photographs);

  const nerf::Model model;
  const fg::Generator generator;
  const auto step = fg::compile(device, training.compile_options(),
                                fg::minimize(model.loss(rays, colour, generator), model, fg::Adam{.lr = training.lr},
                                             {.schedule = fg::schedule::cosine(training.steps(data))}));
  if (!training.fit(step, data)) return example::interrupted;

  Views unseen;
  unseen.add(size, 0.9F, 0.45F);
  const PerRay<3> truth = nerf::trace(rays);
  const PerRay<3> drawn = model(rays, fg::full<Shape<fg::dyn, nerf::coarse_samples + nerf::fine_samples>>(0.5F)).second;
  const auto bytes = [](const PerRay<3>& x) { return fg::cast<std::uint8_t>(fg::round(255 * x)); };
  const auto [true_pixels, drawn_pixels, error] =
      fg::compile(device, bytes(truth), bytes(drawn), fg::mse(drawn, truth))(pixel.bind(unseen.pixels),
                                                                             camera.bind(unseen.cameras));
  const auto side = static_cast<int>(size);
  example::write_png(output + "_true.png", {side, side, true_pixels.to_vector()});
  example::write_png(output + "_learned.png", {side, side, drawn_pixels.to_vector()});
  std::cout << output << "_true.png and " << output << "_learned.png show a view that is held out\n"
            << "PSNR: " << std::fixed << std::setprecision(1) << -10 * std::log10(error.item()) << " dB\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
