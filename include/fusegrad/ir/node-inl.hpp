#pragma once

#include <algorithm>
#include <fusegrad/ir/node.hpp>
#include <iterator>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

FUSEGRAD_FUNC Node::Node(Operation what, std::vector<Value> from, TensorType result)
    : operation(std::move(what)), operands(std::move(from)), type(std::move(result)) {}

FUSEGRAD_FUNC Node::~Node() {
  std::vector<Value> pending = std::move(operands);
  while (!pending.empty()) {
    const Value last = std::move(pending.back());
    pending.pop_back();
    if (last.node_.use_count() == 1) std::ranges::move(last->operands, std::back_inserter(pending));
  }
}

FUSEGRAD_FUNC Value make(Operation operation, std::vector<Value> operands, TensorType type) {
  return Value(std::make_shared<const Node>(std::move(operation), std::move(operands), std::move(type)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
