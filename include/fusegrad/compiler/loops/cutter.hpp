// Cuts a graph into the parts that lie between its loops. Each node is computed in the first part that needs it, and
// stored if a later part needs it too. Views are never stored: each reader, even a loop's body, applies them itself.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/loops/demand.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A graph without loops, and where its outputs go.
struct Cutting {
  ir::Graph graph{};
  std::vector<plan::Argument> destinations{};
};

class Cutter {
 public:
  Cutter(const Demand& demand, Assembly& assembly) : demand_(&demand), assembly_(&assembly) {
    for (const ir::Value& value : demand.order()) positions_.emplace(value.get(), positions_.size());
  }

  /// The leaf that holds, or will hold, the elements of `value` in their order.
  ir::Value storage(const ir::Value& value) {
    const ir::Value& source = unshaped(value);
    if (is_given(*source)) return source;
    ir::Value& leaf = leaves_[source.get()];
    return leaf ? leaf : leaf = assembly_->new_leaf("value", source->type);
  }

  /// Records that a loop has left this result in its storage.
  void settle(const ir::Value& result) {
    filled_.insert(result.get());
    known_[result.get()] = storage(result);
  }
  /// Records that this expression gives the result.
  void settle(const ir::Value& result, ir::Value expression) { known_[result.get()] = std::move(expression); }

  /// The part that must run before a loop. It puts the `whole` values into their storage, and stores the tensors behind
  /// the `viewed` values.
  Cutting before_loop(std::span<const ir::Value> whole, std::span<const ir::Value> viewed) {
    std::vector<ir::Value> roots(viewed.begin(), viewed.end());
    roots.insert(roots.end(), whole.begin(), whole.end());
    const std::vector<ir::Value> part = still_unknown(roots);
    NodeMap<ir::Value> images = images_of(part);

    Cutting cutting;
    const auto store = [&](const ir::Value& value) {
      if (is_given(*value) || !filled_.insert(value.get()).second) return;
      cutting.graph.outputs.push_back(image(value, images));
      cutting.destinations.push_back(assembly_->allocate(*storage(value)));
      if (!value->operands.empty()) known_[value.get()] = storage(value);
    };
    for (const ir::Value& value : whole) store(unshaped(value));
    NodeSet outliving;  // views that a later part will apply again
    const auto reads_later = [&](const ir::Node* user) { return !images.contains(user) || outliving.contains(user); };
    for (const ir::Value& value : std::views::reverse(part)) {
      if (value->operands.empty() || known_.contains(value.get())) continue;
      if (std::ranges::none_of(demand_->users(*value), reads_later)) continue;
      is_view(*value) ? void(outliving.insert(value.get())) : store(value);
    }
    return cutting;
  }

  /// The `values` in terms of what is in memory.
  [[nodiscard]] std::vector<ir::Value> cut(std::vector<ir::Value> values) const {
    const NodeMap<ir::Value> images = images_of(still_unknown(values));
    for (ir::Value& value : values) value = image(value, images);
    return values;
  }

  /// The part that remains after the last loop.
  [[nodiscard]] ir::Graph rest(ir::Graph graph) const {
    std::vector<ir::Value*> places;
    places.reserve(graph.outputs.size() + graph.kept.size() + graph.updates.size());
    for (ir::Value& output : graph.outputs) places.push_back(&output);
    for (ir::Value& check : graph.kept) places.push_back(&check);
    for (ir::Update& update : graph.updates) places.push_back(&update.next);
    std::vector<ir::Value> roots(places.size());
    std::ranges::transform(places, roots.begin(), [](const ir::Value* place) { return *place; });
    roots = cut(std::move(roots));
    for (std::size_t i = 0; i < places.size(); ++i) *places[i] = roots[i];
    return graph;
  }

 private:
  static const ir::Value& unshaped(const ir::Value& value) {
    return value->is<ir::op::Reshape>() ? unshaped(value->operands[0]) : value;
  }

  /// The nodes between the roots and what is known, each after its operands.
  [[nodiscard]] std::vector<ir::Value> still_unknown(std::vector<ir::Value> pending) const {
    std::map<std::size_t, ir::Value> found;
    while (!pending.empty()) {
      const ir::Value value = std::move(pending.back());
      pending.pop_back();
      if (known_.contains(value.get()) || !found.emplace(positions_.at(value.get()), value).second) continue;
      pending.insert(pending.end(), value->operands.begin(), value->operands.end());
    }
    const auto values = std::views::values(found);
    return {values.begin(), values.end()};
  }

  [[nodiscard]] NodeMap<ir::Value> images_of(std::span<const ir::Value> part) const {
    NodeMap<ir::Value> images;
    for (const ir::Value& value : part) {
      std::vector<ir::Value> operands = value->operands;
      for (ir::Value& operand : operands) operand = image(operand, images);
      images[value.get()] = with_operands(value, std::move(operands));
    }
    return images;
  }

  [[nodiscard]] ir::Value image(const ir::Value& value, const NodeMap<ir::Value>& images) const {
    return (images.contains(value.get()) ? images : known_).at(value.get());
  }

  const Demand* demand_;
  Assembly* assembly_;
  NodeMap<std::size_t> positions_;
  NodeMap<ir::Value> leaves_;
  NodeMap<ir::Value> known_;  // what replaces each node in later parts
  NodeSet filled_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
