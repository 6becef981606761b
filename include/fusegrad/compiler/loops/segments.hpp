// Cuts a long loop into an outer loop over segments and an inner one over their steps. The outer loop keeps
// checkpoints. Its reverse runs a segment forward again and then back, and one segment is short enough to keep its
// activations.
#pragma once

#include <cmath>
#include <fusegrad/compiler/loops/bodies.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The divisor of the count that is nearest to its square root, if one is near enough and at most `longest`.
inline std::optional<std::int64_t> even_segment(std::int64_t count, std::int64_t longest) {
  const auto root = static_cast<std::int64_t>(std::sqrt(static_cast<double>(count)));
  for (std::int64_t low = root; low >= std::max<std::int64_t>(root / 8, 2); --low) {
    if (count % low == 0 && low <= longest) return count / low <= longest ? count / low : low;
  }
  return std::nullopt;
}

class SegmentedLoop {
 public:
  using Value = ir::Value;

  /// If the loop has sequences, it takes all their steps, and `length` divides those.
  SegmentedLoop(const ir::Node& loop, std::int64_t length) : length_(length) {
    ir::op::Loop inner = *loop.as<ir::op::Loop>();
    ir::op::Loop outer{.length = inner.length, .checkpoint = inner.checkpoint, .steps_each = length};
    inner.length = length;
    ir::LoopParts parts;
    std::vector<Value> operands = pass(loop, parts);

    const auto number = [](std::int64_t value) { return ir::constant(value, {{}, ElementType::int32}); };
    const std::optional<Size> steps = known_count(*loop.operands[0]);
    const bool is_even = steps && steps->is_fixed() && steps->divisible_by(length);
    const Value& count = loop.operands[0];
    const Value remaining = ir::argument(count->type);
    operands[0] = is_even ? number(length) : ir::map(ir::Arithmetic::minimum, {remaining, number(length)});
    inner_ = ir::make(inner, std::move(operands), {});
    take(inner_, parts);
    parts.states.push_back({count, remaining});
    parts.nexts.push_back(remaining - number(length));

    if (is_even) outer.length = *steps / length;
    const Value segments =
        ir::select(ir::less(number(0), count), ((count - number(1)) / number(length)) + number(1), number(0));
    outer_ = ir::loop(outer, is_even ? ir::size_of(outer.length, ElementType::int32) : segments, parts);
  }

  /// The results of the Loop.
  [[nodiscard]] std::vector<Value> forward() const {
    std::vector<Value> results = joined(outer_);
    results.erase(results.begin() + static_cast<std::ptrdiff_t>(inner_->body()->states));
    return results;
  }

  /// Those of one of its ReverseLoops.
  [[nodiscard]] std::vector<Value> backward(const ir::Node& reverse) const {
    ir::LoopParts parts;
    std::vector<Value> operands = pass(reverse, parts);
    operands[0] = inner_;
    take(ir::make(reverse.operation, std::move(operands), {}), parts);
    return joined(ir::reverse_loop({}, outer_, parts));
  }

 private:
  /// Gives the outer loop the node's operands, and returns those of the inner one.
  [[nodiscard]] std::vector<Value> pass(const ir::Node& node, ir::LoopParts& outer) const {
    outer = ir::parts_of(node);
    for (ir::Passed& sequence : outer.sequences) {
      Dims shape = sequence.outside->shape();
      shape.insert(shape.begin() + 1, length_);
      shape[0] = shape[0] / length_;
      sequence = ir::step_through(ir::reshape(sequence.outside, std::move(shape)));
    }
    std::vector<Value> operands(1);
    for (std::vector<ir::Passed>* kind : {&outer.states, &outer.sequences, &outer.invariants}) {
      for (ir::Passed& passed : *kind) operands.push_back(passed.argument = ir::argument(passed.argument->type));
    }
    return operands;
  }

  static void take(const Value& inner, ir::LoopParts& outer) { take_results(outer, all_results(inner)); }

  static std::vector<Value> joined(const Value& outer) {
    std::vector<Value> results = all_results(outer);
    for (Value& output : std::span(results).subspan(outer->body()->states)) output = ir::merge_axes(output, 0);
    return results;
  }

  std::int64_t length_;
  Value inner_;
  Value outer_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
