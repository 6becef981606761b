// Calls a user's body on stand-ins, and makes a loop of it. Only -inl.hpp files include this.
#pragma once

#include <fusegrad/core/pinned.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/ir/loop.hpp>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// The length of a loop that has no sequences.
inline constexpr std::int64_t unbounded = std::numeric_limits<std::int32_t>::max();

/// Makes a loop's step, or a lane of `vmap`, known for as long as the body is being called.
class OpenStep : Pinned {
 public:
  explicit OpenStep(const Value& step) { all().push_back(step); }
  ~OpenStep() { all().pop_back(); }

  static Values& all() {
    thread_local Values steps;
    return steps;
  }
};

/// `what` opens the message. No value stands for the `length`.
inline Value checked_count(const std::string& what, const Value& count, Size length) {
  constexpr ElementType counter = ElementType::int32;
  if (!count) return ir::size_of(length, counter);
  const auto* constant = count->as<ir::op::Constant>();
  if (constant == nullptr || !length.is_fixed()) return at_most(count, length, what);
  const auto number = std::get<std::int64_t>(constant->value);
  if (number >= 0 && number <= length.number()) return scalar(number, counter);
  throw Error(ErrorCode::out_of_range, fmt::format("{} must be from 0 to {}, not {}", what, length.number(), number));
}

inline Scanned make_loop(const ir::op::Loop& how, const Value& count, const Values& states, const Values& sequences,
                         const std::function<Scanned(const Values&, const Values&)>& body) {
  ir::LoopParts parts;
  Values now;
  Values slices;
  for (const Value& first : states) parts.states.push_back({first, now.emplace_back(ir::argument(first->type))});
  for (const Value& sequence : sequences)
    slices.push_back(parts.sequences.emplace_back(ir::step_through(sequence)).argument);

  // Random tensors read the number of the step. It is one more state, which costs nothing unless they do.
  const Value step = ir::argument({{}, ElementType::uint32});
  const OpenStep open(step);
  Scanned after = body(now, slices);
  parts.nexts = std::move(after.states);
  parts.outputs = std::move(after.outputs);
  parts.states.push_back({ir::constant_like(step, 0), step});
  parts.nexts.push_back(step + 1);

  const Values results = ir::all_results(ir::loop(how, count, ir::capture(parts)));
  return {{results.begin(), results.begin() + std::ssize(states)},
          {results.begin() + std::ssize(parts.states), results.end()}};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
