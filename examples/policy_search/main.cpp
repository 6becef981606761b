// Learns to swing up a pole on a cart. The simulator and the policy are one scan, so the gradient of a whole episode's
// return goes straight to the policy's weights.
#include <common/training.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/plot.hpp>
#include <iomanip>
#include <numbers>

namespace {

namespace nn = fg::nn;

constexpr int episodes = 64;  // in a batch
constexpr int steps = 75;
constexpr float dt = 0.04F;

using Column = fg::Tensor<fg::Shape<episodes, 1>>;
/// The cart's place and speed, the pole's angle from upright and its rate, and the rewards so far.
using State = std::tuple<Column, Column, Column, Column, Column>;
using Policy = nn::Sequential<nn::Linear<5, 32>, nn::Tanh, nn::Linear<32, 32>, nn::Tanh, nn::Linear<32, 1>, nn::Tanh>;

/// A step earns 1 with the pole upright and still in the middle of the track, and about 0 with it hanging down.
State advance(const Policy& policy, const State& state) {
  constexpr float gravity = 9.8F;
  constexpr float most_force = 12;
  constexpr float pole_mass = 0.1F;
  constexpr float total_mass = 1.1F;
  constexpr float half_length = 0.5F;
  const auto& [place, speed, angle, rate, rewards] = state;
  const Column sine = fg::sin(angle);
  const Column cosine = fg::cos(angle);
  const Column effort = policy(fg::concat<1>(place, speed / 2, sine, cosine, rate / 5));
  const Column push = (most_force * effort + pole_mass * half_length * fg::square(rate) * sine) / total_mass;
  const Column turn =
      (gravity * sine - cosine * push) / (half_length * (4.0F / 3 - pole_mass / total_mass * fg::square(cosine)));
  const Column next_speed = speed + dt * (push - pole_mass * half_length / total_mass * turn * cosine);
  const Column next_rate = rate + dt * turn;
  const Column calm = (1 + fg::exp(-0.1F * fg::square(rate))) / 2;
  const Column reward = (1 + cosine) / 2 * calm - 0.003F * fg::square(place) - 0.05F * fg::square(effort);
  return {place + dt * next_speed, next_speed, angle + dt * next_rate, next_rate, rewards + reward};
}

}  // namespace

int main(int argc, char** argv) try {
  std::string output = "policy_search.svg";
  std::int64_t updates = 800;
  example::parse_command_line(
      argc, argv, "Learns to swing up a cart-pole by differentiating through its simulator.",
      {{"--output", &output, "The SVG file to draw"}, {"--updates", &updates, "Of the policy"}});
  const fg::Device device = example::open_device();

  const Policy policy;
  fg::reseed(policy, 1);
  const fg::Generator generator(1);
  const auto near_zero = [&]() -> Column {
    return fg::random_normal<fg::Shape<episodes, 1>>(generator, {.deviation = 0.1});
  };
  const State hanging{near_zero(), near_zero(), std::numbers::pi_v<float> + near_zero(), near_zero(),
                      fg::full<fg::Shape<episodes, 1>>(0)};
  const auto [place, speed, angle, rate, rewards] =
      fg::scan(hanging, steps, [&](const State& now) { return advance(policy, now); });
  const auto upright = fg::mean(fg::cast<float>(fg::cos(angle) > 0.95F));
  const auto step =
      fg::compile(device, fg::minimize(-fg::mean(rewards), policy, fg::Adam{.lr = 5e-3}, {.clip_norm = 1}), upright);

  fg::Curve returns{"mean return", {}};
  float share = 0;
  for (std::int64_t update = 1; update <= updates; ++update) {
    const auto [loss, balanced] = step();
    returns.values.push_back(-loss.item());
    share = balanced.item();
    if (update % 100 == 0)
      std::cout << "update " << update << ": return " << returns.values.back() << '\n' << std::flush;
  }
  fg::write_svg(output, {{"return", "update", {returns}}}, {.title = "Swinging up a cart-pole"});
  std::cout << output << " shows the return\n"
            << "upright at the end: " << std::fixed << std::setprecision(0) << 100 * share << "% of the episodes\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
