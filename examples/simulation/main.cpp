// Recovers the diffusion coefficients of a plate from a few sensors, by the gradient through a thousand steps.
#include <algorithm>
#include <common/picture.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>

#include "plate.hpp"

namespace {

/// The two fields side by side, from dark blue for the lowest true value to yellow for the highest.
void draw(const std::string& path, const std::vector<double>& truth, const std::vector<double>& estimate) {
  constexpr int zoom = 8;
  constexpr int panel = plate::side * zoom;
  constexpr std::array<double, 3> dark{25, 30, 110};
  constexpr std::array<double, 3> light{255, 225, 60};
  const auto [lowest, highest] = std::ranges::minmax(truth);
  example::Picture picture{.width = (2 * panel) + zoom, .height = panel};
  for (int y = 0; y < picture.height; ++y) {
    for (int x = 0; x < picture.width; ++x) {
      const bool is_gap = x >= panel && x < panel + zoom;
      const int cell = (y / zoom * plate::side) + (x % (panel + zoom) / zoom % plate::side);
      const double value = (x < panel ? truth : estimate).at(static_cast<std::size_t>(cell));
      const double share = std::clamp((value - lowest) / (highest - lowest), 0.0, 1.0);
      for (std::size_t colour = 0; colour < 3; ++colour) {
        picture.pixels.push_back(
            is_gap ? 255 : static_cast<std::uint8_t>(std::lerp(dark.at(colour), light.at(colour), share)));
      }
    }
  }
  example::write_png(path, picture);
}

double relative_error(const std::vector<double>& truth, const std::vector<double>& estimate) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    errors += std::pow(estimate[i] - truth[i], 2);
    squares += std::pow(truth[i], 2);
  }
  return std::sqrt(errors / squares);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string output = "simulation.png";
  std::int64_t iterations = 100;
  example::parse_command_line(
      argc, argv, "Recovers a field of diffusion coefficients with L-BFGS.",
      {{"--output", &output, "The PNG file to draw"}, {"--iterations", &iterations, "Of L-BFGS"}});
  const fg::Device device = example::open_device();

  const plate::Field true_coefficients = plate::coefficients(plate::true_levels());
  const auto [truth, measured] = fg::compile(device, true_coefficients, plate::simulate(true_coefficients))();

  const fg::Input<"observed", plate::Readings::ShapeOf, double> observed;
  const fg::Parameter<plate::Field::ShapeOf, double> levels(fg::init::constant(0));
  const fg::Objective objective(device, plate::misfit(levels, observed), levels, {observed.bind(measured)});
  const auto report = [](const fg::LbfgsResult& now) {
    if (now.iterations % 10 == 0)
      std::cout << "iteration " << now.iterations << ": misfit " << now.value << '\n' << std::flush;
    return true;
  };
  fg::lbfgs(objective, {.iterations = iterations, .on_iteration = report});

  const std::vector<double> estimate = std::get<0>(fg::compile(device, plate::coefficients(levels))()).to_vector();
  draw(output, truth.to_vector(), estimate);
  std::cout << output << " shows the true coefficients, and the estimate beside them\n"
            << "relative L2 error: " << std::fixed << std::setprecision(2)
            << 100 * relative_error(truth.to_vector(), estimate) << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
