// What can be read off a tree: the functions that it calls, the local memory that it needs, and whether it is new.
#pragma once

#include <fusegrad/kernel/stmt.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

/// Visits each statement before those inside it.
inline void for_each_stmt(const Stmt& statement, const std::function<void(const Stmt&)>& visit) {
  const auto enter = [&](const Body& body) {
    for (const Stmt& inner : body) for_each_stmt(inner, visit);
  };
  visit(statement);
  if (const auto* block = statement.as<Block>()) enter(block->body);
  if (const auto* loop = statement.as<For>()) enter(loop->body);
  if (const auto* branch = statement.as<If>()) {
    enter(branch->body);
    enter(branch->otherwise);
  }
}

inline void for_each_stmt(const Body& body, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& statement : body) for_each_stmt(statement, visit);
}

inline void for_each_node(const Expr& root, const std::function<void(const Expr&)>& visit) {
  visit(root);
  for (const Expr& operand : root->operands) for_each_node(operand, visit);
}

/// Visits the nodes that the statement itself evaluates, and not those of the statements inside it.
inline void for_each_node(const Stmt& statement, const std::function<void(const Expr&)>& visit) {
  if (const auto* declare = statement.as<Declare>()) {
    for (const Expr& value : declare->initial) for_each_node(value, visit);
  } else if (const auto* assign = statement.as<Assign>()) {
    for (const Expr* part : {&assign->target, &assign->value}) for_each_node(*part, visit);
  } else if (const auto* loop = statement.as<For>()) {
    for (const Expr* part : {&loop->begin, &loop->condition, &loop->step}) for_each_node(*part, visit);
  } else if (const auto* effect = statement.as<Evaluate>()) {
    for_each_node(effect->call, visit);
  } else if (const auto* branch = statement.as<If>()) {
    for_each_node(branch->condition, visit);
  }
}

inline void for_each_node(const Body& body, const std::function<void(const Expr&)>& visit) {
  for_each_stmt(body, [&](const Stmt& statement) { for_each_node(statement, visit); });
}

inline std::set<std::string> callees(const Module& module) {
  std::set<std::string> names;
  const auto note = [&](const Expr& x) {
    if (x->op == Op::call || x->op == Op::symbol) names.insert(x->text);
  };
  for (const Function& function : module.functions) {
    std::ranges::for_each(function.attributes, note);
    for_each_node(function.body, note);
  }
  return names;
}

inline std::int64_t local_bytes(const Body& body) {
  std::int64_t end = 0;
  for_each_stmt(body, [&](const Stmt& statement) {
    if (const auto* array = statement.as<LocalArray>()) end = std::max(end, array->offset + array->bytes);
  });
  return end;
}

inline bool has_barrier(const Body& body) {
  bool found = false;
  for_each_stmt(body, [&](const Stmt& statement) { found = found || statement.as<Barrier>() != nullptr; });
  return found;
}

/// Whether they differ only in comments, and in the names of themselves and their parameters.
inline bool are_equivalent(const Function& a, const Function& b) {
  return a.group_size == b.group_size && a.local_alignment == b.local_alignment && a.parameters == b.parameters &&
         a.body == b.body;
}

/// Equal for equivalent functions.
inline std::size_t hash_of(const Function& function) {
  constexpr std::size_t prime = 1'000'003;
  std::size_t hash = function.parameters.size();
  for_each_node(function.body, [&](const Expr& x) {
    hash = (hash * prime) + static_cast<std::size_t>(x->value) + static_cast<std::size_t>(x->op);
  });
  return hash;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
