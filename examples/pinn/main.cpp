// A network learns the solution of Burgers' equation from the equation alone, by derivatives of its own output.
#include <algorithm>
#include <common/picture.hpp>
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <iomanip>
#include <random>

#include "burgers.hpp"

namespace {

namespace nn = fg::nn;
using Column = fg::Tensor<fg::Shape<fg::dyn, 1>>;

template <int inputs>
using Layer = nn::Sequential<nn::Linear<inputs, 32>, nn::Tanh>;
using Network = nn::Sequential<Layer<2>, Layer<32>, Layer<32>, Layer<32>, nn::Linear<32, 1>>;

/// It has the right values at the start and at both ends whatever the network gives, so the loss needs no term for
/// them.
Column solution(const Network& net, const Column& x, const Column& t) {
  return (t * (1 - (x * x)) * net(fg::concat<1>(4 * x, (2 * t) - 1))) - fg::sin(burgers::pi * x);
}

fg::Dataset points_at(const fg::Device& device, const std::vector<float>& x, const std::vector<float>& t) {
  return fg::Dataset(device).add("x", fg::Array(device, x)).add("t", fg::Array(device, t));
}

/// They crowd around the shock.
fg::Dataset random_points(const fg::Device& device, std::int64_t count) {
  std::mt19937 random;
  const auto unit = [&] { return static_cast<float>(random()) * 0x1p-32F; };
  std::vector<float> x(static_cast<std::size_t>(count));
  std::vector<float> t(x.size());
  std::ranges::generate(x, [&] {
    const float even = (2 * unit()) - 1;
    return even * (1 + (even * even)) / 2;
  });
  std::ranges::generate(t, unit);
  return points_at(device, x, t);
}

/// Blue for -1, white for 0 and red for 1.
void paint(std::vector<std::uint8_t>& pixels, double value) {
  const double strength = std::fmin(std::abs(value), 1);
  for (const double full : value < 0 ? std::array{30.0, 80.0, 170.0} : std::array{190.0, 30.0, 40.0}) {
    pixels.push_back(static_cast<std::uint8_t>(std::lerp(255, full, strength)));
  }
}

/// Draws the learned solution, the exact one and ten times their difference, each with time to the right and x upwards.
/// Returns the relative L2 error.
double compare(const fg::Executable& program, const std::string& path) {
  constexpr int side = 256;
  std::vector<float> x;
  std::vector<float> t;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) {
      x.push_back(1 - (2 * static_cast<float>(row) / (side - 1)));
      t.push_back(static_cast<float>(column) / (side - 1));
    }
  }
  const auto learned = fg::predict(program, points_at(program.device(), x, t), {.batch = 4096})[0].to_vector<double>();

  example::Picture picture{.width = 3 * side, .height = side};
  double errors = 0;
  double squares = 0;
  for (std::size_t start = 0; start < x.size(); start += side) {
    std::array<std::array<double, side>, 3> panels{};
    for (std::size_t i = 0; i < side; ++i) {
      const double exact = burgers::exact(x[start + i], t[start + i]);
      const double error = learned[start + i] - exact;
      std::tie(panels[0][i], panels[1][i], panels[2][i]) = std::tuple(learned[start + i], exact, 10 * error);
      errors += error * error;
      squares += exact * exact;
    }
    for (const double value : panels | std::views::join) paint(picture.pixels, value);
  }
  example::write_png(path, picture);
  return std::sqrt(errors / squares);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string output = "pinn.png";
  std::int64_t count = 1 << 18;
  example::Training training{.epochs = 6, .batch = 256, .lr = 6e-3, .checkpoint = "pinn.checkpoint.safetensors"};
  example::parse_command_line(argc, argv, "Solves Burgers' equation with a physics-informed network.",
                              training.options_after({{"--output", &output, "The PNG file to draw"},
                                                      {"--points", &count, "At which the equation should hold"}}));
  const fg::Device device = example::open_device();
  const fg::Dataset points = random_points(device, count);

  const fg::Input<"x", fg::Shape<fg::dyn, 1>> x;
  const fg::Input<"t", fg::Shape<fg::dyn, 1>> t;
  const Network net;
  fg::initialize(net, fg::init::glorot_normal(), fg::init::weights);
  const Column u = solution(net, x, t);
  const Column u_x = fg::jvp(u, x, 1);
  const Column residual = fg::jvp(u, t, 1) + (u * u_x) - (burgers::viscosity * fg::jvp(u_x, x, 1));
  // Steep places count for less. Otherwise the few points in the shock would drown out all others.
  const auto loss = fg::mean(fg::square(residual / (1 + (0.1 * fg::abs(fg::stop_gradient(u_x))))));
  const auto step = fg::minimize(loss, net, fg::Adam{.lr = training.lr, .beta2 = 0.99},
                                 {.clip_norm = 1, .schedule = fg::schedule::cosine(training.steps(points))});
  if (!training.fit(fg::compile(device, training.compile_options(), step), points)) return example::interrupted;

  const double error = compare(fg::compile(device, u), output);
  std::cout << output << " shows the learned solution, the exact one, and ten times their difference\n"
            << "relative L2 error: " << std::fixed << std::setprecision(2) << 100 * error << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
