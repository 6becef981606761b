// Finds better tiles by measuring. Each round builds the whole step once, with the next candidate for every matmul,
// and times its launches. Only library bodies include this file.
#pragma once

#include <chrono>
#include <fusegrad/program/explanation.hpp>
#include <fusegrad/program/generate.hpp>
#include <map>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Tuner {
 public:
  Tuner(Device device, ir::Graph graph, const Target& target, CompileOptions options, std::span<const Binding> bindings)
      : device_(std::move(device)),
        graph_(std::move(graph)),
        target_(target),
        options_(std::move(options)),
        bindings_(bindings) {}

  /// Empty unless it beats the model's own choices, which are the first round.
  Tuning run(double seconds) && {
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    options_.tuning = {};
    const std::vector<pipeline::MatmulSite> sites = pipeline::matmuls_of(graph_, target_, options_);
    double untuned = 0;
    double longest_round = 0;
    // A round is kept in hand for the last comparison.
    for (std::size_t round = 0; round == 0 || elapsed() + (2 * longest_round) < seconds; ++round) {
      Tuning trial;
      for (const pipeline::MatmulSite& site : sites) {
        if (round < site.candidates.size()) trial.choices.push_back(site.candidates[round]);
      }
      if (trial.choices.empty()) break;
      const double before = elapsed();
      const double total = measure(trial);
      if (round == 0) untuned = total;
      longest_round = std::max(longest_round, elapsed() - before);
    }
    Tuning winners;
    for (const pipeline::MatmulSite& site : sites) {
      const auto best = best_.find(site.candidates.front().matmul);
      if (best != best_.end() && best->second.choice != site.candidates.front())
        winners.choices.push_back(best->second.choice);
    }
    return !winners.choices.empty() && measure(winners) < untuned ? winners : Tuning{};
  }

 private:
  struct Measurement {
    TileChoice choice;
    double microseconds;
  };

  /// Notes each choice's time, and returns that of the whole step.
  double measure(const Tuning& trial) {
    constexpr double noise = 1.02;
    options_.tuning = trial;
    const pipeline::Generated generated = pipeline::generate(graph_, target_, options_);
    std::vector<double> times(generated.plan.stages.size());
    for (const LaunchTime& launch : time_launches(Executable(device_, generated.plan, generated.cells), bindings_)) {
      if (!launch.in_prologue) times.at(launch.stage) += launch.microseconds;
    }
    for (const pipeline::MatmulSite& site : pipeline::matmuls_of(graph_, target_, options_)) {
      const auto choice = std::ranges::find(trial.choices, site.candidates.front().matmul, &TileChoice::matmul);
      if (choice == trial.choices.end()) continue;
      Measurement now{*choice, 0};
      for (const auto& [stage, share] : site.stages) now.microseconds += share * times.at(stage);
      Measurement& best = best_.try_emplace(choice->matmul, now).first->second;
      if (now.microseconds * noise < best.microseconds) best = now;
    }
    return std::reduce(times.begin(), times.end());
  }

  Device device_;
  ir::Graph graph_;
  Target target_;
  CompileOptions options_;
  std::span<const Binding> bindings_;
  std::map<std::string, Measurement> best_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
