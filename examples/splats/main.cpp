// Fits 2-D Gaussians to a picture. A hand-written rasterizer lies in the middle of the step.
#include <common/picture.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "rasterizer.hpp"

namespace {

using fg::Shape;
using splats::count;
using splats::height;
using splats::width;

struct Scene {
  using Pairs = fg::Parameter<Shape<count, 2>>;
  BOOST_HANA_DEFINE_STRUCT(Scene, (Pairs, place), (Pairs, log_size), (fg::Parameter<Shape<count, 1>>, angle),
                           (fg::Parameter<Shape<count, 3>>, colour));

  /// `spacing` is the usual distance between two splats. As the unit of length, it lets one learning rate suit all.
  [[nodiscard]] splats::Splats rows(float spacing) const {
    const auto [along, across] = fg::split<1, 1>(1 / (0.25F + fg::square(0.6F * spacing * fg::exp(log_size))));
    const auto c = fg::cos(angle);
    const auto s = fg::sin(angle);
    return fg::concat<1>(place * spacing, (c * c * along) + (s * s * across), c * s * (along - across),
                         (s * s * along) + (c * c * across), colour / 4);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  std::string input;
  std::string output = "splats.png";
  std::int64_t number = 3000;
  std::int64_t steps = 500;
  example::parse_command_line(argc, argv, "Fits Gaussians to a picture, and draws them.",
                              {{"FILE", &input, "A PNG, JPEG, BMP or binary PNM file"},
                               {"--output", &output, "The PNG file to draw"},
                               {"--splats", &number, "How many Gaussians"},
                               {"--steps", &steps, "Of the optimizer"}});
  example::Picture picture = example::read_picture(input);
  const fg::Device device = example::open_device();

  const fg::Sizes sizes{count = number, height = picture.height, width = picture.width};
  const auto [across, down] = std::pair<float, float>(picture.width, picture.height);
  const float spacing = std::sqrt(across * down / static_cast<float>(number));
  const Scene scene{Scene::Pairs(fg::init::uniform(0, 1), sizes), Scene::Pairs(fg::init::uniform(-0.2, 0.2), sizes),
                    fg::Parameter<Shape<count, 1>>(fg::init::uniform(-3, 3), sizes),
                    fg::Parameter<Shape<count, 3>>(fg::init::constant(0.8), sizes)};
  fg::compile(device, scene.place.next(scene.place * fg::constant<Shape<2>>({across, down}) / spacing))();

  const auto wanted = fg::constant<Shape<height, width, 3>>(picture.pixels, sizes) / 255;
  const splats::Image drawn = splats::draw(scene.rows(spacing), sizes);
  const auto train = fg::compile(device, fg::minimize(fg::mse(drawn, wanted), scene, fg::Adam{.lr = 0.08, .eps = 1e-12},
                                                      {.schedule = fg::schedule::cosine(steps)}));
  for (std::int64_t step = 0; step < steps; ++step) train();

  const auto shown = fg::clamp(drawn, 0.0F, 1.0F);
  const auto [pixels, error] =
      fg::compile(device, fg::cast<std::uint8_t>(fg::round(shown * 255)), fg::mse(shown, wanted))();
  picture.pixels = pixels.to_vector();
  example::write_png(output, picture);
  std::cout << output << " shows the " << number << " splats\n"
            << "PSNR: " << std::fixed << std::setprecision(1) << -10 * std::log10(error.item()) << " dB\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
