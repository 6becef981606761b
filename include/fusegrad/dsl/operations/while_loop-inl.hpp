#pragma once

#include <fusegrad/dsl/operations/open_loop.hpp>
#include <fusegrad/dsl/operations/while_loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {
namespace untyped {

/// `x`, such that any step that needs it or one of its derivatives has the `check`.
inline Value after_check(const Value& x, const Value& check) {
  const auto reverse = [](const ir::Chain& chain) {
    return std::vector{after_check(chain.seed, chain.operands[1]), Value()};
  };
  const auto forward = [](const Value& /*result*/, std::span<const Value> operands, std::span<const Value> tangents) {
    return after_check(tangents[0], operands[1]);
  };
  return ir::custom({"while_loop", reverse, forward}, x, {x, check});
}

}  // namespace untyped

FUSEGRAD_FUNC Values while_loop(const Values& states, const ir::Value& max_count,
                                const std::function<ir::Value(const Values&)>& condition,
                                const std::function<Values(const Values&)>& body, const WhileOptions& options) {
  const ir::op::Loop how{.length = untyped::unbounded, .checkpoint = options.checkpoint, .condition = states.size()};
  const ir::Value most = untyped::checked_count("while_loop: max_count", max_count, how.length);
  Values first = states;
  first.push_back(condition(states));
  const auto step = [&](const Values& now, const Values& /*slices*/) {
    Values next = body({now.begin(), now.end() - 1});
    next.push_back(condition(next));
    return Scanned{std::move(next), {}};
  };
  Values last = untyped::make_loop(how, untyped::where(first.back(), most, 0), first, {}, step).states;
  const ir::Value check = ir::check(last.back(), 1, "while_loop: the condition still holds after max_count steps");
  last.pop_back();
  for (ir::Value& state : last) {
    if (options.at_limit == AtLimit::fail) state = untyped::after_check(state, check);
  }
  return last;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
