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
template <auto points>
using Column = fg::Tensor<fg::Shape<points, 1>>;

constexpr auto interior = fg::dyn_dim<"interior">;
constexpr auto boundary = fg::dyn_dim<"boundary">;

template <int inputs>
using Layer = nn::Sequential<nn::Linear<inputs, 32>, nn::Tanh>;
using Network = nn::Sequential<Layer<2>, Layer<32>, Layer<32>, Layer<32>, nn::Linear<32, 1>>;

auto solution(const Network& net, const fg::Expression auto& x, const fg::Expression auto& t) {
  return net(fg::concat<1>(4 * x, (2 * t) - 1));
}

fg::Dataset points_at(const fg::Device& device, const std::vector<float>& x, const std::vector<float>& t) {
  return fg::Dataset(device).add("x", fg::Array(device, x)).add("t", fg::Array(device, t));
}

/// How far the equation is from holding. `even` is uniform in [-1, 1], and the points crowd around the shock.
Column<interior> residual(const Network& net, const Column<interior>& even, const Column<interior>& t) {
  const Column<interior> x = even * (1 + (even * even)) / 2;
  const Column<interior> u = solution(net, x, t);
  const Column<interior> u_x = fg::jvp(u, x, 1);
  // Steep places count for less. Otherwise the few points in the shock would drown out all others.
  return (fg::jvp(u, t, 1) + (u * u_x) - (burgers::viscosity * fg::jvp(u_x, x, 1))) /
         (1 + (0.1 * fg::abs(fg::stop_gradient(u_x))));
}

/// How far the values are from the given ones. From -2 to 2, `way` runs down one end, along the start, and up the
/// other.
Column<boundary> mismatch(const Network& net, const Column<boundary>& way) {
  const Column<boundary> x = fg::clamp(way, -1.0F, 1.0F);
  return solution(net, x, fg::abs(way - x)) + fg::sin(burgers::pi * x);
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
  std::int64_t steps = 8000;
  std::int64_t inside = 256;
  std::int64_t around = 64;
  example::parse_command_line(argc, argv, "Solves Burgers' equation with a physics-informed network.",
                              {{"--output", &output, "The PNG file to draw"},
                               {"--steps", &steps, "Of the optimizer"},
                               {"--interior", &inside, "Points in a step at which the equation should hold"},
                               {"--boundary", &around, "Points in a step at the start and the two ends"}});
  const fg::Device device = example::open_device();

  const fg::Input<"even", fg::Shape<interior, 1>> even;
  const fg::Input<"time", fg::Shape<interior, 1>> time;
  const fg::Input<"way", fg::Shape<boundary, 1>> way;
  const Network net;
  fg::initialize(net, fg::init::glorot_normal(), fg::init::weights);
  const auto loss = fg::mean(fg::square(residual(net, even, time))) + (10 * fg::mean(fg::square(mismatch(net, way))));
  const auto train = fg::compile(device, fg::minimize(loss, net, fg::Adam{.lr = 6e-3, .beta2 = 0.99},
                                                      {.clip_norm = 1, .schedule = fg::schedule::cosine(steps)}));
  std::mt19937 random;
  const auto uniform = [&](std::int64_t count, float low, float high) {
    std::vector<float> values(static_cast<std::size_t>(count));
    std::ranges::generate(values, [&] { return std::lerp(low, high, static_cast<float>(random()) * 0x1p-32F); });
    return values;
  };
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::array points{uniform(inside, -1, 1), uniform(inside, 0, 1), uniform(around, -2, 2)};
    train(even.bind(points[0]), time.bind(points[1]), way.bind(points[2]));
  }

  const fg::Input<"x", fg::Shape<fg::dyn, 1>> x;
  const fg::Input<"t", fg::Shape<fg::dyn, 1>> t;
  const double error = compare(fg::compile(device, solution(net, x, t)), output);
  std::cout << output << " shows the learned solution, the exact one, and ten times their difference\n"
            << "relative L2 error: " << std::fixed << std::setprecision(2) << 100 * error << "%\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
