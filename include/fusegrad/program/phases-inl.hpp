#pragma once

#include <algorithm>
#include <fusegrad/distributed/collectives.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <fusegrad/program/phases.hpp>
#include <map>
#include <ranges>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Each collective goes into the first phase that has all it needs. A value of the shard is computed in the first phase
/// that needs it, and passed on if a later one does too. All else is cheap, or the same on all ranks, and is computed
/// wherever it is needed.
class PhaseCutter {
 public:
  explicit PhaseCutter(ShardedStep step) : step_(std::move(step)), order_(ir::topological_order(step_.graph)) {
    for (const ir::Value& value : order_) find_earliest(value);
    find_needs();
  }

  std::vector<Described> run(std::vector<plan::Pooling> scores) && {
    std::vector<Described> phases;
    while (phases.size() < last_) phases.push_back(shard_phase(phases.size()));
    const compiler::NodeMap<ir::Value> images = images_in(last_);
    ir::Graph graph = step_.graph;
    for (ir::Value& output : graph.outputs) output = images.at(output.get());
    for (ir::Update& update : graph.updates) update.next = images.at(update.next.get());
    graph.kept = {ir::input(std::string(batch_input), {{Size::batch()}, ElementType::uint8}), step_.shard};
    add_checks(last_, images, graph);
    phases.push_back({std::move(graph), {.scores = std::move(scores)}});
    return phases;
  }

 private:
  struct Place {
    std::size_t earliest = 0;  ///< The first phase that can compute it. For a collective, the first that can take it.
    bool is_local = false;     ///< It differs from rank to rank.
    bool is_costly = false;    ///< It is local, and comes from the step's inputs.
    std::set<std::size_t> needed{};  ///< By these phases.
  };

  [[nodiscard]] bool is_collective(const ir::Value& value) const { return step_.collectives.contains(value.get()); }
  [[nodiscard]] bool is_passed_on(const ir::Value& value) const {
    const Place& place = places_.at(value.get());
    return is_collective(value) || (place.is_costly && place.needed.size() > 1 && !value->operands.empty() &&
                                    !compiler::is_view(*value) && !value->has_results());
  }
  [[nodiscard]] std::size_t phase_of(const ir::Value& value) const {
    const Place& place = places_.at(value.get());
    return is_collective(value) ? place.earliest - 1 : *place.needed.begin();
  }

  void find_earliest(const ir::Value& value) {
    const auto* size = value->as<ir::op::SizeOf>();
    Place place{.is_local = batch::has_rows(value) || (size != nullptr && !size->size.is_fixed()) ||
                            step_.shard_checks.contains(value.get()),
                .is_costly = value->is<ir::op::Input>() && value != step_.shard};
    for (const ir::Value& operand : value->operands) {
      const Place& source = places_.at(operand.get());
      place = {std::max(place.earliest, source.earliest), place.is_local || source.is_local,
               place.is_costly || source.is_costly};
    }
    if (is_collective(value)) place = {place.earliest + 1};
    last_ = std::max(last_, place.earliest + (place.is_local && value->is<ir::op::Check>() ? 1 : 0));
    places_.emplace(value.get(), std::move(place));
  }

  void find_needs() {
    const auto need = [&](const ir::Value& value, std::size_t phase) { places_.at(value.get()).needed.insert(phase); };
    for (const ir::Value& output : step_.graph.outputs) need(output, last_);
    for (const ir::Update& update : step_.graph.updates) need(update.next, last_);
    for (const ir::Value& kept : step_.graph.kept) {
      const Place& place = places_.at(kept.get());
      if (kept->is<ir::op::Check>()) need(kept, place.is_local ? place.earliest : last_);
    }
    for (const ir::Value& value : std::views::reverse(order_)) {
      const std::set<std::size_t> phases =
          is_passed_on(value) ? std::set{phase_of(value)} : places_.at(value.get()).needed;
      for (const ir::Value& operand : value->operands)
        places_.at(operand.get()).needed.insert(phases.begin(), phases.end());
    }
  }

  [[nodiscard]] compiler::NodeMap<ir::Value> images_in(std::size_t phase) const {
    compiler::NodeMap<ir::Value> images;
    for (const ir::Value& value : order_) {
      if (passed_.contains(value.get())) {
        images.emplace(value.get(), passed_.at(value.get()));
      } else if (is_passed_on(value) ? phase_of(value) == phase : places_.at(value.get()).needed.contains(phase)) {
        std::vector<ir::Value> operands = value->operands;
        for (ir::Value& operand : operands) operand = images.at(operand.get());
        images.emplace(value.get(), compiler::with_operands(value, std::move(operands)));
      }
    }
    return images;
  }

  void add_checks(std::size_t phase, const compiler::NodeMap<ir::Value>& images, ir::Graph& graph) const {
    for (const ir::Value& kept : step_.graph.kept) {
      if (kept->is<ir::op::Check>() && phase_of(kept) == phase) graph.kept.push_back(images.at(kept.get()));
    }
  }

  Described shard_phase(std::size_t phase) {
    const compiler::NodeMap<ir::Value> images = images_in(phase);
    Described result{{.kept = {step_.shard}}, {}};
    std::ranges::copy_if(step_.graph.kept, std::back_inserter(result.graph.kept),
                         [](const ir::Value& kept) { return kept->is<ir::op::Input>(); });
    add_checks(phase, images, result.graph);

    batch::ValueNumbers number_of;
    std::map<std::pair<std::size_t, plan::Collective>, ir::Value> sent;  // equal sums are sent once
    for (const ir::Value& value : order_) {
      if (!is_passed_on(value) || phase_of(value) != phase) continue;
      const ir::Value& image = images.at(value.get());
      const plan::Collective how = is_collective(value) ? step_.collectives.at(value.get()) : plan::Collective::none;
      ir::Value& input = sent[{number_of(image), how}];
      if (!input) {
        input = ir::input(passed_input(outputs_++), value->type);
        result.graph.outputs.push_back(image);
        result.traits.collectives.push_back(how);
      }
      passed_.emplace(value.get(), input);
    }
    if (std::ranges::count(result.traits.collectives, plan::Collective::none) == std::ssize(result.graph.outputs)) {
      // The phase only checks its shard. The other ranks must still wait for that.
      result.graph.outputs.push_back(ir::constant(0.0, {}));
      result.traits.collectives.push_back(plan::Collective::sum);
      ++outputs_;
    }
    return result;
  }

  ShardedStep step_;
  std::vector<ir::Value> order_;
  compiler::NodeMap<Place> places_;
  std::size_t last_ = 0;
  compiler::NodeMap<ir::Value> passed_;  // the input that stands for a value from now on
  std::size_t outputs_ = 0;
};

FUSEGRAD_FUNC std::vector<Described> phases_of(Described step) {
  auto& [graph, traits] = step;
  std::erase_if(graph.outputs, [](const ir::Value& output) { return !plan::is_score(output->type); });
  const auto is_by_batch_alone = [](Size size) {
    return std::ranges::count(size.factors(), Size::batch()) == size.degree();
  };
  bool can_shard = std::ranges::all_of(ir::names_in(ir::topological_order(graph)), is_by_batch_alone);
  ir::for_each_node(ir::topological_order(graph),
                    [&](const ir::Node& x) { can_shard = can_shard && is_by_batch_alone(x.count()); });
  if (!can_shard) return {};
  std::optional<ShardedStep> sharded = CollectiveInserter(with_sums_first(graph)).run();
  return sharded ? PhaseCutter(std::move(*sharded)).run(std::move(traits.scores)) : std::vector<Described>();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
