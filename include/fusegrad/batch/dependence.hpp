// How each node of a graph depends on the rows of the batch. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/ir/loop.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::batch {

using ir::Value;
namespace op = ir::op;

/// The name of a Custom node whose operand is known to be a sum over independent rows, however it is computed.
inline constexpr std::string_view row_sum = "row_sum";

inline bool is_row_sum(const ir::Node& node) { return node.is<op::Custom>() && node.as<op::Custom>()->name == row_sum; }

inline std::optional<std::size_t> batch_axis(const ir::Node& node) {
  const auto axis = std::ranges::find_if(node.shape(), &Size::has_batch);
  return axis == node.shape().end() ? std::nullopt : std::optional<std::size_t>(axis - node.shape().begin());
}

/// Whether the size is the batch times sizes that do not depend on it.
inline bool is_by_rows(Size size) { return size.divisible_by(Size::batch()) && !(size / Size::batch()).has_batch(); }

inline bool has_rows(const Value& value) { return batch_axis(*value).has_value(); }

/// Those that its value needs. The others serve its derivative, or a running statistic.
inline std::span<const Value> value_operands(const ir::Node& node) {
  return std::span(node.operands).first(node.is<op::Custom, op::Track>() ? 1 : node.operands.size());
}

/// Whether the node counts through the elements of a tensor that has rows, as random numbers do.
inline bool counts_positions(const ir::Node& node) {
  return (node.is<op::Reshape>() ? node.operands[0]->is<op::Iota>() : node.is<op::Iota>()) && batch_axis(node);
}

/// Which batch norms count as work on each row alone, since their statistics are meant to be those of the rows at hand.
enum class LocalNorms : std::uint8_t { per_rank, all };

class Dependence {
 public:
  enum class Kind : std::uint8_t {
    plain,      ///< It has no rows and reads none, or it makes each row from the same row of its operands.
    reduction,  ///< It reduces the batch axis, so its values for parts of the batch combine into that for the whole.
    mixing,     ///< It needs other rows in any other way, as a sort or a product of all pairs does.
  };

  struct Facts {
    Kind kind = Kind::plain;
    /// How many neighbours along the batch axis belong to one row. It is 0 if all positions on that axis are equal.
    Size run = 0;
    // These hold for a node if they do for anything that it is computed from.
    bool varies = false;      ///< It depends on the batch.
    bool pooled = false;      ///< It depends on a reduction of the batch, or on its size.
    bool interacts = false;   ///< It depends on a row that depends on more than itself.
    bool mixed = false;       ///< It depends on a node that is `mixing`.
    bool positional = false;  ///< It depends on the places of rows in the batch, other than to draw random numbers.
    bool random = false;
  };

  /// `order` is topological.
  Dependence(std::span<const Value> order, LocalNorms local) {
    for (const Value& value : order) {
      const auto* track = value->as<op::Track>();
      if (track != nullptr && (track->per_rank || local == LocalNorms::all)) add_norm(*value, track->source);
    }
    for (const Value& value : order) visit(*value);
  }

  [[nodiscard]] const Facts& operator[](const Value& value) const { return facts_.at(value.get()); }
  /// Whether the node is part of such a batch norm.
  [[nodiscard]] bool is_local(const Value& value) const { return local_.contains(value.get()); }
  [[nodiscard]] bool has_local_norms() const { return !local_.empty(); }
  /// Whether the value is made of terms that each need one row alone, wherever that stands in whichever batch.
  [[nodiscard]] bool is_separable(const Value& value) const {
    return !(*this)[value].interacts && !(*this)[value].positional;
  }

 private:
  /// All that lies between the input of a batch norm and a statistic that it tracks.
  void add_norm(const ir::Node& track, const ir::Node* source) {
    for (std::vector pending{track.operands[1].get()}; !pending.empty();) {
      const ir::Node* node = pending.back();
      pending.pop_back();
      if (node == source || !local_.insert(node).second) continue;
      for (const Value& operand : node->operands) pending.push_back(operand.get());
    }
  }

  void visit(const ir::Node& node) {
    if (facts_.contains(&node)) return;
    Facts facts = inherited(node);
    const std::optional<Size> run = node.body() != nullptr ? visit_body(node) : run_of(node);
    const bool rows = batch_axis(node).has_value();
    const bool reads_rows =
        node.is<op::Result>() ? takes_rows(*node.operands[0]) : std::ranges::any_of(value_operands(node), has_rows);
    facts.run = run.value_or(0);
    if (!run || (reads_rows && !rows && node.body() == nullptr))
      facts.kind = run && reduces(node) ? Kind::reduction : Kind::mixing;
    if (is_row_sum(node)) facts = {.kind = Kind::reduction};

    const auto* size = node.as<op::SizeOf>();
    const auto* state = node.as<op::State>();
    const bool pools = facts.kind != Kind::plain || (size != nullptr && size->size.has_batch());
    facts.varies = facts.varies || rows || pools;
    facts.pooled = facts.pooled || (pools && !local_.contains(&node));
    facts.mixed = facts.mixed || facts.kind == Kind::mixing;
    facts.interacts = facts.interacts || facts.mixed || (rows && facts.pooled);
    facts.random = facts.random || (state != nullptr && state->cell->streams > 0);
    facts.positional = facts.positional || counts_positions(node);
    if (facts.positional && draws(node)) facts.positional = false;
    facts_[&node] = facts;
  }

  /// A loop whose body has rows gets the batch size as an operand, only to show that. Its results do not depend on it.
  static bool is_batch_marker(const ir::Node& node, std::size_t operand) {
    const ir::Body* body = node.body();
    if (body == nullptr || operand <= body->states + body->sequences) return false;
    const auto* size = node.operands[operand]->as<op::SizeOf>();
    return size != nullptr && size->size.has_batch() &&
           std::ranges::count(ir::topological_order(body->results), body->arguments[operand - 1]) == 0;
  }

  [[nodiscard]] Facts inherited(const ir::Node& node) const {
    Facts facts;
    for (std::size_t i = 0; i < value_operands(node).size(); ++i) {
      const Facts operand = is_batch_marker(node, i) ? Facts{.varies = true} : (*this)[node.operands[i]];
      for (bool Facts::* const flag :
           {&Facts::varies, &Facts::pooled, &Facts::interacts, &Facts::mixed, &Facts::positional, &Facts::random})
        facts.*flag = facts.*flag || operand.*flag;
    }
    return facts;
  }

  /// Whether positions meet a generator's key here. Both are integers.
  [[nodiscard]] bool draws(const ir::Node& node) const {
    return node.element() == ElementType::uint32 &&
           std::ranges::any_of(node.operands, [&](const Value& x) { return (*this)[x].random; });
  }

  static bool takes_rows(const ir::Node& loop) {
    return std::ranges::any_of(loop.operands, has_rows) || std::ranges::any_of(ir::forward_of(loop).operands, has_rows);
  }

  /// For a node that reads rows and has none.
  static bool reduces(const ir::Node& node) {
    if (const auto* reduce = node.as<op::Reduce>()) return reduce->kind != ir::Reduction::median;
    if (!node.is<op::Result>()) return node.is<op::Matmul, op::Scatter>();
    // A ReverseLoop is linear in its seeds. If only rows have any, its other results are sums over the rows.
    const ir::Node& loop = *node.operands[0];
    if (!loop.is<op::ReverseLoop>()) return false;
    const auto seeds = std::span(loop.operands).subspan(1, loop.body()->states + loop.body()->sequences);
    return std::ranges::all_of(seeds, [](const Value& seed) {
      const auto* constant = seed->as<op::Constant>();
      return has_rows(seed) || (constant != nullptr && constant->value == ir::Scalar(0.0));
    });
  }

  /// The run that all of the `values` that have rows agree on, if they do.
  [[nodiscard]] std::optional<Size> common_run(std::span<const Value> values) const {
    Size run = 0;
    for (const Value& value : values) {
      const Size own = has_rows(value) ? (*this)[value].run : 0;
      if (own != 0 && run != 0 && own != run) return std::nullopt;
      if (own != 0) run = own;
    }
    return run;
  }

  /// None if the node mixes rows.
  [[nodiscard]] std::optional<Size> run_of(const ir::Node& node) const {
    const std::optional<std::size_t> axis = batch_axis(node);
    if (axis && !is_by_rows(node.count())) return std::nullopt;
    const auto* kernel = node.as<op::Kernel>();
    if (kernel != nullptr && (std::ranges::any_of(ir::sizes_of(node), &Size::has_batch) ||
                              std::ranges::any_of(kernel->definition->sizes, &Size::has_batch)))
      return std::nullopt;
    if (!axis) return node.is<op::Result>() ? 0 : common_run(value_operands(node));
    if (node.is<op::Input>() || counts_positions(node)) return node.shape()[*axis] / Size::batch();
    if (node.is<op::Reshape>()) return reshaped_run(node, *axis);
    if (node.is<op::Result>() && node.operands[0]->is<op::Kernel>()) return std::nullopt;
    if (const auto* result = node.as<op::Result>())
      return (*this)[node.operands[0]->body()->results[result->index]].run;
    return moves_rows(node, *axis) ? std::nullopt : common_run(value_operands(node));
  }

  static bool moves_rows(const ir::Node& node, std::size_t axis) {
    if (const auto* slice = node.as<op::Slice>())
      return slice->start.has_batch() || node.operands[0]->shape()[slice->axis].has_batch() || slice->axis == axis;
    if (const auto* concat = node.as<op::Concat>()) return concat->axis == axis;
    if (const auto* window = node.as<op::Window>()) return node.operands[0]->shape()[window->axis].has_batch();
    if (const auto* flip = node.as<op::Flip>()) return flip->axis == axis;
    if (const auto* cumsum = node.as<op::Cumsum>()) return cumsum->axis == axis;
    if (node.is<op::RadixRank>()) return axis + 1 == node.rank();
    if (const auto* scatter = node.as<op::Scatter>()) return scatter->axis == axis;
    if (const auto* gather = node.as<op::Gather>()) return batch_axis(*node.operands[0]) == gather->axis;
    return node.is<op::Check>() && node.as<op::Check>()->limit.has_batch();
  }

  [[nodiscard]] std::optional<Size> reshaped_run(const ir::Node& node, std::size_t axis) const {
    const Value& x = node.operands[0];
    const std::optional<std::size_t> old_axis = batch_axis(*x);
    if (!old_axis || node.count() == 0) return 0;
    if (!is_by_rows(x->count())) return std::nullopt;
    const auto after = [](const ir::Node& tensor, std::size_t at) {
      return element_count(std::span(tensor.shape()).subspan(at + 1));
    };
    const Size old_length = x->shape()[*old_axis] / Size::batch();
    const Size length = node.shape()[axis] / Size::batch();
    const Size old_step = after(*x, *old_axis);
    const Size step = after(node, axis);
    const Size run = (*this)[x].run;
    if (run == 0 && step.divisible_by(old_step) && (old_length * old_step).divisible_by(length * step)) return 0;
    const Size elements = (run == 0 ? old_length : run) * old_step;  // that lie together in one row
    return elements.divisible_by(step) && length.divisible_by(elements / step) ? std::optional(elements / step)
                                                                               : std::nullopt;
  }

  /// None unless each row goes through the loop alone.
  std::optional<Size> visit_body(const ir::Node& loop) {
    const ir::Body& body = *loop.body();
    for (std::size_t i = 0; i < body.arguments.size(); ++i) {
      const Value& argument = body.arguments[i];
      const std::optional<std::size_t> axis = batch_axis(*argument);
      const Size run = (*this)[loop.operands[i + 1]].run;
      facts_[argument.get()] = {.run = axis && run == 0 && i < body.states ? argument->shape()[*axis] / Size::batch()
                                                                           : run};
    }
    bool is_apart = !ir::forward_of(loop).as<op::Loop>()->length.has_batch();
    for (const Value& value : ir::topological_order(body.results)) {
      visit(*value);
      const Facts& facts = (*this)[value];
      const bool counts = counts_positions(*value) || (value->is<op::SizeOf>() && facts.varies);
      is_apart = is_apart && !counts && !facts.mixed && (facts.kind == Kind::plain || loop.is<op::ReverseLoop>());
    }
    for (std::size_t i = 0; i < body.states; ++i)
      is_apart = is_apart && common_run(std::array{body.arguments[i], body.results[i]});
    return is_apart ? std::optional<Size>(0) : std::nullopt;
  }

  std::unordered_map<const ir::Node*, Facts> facts_;
  std::unordered_set<const ir::Node*> local_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::batch
