// A neural field: a hash grid and a small network learn the colour of a picture as a function of the place.
#include <algorithm>
#include <cmath>
#include <common/picture.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

namespace {

namespace nn = fg::nn;

constexpr int levels = 8;
constexpr int coarsest = 8;
using Grid = nn::HashGrid<levels, 1 << 15, 2>;
using Field =
    nn::Sequential<Grid, nn::Linear<2 * levels, 64>, nn::ReLU, nn::Linear<64, 64>, nn::ReLU, nn::Linear<64, 3>>;

/// The centre of each pixel, with the longer side as the unit, and its colour.
fg::Dataset pixels_of(const fg::Device& device, const example::Picture& picture) {
  const auto side = static_cast<float>(std::max(picture.width, picture.height));
  std::vector<float> places;
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      places.insert(places.end(), {(static_cast<float>(x) + 0.5F) / side, (static_cast<float>(y) + 0.5F) / side});
    }
  }
  const std::int64_t count = std::ssize(places) / 2;
  return fg::Dataset(device)
      .add("place", fg::HostArray::of(places, {count, 2}))
      .add("colour", fg::HostArray::of(picture.pixels, {count, 3}));
}

/// The peak signal-to-noise ratio, in decibels.
double likeness(const example::Picture& a, const example::Picture& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.pixels.size(); ++i) squares += std::pow((a.pixels[i] - b.pixels[i]) / 255.0, 2);
  return -10 * std::log10(squares / static_cast<double>(a.pixels.size()));
}

}  // namespace

int main(int argc, char** argv) try {
  std::string input;
  std::string output = "image_fit.png";
  example::Training training{.epochs = 10, .batch = 2048, .lr = 1e-2, .checkpoint = "image_fit.checkpoint.safetensors"};
  example::parse_command_line(argc, argv, "Learns a picture as a neural field, and draws what it has learned.",
                              training.options_after({{"FILE", &input, "A PNG, JPEG, BMP or binary PNM file"},
                                                      {"--output", &output, "The PNG file to draw"}}));
  const example::Picture picture = example::read_picture(input);
  const fg::Device device = example::open_device();
  const fg::Dataset pixels = pixels_of(device, picture);

  Field field;
  const double finest = std::max({picture.width, picture.height, coarsest});
  field.at<0>().options = {.resolution = coarsest, .growth = std::pow(finest / coarsest, 1.0 / (levels - 1))};

  const fg::Input<"place", fg::Shape<fg::dyn, 2>> place;
  const fg::Input<"colour", fg::Shape<fg::dyn, 3>> colour;  // from 0 to 255
  const auto guess = field(place);
  // Most entries of the table see few pixels, and a common eps would swamp their gradients.
  const auto step =
      fg::minimize(fg::mse(guess, colour / 255), field, fg::Adam{.lr = training.lr, .beta2 = 0.99, .eps = 1e-15},
                   {.schedule = fg::schedule::cosine(training.steps(pixels))});
  if (!training.fit(fg::compile(device, training.compile_options(), step), pixels)) return example::interrupted;

  const auto draw = fg::compile(device, fg::cast<std::uint8_t>(fg::round(guess * 255)));
  const example::Picture learned{picture.width, picture.height,
                                 fg::predict(draw, pixels, {.batch = 16384})[0].to_vector<std::uint8_t>()};
  example::write_png(output, learned);
  std::cout << output << " shows what was learned\n"
            << "PSNR: " << std::fixed << std::setprecision(1) << likeness(picture, learned) << " dB\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
