#include "play.hpp"

#include <chrono>
#include <fusegrad/copy_weights.hpp>
#include <player_cpp.hpp>

namespace amp {

Played play(const fusegrad::Weights& weights, std::span<const float> dry) {
  PlayerCpp player;
  fusegrad::copy_weights(weights, player);
  std::vector<float> wet(dry.size());
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < dry.size(); ++i)
    player.play(dry.subspan(i).first<1>(), std::span(wet).subspan(i).first<1>());
  return {std::move(wet), std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()};
}

}  // namespace amp
