#pragma once

#include <fusegrad/core/pinned.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/ir/loop.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::detail {
namespace untyped {

/// Makes a loop's step known for as long as its body is being called.
class OpenStep : Pinned {
 public:
  explicit OpenStep(const Value& step) { all().push_back(step); }
  ~OpenStep() { all().pop_back(); }

  static Values& all() {
    thread_local Values steps;
    return steps;
  }
};

/// The most steps that a loop over these can take.
inline Size shared_length(const Values& sequences) {
  if (sequences.empty()) return std::numeric_limits<std::int32_t>::max();
  for (const Value& sequence : sequences) {
    require_layout(sequence->rank() > 0, "scan", sequence, "[steps, ...]");
    if (sequence->shape()[0] == sequences[0]->shape()[0]) continue;
    throw Error(ErrorCode::shape_mismatch, fmt::format("scan: the inputs differ in their first axis: {} and {}",
                                                       to_string(sequences[0]->shape()), to_string(sequence->shape())));
  }
  return sequences[0]->shape()[0];
}

inline Value checked_count(const Value& count, Size length) {
  constexpr ElementType counter = ElementType::int32;
  const std::string what = "scan: the count";
  if (!count) return ir::size_of(length, counter);
  const auto* constant = count->as<ir::op::Constant>();
  if (constant == nullptr || !length.is_fixed()) return at_most(count, length, what);
  const auto number = std::get<std::int64_t>(constant->value);
  if (number >= 0 && number <= length.factor()) return scalar(number, counter);
  throw Error(ErrorCode::out_of_range, fmt::format("{} must be from 0 to {}, not {}", what, length.factor(), number));
}

}  // namespace untyped

FUSEGRAD_FUNC ir::Value at_most(const ir::Value& x, Size most, const std::string& what) {
  if (most.is_fixed()) return ir::cast(ir::check(x, most.factor() + 1, what), ElementType::int32);
  // One more than a multiple of the batch is no size.
  const ir::Value wide = ir::cast(x, ElementType::int64);
  const ir::Value is_most = ir::equal(wide, ir::size_of(most, ElementType::int64));
  const ir::Value below = ir::check(untyped::where(is_most, 0, wide), most, what);
  return ir::cast(ir::select(is_most, wide, below), ElementType::int32);
}

FUSEGRAD_FUNC std::span<const ir::Value> open_steps() { return untyped::OpenStep::all(); }

FUSEGRAD_FUNC Scanned scan(const Values& states, const Values& sequences, const ir::Value& count,
                           const std::function<Scanned(const Values&, const Values&)>& body,
                           const ScanOptions& options) {
  const Size length = untyped::shared_length(sequences);
  const ir::Value steps = untyped::checked_count(count, length);
  ir::LoopParts parts;
  Values now;
  Values slices;
  for (const ir::Value& first : states) parts.states.push_back({first, now.emplace_back(ir::argument(first->type))});
  for (const ir::Value& sequence : sequences) {
    slices.push_back(parts.sequences.emplace_back(ir::step_through(sequence)).argument);
  }

  // Random tensors read the number of the step. It is one more state, which costs nothing unless they do.
  const ir::Value step = ir::argument({{}, ElementType::uint32});
  const untyped::OpenStep open(step);
  Scanned after = body(now, slices);
  parts.nexts = std::move(after.states);
  parts.outputs = std::move(after.outputs);
  parts.states.push_back({ir::constant_like(step, 0), step});
  parts.nexts.push_back(step + ir::constant_like(step, 1));

  const ir::Value loop = ir::loop({.length = length, .checkpoint = options.checkpoint, .budget = options.budget_bytes},
                                  steps, ir::capture(parts));
  Scanned last;
  for (std::size_t i = 0; i < states.size(); ++i) last.states.push_back(ir::result(loop, i));
  for (std::size_t i = 0; i < parts.outputs.size(); ++i)
    last.outputs.push_back(ir::result(loop, parts.states.size() + i));
  return last;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
