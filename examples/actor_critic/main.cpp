// Learns to swing up a pendulum by deep deterministic policy gradients. The pendulum is on the host. All that learns
// is one step on the device, without inputs: it draws from a replay buffer, and updates two networks and their targets.
#include <common/training.hpp>
#include <functional>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/plot.hpp>
#include <numeric>

#include "pendulum.hpp"

namespace {

namespace nn = fg::nn;
using fg::dyn;
using fg::Shape;

template <int inputs>
using Network = nn::Sequential<nn::Linear<inputs, 64>, nn::ReLU, nn::Linear<64, 64>, nn::ReLU, nn::Linear<64, 1>>;

struct Agent {
  Network<3> actor;
  Network<4> critic;

  [[nodiscard]] auto torque(const auto& view) const { return Pendulum::most_torque * fg::tanh(actor(view)); }
  /// The rewards to come, discounted.
  [[nodiscard]] auto worth(const auto& view, const auto& torque) const {
    return 10 * critic(fg::concat<1>(view, torque));
  }
};

/// What was seen, the torque, its reward, and what was seen next.
using Memory =
    fg::ReplayBuffer<50'000, fg::Tensor<Shape<3>>, fg::Tensor<Shape<1>>, fg::Tensor<Shape<1>>, fg::Tensor<Shape<3>>>;

struct Experience {
  std::vector<float> views, torques, rewards, next_views;
  double mean_return = 0;
};

/// The torques for the views of several pendulums.
using Policy = std::function<std::vector<float>(std::span<const float>)>;

/// Episodes side by side, with normal noise on the torque.
Experience play(const Policy& policy, std::size_t episodes, double noise, std::mt19937_64& random) {
  std::vector<Pendulum> pendulums;
  std::generate_n(std::back_inserter(pendulums), episodes, [&] { return Pendulum(random); });
  std::normal_distribution<double> normal;
  Experience seen;
  for (int step = 0; step < Pendulum::steps; ++step) {
    for (const Pendulum& pendulum : pendulums) std::ranges::copy(pendulum.view(), std::back_inserter(seen.views));
    const std::vector<float> wanted = policy(std::span(seen.views).last(3 * episodes));
    for (std::size_t i = 0; i < episodes; ++i) {
      const double torque =
          std::clamp(wanted[i] + (noise * normal(random)), -Pendulum::most_torque, Pendulum::most_torque);
      seen.torques.push_back(static_cast<float>(torque));
      seen.rewards.push_back(static_cast<float>(pendulums[i].step(torque)));
      std::ranges::copy(pendulums[i].view(), std::back_inserter(seen.next_views));
    }
  }
  seen.mean_return = std::accumulate(seen.rewards.begin(), seen.rewards.end(), 0.0) / static_cast<double>(episodes);
  return seen;
}

}  // namespace

BOOST_HANA_ADAPT_STRUCT(Agent, actor, critic);

namespace {

fg::Executable learning_step(const fg::Device& device, const Agent& agent, const Memory& memory, std::int64_t steps) {
  constexpr double discount = 0.98;
  const Agent target = fg::clone(agent);
  const auto [view, torque, reward, next_view] = memory.sample<256>();
  const auto aim = reward + (discount * target.worth(next_view, target.torque(next_view)));
  const fg::MinimizeOptions<float> fading{.schedule = fg::schedule::cosine(steps, 0.1)};
  const auto judge = fg::minimize(fg::mse(agent.worth(view, torque), aim), agent.critic, fg::Adam{.lr = 2e-3}, fading);
  const auto improve =
      fg::minimize(-fg::mean(agent.worth(view, agent.torque(view))), agent.actor, fg::Adam{.lr = 1e-3}, fading);
  return fg::compile(device, judge, improve, fg::moving_average(agent, target, 0.99));
}

}  // namespace

int main(int argc, char** argv) try {
  std::int64_t episodes = 80;
  std::int64_t seed = 1;
  std::string plot = "actor_critic.svg";
  example::parse_command_line(argc, argv, "Learns to swing up a pendulum, and plots the return.",
                              {{"--episodes", &episodes, "Of 200 steps each, to learn from"},
                               {"--seed", &seed, "For the networks, the pendulums and the noise"},
                               {"--plot", &plot, "The SVG file to write"}});
  const fg::Device device = example::open_device();
  std::mt19937_64 random(static_cast<std::uint64_t>(seed));
  const Agent agent;
  const Memory memory;
  fg::reseed(agent, random());
  fg::reseed(memory, random());

  const fg::Input<"view", Shape<dyn, 3>> view;
  const fg::Input<"torque", Shape<dyn, 1>> torque;
  const fg::Input<"reward", Shape<dyn, 1>> reward;
  const fg::Input<"next_view", Shape<dyn, 3>> next_view;
  const fg::Executable learn = learning_step(device, agent, memory, episodes * Pendulum::steps);
  const auto remember = fg::compile(device, memory.add(view, torque, reward, next_view));
  const auto act = fg::compile(device, agent.torque(view));
  const Policy policy = [&](std::span<const float> views) { return std::get<0>(act(view.bind(views))).to_vector(); };

  std::vector<double> returns;
  std::vector<double> recent;
  for (std::int64_t episode = 1; episode <= episodes; ++episode) {
    const Experience seen = play(policy, 1, episode <= 10 ? 2 : 0.3, random);
    remember(view.bind(seen.views), torque.bind(seen.torques), reward.bind(seen.rewards),
             next_view.bind(seen.next_views));
    for (int step = 0; step < Pendulum::steps; ++step) learn.run({});

    returns.push_back(seen.mean_return);
    const std::span last = std::span(returns).last(std::min<std::size_t>(returns.size(), 10));
    recent.push_back(std::accumulate(last.begin(), last.end(), 0.0) / static_cast<double>(last.size()));
    if (episode % 10 == 0)
      std::cout << "episode " << episode << ": " << std::lround(recent.back()) << '\n' << std::flush;
  }
  fg::write_svg(plot, {{"return", "episode", {{"each", returns}, {"last 10", recent}}}});
  std::cout << "wrote " << plot << "; 200 new episodes without noise follow\n";
  std::cout << "mean return: " << std::lround(play(policy, 200, 0, random).mean_return) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
