// One graph for many values of some of its nodes. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/autodiff/loops.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/autodiff/uneven_lanes.hpp>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// For each of `count` lanes, a tensor like `x` whose rows of `count` elements are that lane's unit vector.
inline Value unit_vectors(const Value& x, Size rows, Size count) {
  const Value position = ir::iota(count, ElementType::int32);
  const Value identity = ir::cast(ir::equal(ir::reshape(position, {count, 1, 1}), position), x->element());
  Dims shape = x->shape();
  shape.insert(shape.begin(), count);
  return ir::reshape(ir::broadcast(identity, {count, rows, count}), std::move(shape));
}

/// What becomes of running statistics of values that have lanes.
enum class Statistics : std::uint8_t { dropped, per_lane };

/// Gives a new leading axis, the lanes, to every node that depends on a replaced one. The others are shared by all
/// lanes, so the graph grows by nothing however many there are.
class Vectorizer {
 public:
  explicit Vectorizer(Size lanes, Statistics statistics = Statistics::dropped)
      : lanes_(lanes), statistics_(statistics) {}

  /// `stack` has a value of `node` for each lane.
  void replace(const Value& node, const Value& stack) { stacks_[node.get()] = {node, stack}; }

  /// The value of `root` in each lane.
  Value operator()(const Value& root) {
    for (const Value& value : ir::topological_order(std::span(&root, 1))) {
      const auto* track = value->as<op::Track>();
      const bool varies = std::ranges::any_of(value->operands, [&](const Value& x) { return is_stacked(x); }) ||
                          (track != nullptr && is_stacked(track->state));
      if (!varies || is_stacked(value)) continue;
      if (value->has_results()) {
        loops_[value.get()] = value->is<op::Kernel>() ? lift_kernel(*value)
                              : value->is<op::Loop>() ? lift_results(*value)
                                                      : lift_reverse(*value);
        replace(value, value);
      } else {
        replace(value, lift(value));
      }
    }
    return stack_of(root);
  }

 private:
  struct Stack {
    Value node;  // keeps the key alive
    Value lanes;
  };

  [[nodiscard]] bool is_stacked(const Value& x) const { return stacks_.contains(x.get()); }
  [[nodiscard]] Dims with_lanes(Dims shape) const {
    shape.insert(shape.begin(), lanes_);
    return shape;
  }
  [[nodiscard]] Value stack_of(const Value& x) const {
    return is_stacked(x) ? stacks_.at(x.get()).lanes : ir::broadcast(x, with_lanes(x->shape()));
  }

  /// A gate takes its flag as a scalar, which holds if that of any lane does.
  [[nodiscard]] Value shared_flag(const Value& live) const {
    if (!live || !is_stacked(live)) return live;
    const Value count = ir::reduce(ir::Reduction::sum, ir::cast(stack_of(live), ElementType::int32), {0});
    return ir::cast(ir::reshape(count, {}), ElementType::boolean);
  }

  [[nodiscard]] Value lift(const Value& x) const {
    if (const Gated gated(x); gated.live) {
      return is_stacked(gated.live) ? gate(stack_of(x->operands[0]), shared_flag(gated.live), Dead::zero)
                                    : gate(stack_of(gated.term), gated.live, gated.dead);
    }
    std::vector<Value> operands = x->operands;
    if (const auto* result = x->as<op::Result>()) return loops_.at(operands[0].get())[result->index];
    if (x->is<op::Track>()) return lift_track(*x);
    if (x->is<op::Gather>() && !is_stacked(operands[0])) return gather_from_shared(*x);
    // A right operand that the lanes share stays one matrix, so that all lanes make one tall matmul.
    if (x->is<op::Matmul>() && !is_stacked(operands[1])) return ir::matmul(stack_of(operands[0]), operands[1]);
    for (Value& operand : operands) operand = stack_of(operand);
    const ir::OriginScope origin(x->origin);
    return ir::make(lift(x->operation), std::move(operands), {with_lanes(x->shape()), x->element()});
  }

  [[nodiscard]] Value lift_track(const ir::Node& node) const {
    if (statistics_ == Statistics::dropped) return stack_of(node.operands[0]);
    op::Track track = *node.as<op::Track>();
    if (!is_stacked(track.state)) {
      throw Error(ErrorCode::unsupported,
                  "vmap: all lanes would update the same running statistics, as those of a batch norm in training: use "
                  "fg::evaluating, or a Stack of models");
    }
    track.state = stack_of(track.state);
    const auto source = stacks_.find(track.source);
    if (source != stacks_.end()) track.source = source->second.lanes.get();
    track.fold = [fold = track.fold, lanes = lanes_](const Value& old, const Value& seen) {
      Vectorizer vectorize(lanes);
      return vectorize(fold(vectorize.stand_in(old), vectorize.stand_in(seen)));
    };
    return ir::track(std::move(track), stack_of(node.operands[0]), stack_of(node.operands[1]));
  }

  /// The indices of all lanes make one list, so that the table has one gradient and not one for each lane.
  [[nodiscard]] Value gather_from_shared(const ir::Node& node) const {
    const auto [axis, grain] = *node.as<op::Gather>();
    std::vector<std::size_t> there(node.rank() + 1);
    std::iota(there.begin(), there.end(), std::size_t{0});
    std::vector<std::size_t> back = there;
    std::rotate(there.data(), there.data() + 1, there.data() + axis + 1);
    std::rotate(back.data(), back.data() + axis, back.data() + axis + 1);
    const Value indices = ir::transpose(stack_of(node.operands[1]), std::move(there));
    const Value gathered = ir::gather(node.operands[0], ir::merge_axes(indices, axis), axis, grain);
    return ir::transpose(ir::reshape(gathered, indices->shape()), std::move(back));
  }

  /// A user's kernel runs for one lane after the other.
  [[nodiscard]] Bundle lift_kernel(const ir::Node& kernel) const {
    ir::LoopParts parts;
    std::vector<Value> operands = kernel.operands;
    for (Value& operand : operands) {
      operand =
          is_stacked(operand) ? parts.sequences.emplace_back(ir::step_through(stack_of(operand))).argument : operand;
    }
    parts.outputs = ir::all_results(ir::make(kernel.operation, std::move(operands), kernel.type));
    return ir::all_results(
        ir::loop({.length = lanes_}, ir::size_of(lanes_, ElementType::int32), ir::capture(std::move(parts))));
  }

  /// In a sequence, the steps stay in front of the lanes.
  static Value swap_leading(const Value& x) {
    std::vector<std::size_t> order(x->rank());
    std::iota(order.begin(), order.end(), std::size_t{0});
    std::swap(order[0], order[1]);
    return ir::transpose(x, std::move(order));
  }

  /// One loop for all lanes. The `forced` arguments have them, and so do all states but the booleans that need none.
  [[nodiscard]] Value lift_loop(const ir::Node& loop, std::vector<bool> forced) const {
    const op::Loop& how = *loop.as<op::Loop>();
    std::optional<UnevenLanes> uneven;
    if (is_stacked(loop.operands[0]) || how.condition) uneven.emplace(stack_of(loop.operands[0]));
    ir::LoopParts parts = ir::parts_of(loop);
    Vectorizer inside(lanes_);
    std::size_t position = 0;
    for (std::vector<ir::Passed>* kind : {&parts.states, &parts.sequences, &parts.invariants}) {
      for (auto& [outside, argument] : *kind) {
        const bool needs_lanes = kind == &parts.states && (uneven || argument->element() != ElementType::boolean);
        if (!forced[position++] && !needs_lanes && !is_stacked(outside)) continue;
        outside = kind == &parts.sequences ? swap_leading(stack_of(outside)) : stack_of(outside);
        const Value lanes = ir::argument({with_lanes(argument->shape()), argument->element()});
        inside.replace(std::exchange(argument, lanes), uneven ? uneven->borrowed(lanes) : lanes);
      }
    }
    if (const std::optional<std::size_t> state = inside.lift_body(parts, uneven)) {
      forced[*state] = true;
      return lift_loop(loop, std::move(forced));
    }
    return uneven ? uneven->loop(how, std::move(parts)) : ir::loop(how, loop.operands[0], parts);
  }

  /// Returns the first state that turns out to need lanes, if there is one.
  std::optional<std::size_t> lift_body(ir::LoopParts& parts, const std::optional<UnevenLanes>& uneven) {
    for (std::size_t i = 0; i < parts.nexts.size(); ++i) {
      const Value next = (*this)(parts.nexts[i]);
      const Value& now = parts.states[i].argument;
      if (now->type == next->type) {
        parts.nexts[i] = uneven ? uneven->masked(next, now) : next;
      } else if (is_stacked(parts.nexts[i])) {
        return i;
      }
    }
    for (Value& output : parts.outputs) {
      output = (*this)(output);
      if (uneven) output = uneven->masked(output, ir::constant_like(output, 0));
    }
    return std::nullopt;
  }

  /// Where a result or an argument of a loop is in the `lifted` one, which may have more states.
  static std::size_t place_in(const Value& lifted, const ir::Node& loop, std::size_t index) {
    return index < loop.body()->states ? index : index + lifted->body()->states - loop.body()->states;
  }

  [[nodiscard]] Bundle lift_results(const ir::Node& loop) const {
    const ir::Body& body = *loop.body();
    const Value lifted = lift_loop(loop, std::vector<bool>(body.arguments.size()));
    Bundle results(body.results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value result = ir::result(lifted, place_in(lifted, loop, i));
      results[i] = i < body.states ? ir::broadcast(result, with_lanes(body.results[i]->shape())) : swap_leading(result);
    }
    return results;
  }

  /// Each lane gets a copy of every operand that it has a gradient in.
  [[nodiscard]] Bundle lift_reverse(const ir::Node& node) const {
    const op::ReverseLoop& how = *node.as<op::ReverseLoop>();
    const ir::Node& loop = ir::forward_of(node);
    std::vector<bool> wanted(loop.body()->arguments.size());
    for (const std::size_t argument : how.gradients) wanted[argument] = true;
    const Value lifted = lift_loop(loop, wanted);
    wanted.assign(lifted->body()->arguments.size(), false);
    for (const std::size_t argument : how.gradients) wanted[place_in(lifted, loop, argument)] = true;
    Bundle seeds(lifted->body()->results.size());
    for (const auto& [result, seed] : seeds_of(node)) {
      const Value all = ir::reshape(stack_of(seed), with_lanes(seed->shape()));  // out of any gate
      seeds[place_in(lifted, loop, result)] =
          gate(result < loop.body()->states ? all : swap_leading(all), shared_flag(live_of(seed)), Dead::zero);
    }
    const Bundle gradients = reverse_loop(lifted, seeds, wanted);
    Bundle results;
    for (const std::size_t original : how.gradients) {
      const std::size_t argument = place_in(lifted, loop, original);
      const Value& gradient = gradients[argument];
      if (!is_real(how.body->results[results.size()]->element())) {
        results.push_back(ir::broadcast(flag_of(gradient), {lanes_}));
        continue;
      }
      const Value all = gradient ? gradient : ir::constant_like(lifted->operands[argument + 1], 0);
      results.push_back(results.size() < how.body->states ? all : swap_leading(all));
    }
    return results;
  }

  /// The same operation, one axis further in.
  [[nodiscard]] ir::Operation lift(ir::Operation operation) const {
    if (auto* custom = std::get_if<op::Custom>(&operation)) {
      custom->rule = lift(std::move(custom->rule));
      if (custom->forward) custom->forward = lift(std::move(custom->forward));
    }
    return ir::one_axis_in(std::move(operation));
  }

  /// A node without lanes that stands for `stack`, if that has a value.
  Value stand_in(const Value& stack) {
    if (!stack) return stack;
    const Value lane = ir::constant(0.0, {{stack->shape().begin() + 1, stack->shape().end()}, stack->element()});
    replace(lane, stack);
    return lane;
  }
  std::vector<Value> stand_ins(std::span<const Value> stacks) {
    std::vector<Value> lanes(stacks.size());
    std::ranges::transform(stacks, lanes.begin(), [&](const Value& stack) { return stand_in(stack); });
    return lanes;
  }

  // A custom rule is written for one lane, so it is run on stand-ins and what it builds is vectorized in turn.

  using Rule = decltype(op::Custom::rule);
  [[nodiscard]] Rule lift(Rule rule) const {
    return [rule = std::move(rule), lanes = lanes_](const ir::Chain& stacked) {
      Vectorizer vectorize(lanes);
      std::vector<Value> gradients = rule({vectorize.stand_in(stacked.seed), vectorize.stand_in(stacked.result),
                                           vectorize.stand_ins(stacked.operands)});
      for (Value& gradient : gradients) {
        if (gradient) gradient = vectorize(gradient);
      }
      return gradients;
    };
  }

  using Forward = decltype(op::Custom::forward);
  [[nodiscard]] Forward lift(Forward rule) const {
    using Values = std::span<const Value>;
    return [rule = std::move(rule), lanes = lanes_](const Value& result, Values operands, Values tangents) {
      Vectorizer vectorize(lanes);
      const Value tangent =
          rule(vectorize.stand_in(result), vectorize.stand_ins(operands), vectorize.stand_ins(tangents));
      return tangent ? vectorize(tangent) : tangent;
    };
  }

  Size lanes_;
  Statistics statistics_;
  std::unordered_map<const ir::Node*, Stack> stacks_;
  std::unordered_map<const ir::Node*, Bundle> loops_;  // the lanes of their results
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
