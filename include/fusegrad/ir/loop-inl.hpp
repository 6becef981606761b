#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/ir/loop.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::ir {
namespace rules {

/// `visible` are the arguments that the body may read beside its own.
template <class Op>
Value make_loop(Op how, const Value& first, const LoopParts& parts, std::span<const Value> visible) {
  Body body{.results = parts.results(), .states = parts.states.size(), .sequences = parts.sequences.size()};
  std::vector<Value> operands{first};
  for (const std::vector<Passed>* kind : {&parts.states, &parts.sequences, &parts.invariants}) {
    for (const auto& [outside, argument] : *kind) {
      operands.push_back(outside);
      body.arguments.push_back(argument);
    }
  }
  for (std::size_t i = 0; i < body.states; ++i) {
    const TensorType& type = body.arguments[i]->type;
    if (body.results.at(i)->type == type) continue;
    throw Error(body.results[i]->shape() == type.shape ? ErrorCode::type_mismatch : ErrorCode::shape_mismatch,
                fmt::format("scan: state {} starts as {}, and the body makes {} of it", i, to_string(type),
                            to_string(body.results[i]->type)));
  }
  for (const Value& value : topological_order(body.results)) {
    if (!value->is<op::Input, op::State>()) continue;
    if (std::ranges::count(body.arguments, value) + std::ranges::count(visible, value) > 0) continue;
    throw Error(ErrorCode::not_differentiable,
                fmt::format("scan: a derivative rule in the body reads {}, which is not among its operands",
                            to_string(value->operation)));
  }
  how.body = std::make_shared<const Body>(std::move(body));
  return make(std::move(how), std::move(operands), {});
}

class Capture {
 public:
  explicit Capture(LoopParts parts) : parts_(std::move(parts)) {
    for (const std::vector<Passed>* kind : {&parts_.states, &parts_.sequences}) {
      for (const Passed& passed : *kind) varying_[passed.argument.get()] = passed.argument;
    }
  }

  LoopParts close() && {
    bool has_batch = false;
    for (const Value& value : topological_order(parts_.results())) {
      if (std::ranges::none_of(value->operands, [&](const Value& x) { return varying_.contains(x.get()); })) continue;
      if (value->is<op::Track>()) {
        throw Error(ErrorCode::unsupported,
                    "scan: the body cannot keep running statistics, as batch norm does in training");
      }
      has_batch = has_batch || value->count().has_batch();
      varying_[value.get()] = rebuilt(value);
    }
    for (Value& next : parts_.nexts) next = inside(next);
    for (Value& output : parts_.outputs) output = inside(output);
    if (has_batch) inside(size_of(Size::batch(), ElementType::int64));  // for those who do not look into bodies
    return std::move(parts_);
  }

 private:
  Value rebuilt(const Value& old) {
    std::vector<Value> operands = old->operands;
    for (Value& operand : operands) operand = inside(operand);
    const OriginScope origin(old->origin);
    return make(old->operation, std::move(operands), old->type);
  }

  Value inside(const Value& value) {
    if (const auto known = varying_.find(value.get()); known != varying_.end()) return known->second;
    if (const auto known = captured_.find(value.get()); known != captured_.end()) return known->second;
    // A loop is no tensor and cannot be passed, so one that is reversed in the body runs there too.
    const Value stand_in = value->is<op::Loop>() ? rebuilt(value) : argument(value->type);
    if (!value->is<op::Loop>()) parts_.invariants.push_back({value, stand_in});
    return captured_[value.get()] = stand_in;
  }

  LoopParts parts_;
  std::unordered_map<const Node*, Value> varying_;
  std::unordered_map<const Node*, Value> captured_;
};

}  // namespace rules

FUSEGRAD_FUNC Value argument(TensorType type) { return input("an argument of a scan's body", std::move(type)); }

FUSEGRAD_FUNC Passed step_through(const Value& sequence) {
  return {sequence, argument({{sequence->shape().begin() + 1, sequence->shape().end()}, sequence->element()})};
}

FUSEGRAD_FUNC LoopParts capture(LoopParts parts) {
  const std::vector<Value> traced = parts.results();  // keeps the keys of the maps alive
  return rules::Capture(std::move(parts)).close();
}

FUSEGRAD_FUNC Value loop(op::Loop how, const Value& count, const LoopParts& parts) {
  return rules::make_loop(std::move(how), count, parts, {});
}

FUSEGRAD_FUNC Value reverse_loop(op::ReverseLoop how, const Value& loop, const LoopParts& parts) {
  return rules::make_loop(std::move(how), loop, parts, loop->body()->arguments);
}

FUSEGRAD_FUNC Value result(const Value& loop, std::size_t index) {
  if (const auto* kernel = loop->as<op::Kernel>())
    return make(op::Result{index}, {loop}, kernel->definition->results.at(index));
  TensorType type = loop->body()->results.at(index)->type;
  if (index >= loop->body()->states) type.shape.insert(type.shape.begin(), forward_of(*loop).as<op::Loop>()->length);
  return make(op::Result{index}, {loop}, std::move(type));
}

FUSEGRAD_FUNC std::vector<Value> all_results(const Value& loop) {
  std::vector<Value> results(result_count(*loop));
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = result(loop, i);
  return results;
}

FUSEGRAD_FUNC LoopParts parts_of(const Node& loop) {
  const Body& body = *loop.body();
  LoopParts parts;
  for (std::size_t i = 0; i < body.arguments.size(); ++i) {
    (i < body.states                    ? parts.states
     : i < body.states + body.sequences ? parts.sequences
                                        : parts.invariants)
        .push_back({loop.operands[i + 1], body.arguments[i]});
  }
  for (std::size_t i = 0; i < body.results.size(); ++i) {
    (i < body.states ? parts.nexts : parts.outputs).push_back(body.results[i]);
  }
  return parts;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
