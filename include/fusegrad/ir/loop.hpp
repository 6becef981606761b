// Makes loops. A loop is a node that holds a graph, its body, and that has no value of its own: Result nodes do.
#pragma once

#include <fusegrad/ir/user_kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// A value from outside a loop, and the argument that stands for it in the body.
struct Passed {
  Value outside;
  Value argument;
};

/// A loop taken apart, or one that is yet to be made.
struct LoopParts {
  std::vector<Passed> states{};
  std::vector<Passed> sequences{};
  std::vector<Passed> invariants{};
  std::vector<Value> nexts{};  ///< One for each state.
  std::vector<Value> outputs{};

  [[nodiscard]] std::vector<Value> results() const {
    std::vector<Value> all = nexts;
    all.insert(all.end(), outputs.begin(), outputs.end());
    return all;
  }
};

/// A new leaf for a body.
FUSEGRAD_FUNC Value argument(TensorType type);
/// One for the slices of a sequence.
FUSEGRAD_FUNC Passed step_through(const Value& sequence);

/// Turns all that the body needs, and that does not depend on its arguments, into invariants. So it is computed once,
/// and derivatives can be taken in any part of it.
FUSEGRAD_FUNC LoopParts capture(LoopParts parts);

/// `count` is an int32 scalar. `how` gets its body from the `parts`.
FUSEGRAD_FUNC Value loop(op::Loop how, const Value& count, const LoopParts& parts);
FUSEGRAD_FUNC Value reverse_loop(op::ReverseLoop how, const Value& loop, const LoopParts& parts);
/// These two serve a user's kernel too.
FUSEGRAD_FUNC Value result(const Value& loop, std::size_t index);
FUSEGRAD_FUNC std::vector<Value> all_results(const Value& loop);

FUSEGRAD_FUNC LoopParts parts_of(const Node& loop);

/// The Loop that a ReverseLoop goes back through, or the Loop itself.
inline const Node& forward_of(const Node& loop) { return loop.is<op::ReverseLoop>() ? *loop.operands[0] : loop; }

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/ir/loop-inl.hpp>
#endif
