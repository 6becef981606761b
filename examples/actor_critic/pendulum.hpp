// A rod of 1 m and 1 kg on a motor that is too weak to lift it in one go. The angle is 0 at the top.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

class Pendulum {
 public:
  static constexpr int steps = 200;  ///< Of an episode.
  static constexpr double most_torque = 2;

  /// At any angle, with a speed of up to 1.
  explicit Pendulum(std::mt19937_64& random)
      : angle_(std::uniform_real_distribution(-std::numbers::pi, std::numbers::pi)(random)),
        speed_(std::uniform_real_distribution(-1.0, 1.0)(random)) {}

  [[nodiscard]] std::array<float, 3> view() const {
    return {static_cast<float>(std::cos(angle_)), static_cast<float>(std::sin(angle_)), static_cast<float>(speed_)};
  }

  /// Moves on by a twentieth of a second, and returns the reward.
  double step(double torque) {
    constexpr double seconds = 0.05;
    constexpr double gravity = 10;
    constexpr double inertia = 1.0 / 3;
    constexpr double most_speed = 8;
    torque = std::clamp(torque, -most_torque, most_torque);
    const double cost = (angle_ * angle_) + (0.1 * speed_ * speed_) + (0.001 * torque * torque);
    speed_ += seconds * ((gravity / 2 * std::sin(angle_)) + torque) / inertia;
    speed_ = std::clamp(speed_, -most_speed, most_speed);
    angle_ = std::remainder(angle_ + (seconds * speed_), 2 * std::numbers::pi);
    return -cost;
  }

 private:
  double angle_;
  double speed_;
};
