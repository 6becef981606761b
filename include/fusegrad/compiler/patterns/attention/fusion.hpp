// What can share a task with attention.
#pragma once

#include <fusegrad/compiler/tile/translate.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline bool is_attention(const Domain& domain) { return domain.schedule == Schedule::attention; }

/// Whether the node is a reduction or a matmul over attention scores.
inline bool sums_scores(const ir::Node& node, const NodeSet& scores) {
  return is_sum(node) && scores.contains(node.operands[0].get());
}

/// A reduction of scores has one column. If it shares a task with their matmul, it takes the domain of that.
inline bool widens_attention(const Domain& producer, const Domain& consumer) {
  return is_attention(producer) && is_attention(consumer) && consumer.n == 1;
}

/// Whether `source` has one element for each row, as a softmax's maximum does, and `root` needs it only after the
/// matmuls that make the scores.
inline bool is_row_statistic(const ir::Node& source, const ir::Node& root, const Domain& domain, const NodeSet& roots) {
  Translator translator(roots, domain);
  translator.define(root);
  const Task& task = translator.task();
  std::vector<ValueId> queries;
  for (const Instruction& value : task.values) {
    if (value.is<tile::Scores>()) queries.push_back(value.operands[0]);
  }
  const auto loads_source = [&](ValueId id) { return task.values[id].tensor() == &source; };
  return source.count() == domain.batch * domain.m &&
         std::ranges::none_of(task.needs(queries, [](ValueId) { return false; }), loads_source);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
