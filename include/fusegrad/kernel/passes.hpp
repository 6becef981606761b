// Passes over the kernel IR.
#pragma once

#include <fusegrad/kernel/analysis.hpp>
#include <map>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

/// The array in which all of a kernel's `LocalArray`s lie.
inline Expr local_memory() { return variable(u32.x(4).pointer(Space::local), "local_memory"); }

/// Declares `local_memory` at the head of a kernel, if it needs any `bytes`.
inline void allocate_local_memory(Function& kernel, std::int64_t bytes) {
  if (bytes == 0) return;
  kernel.body.insert(kernel.body.begin(),
                     {Declare{local_memory(), {}, {(bytes + 15) / 16}, true, kernel.local_alignment}});
}

/// The variable into which an address, or the target of an assignment, points.
inline const Expr& base_of(const Expr& x) { return x->operands.empty() ? x : base_of(x->operands[0]); }

/// Puts a barrier before each statement that touches local memory which another has touched since the last barrier,
/// unless both only read. It looks at the accesses that name one of the `arrays`.
inline Body place_barriers(Body statements, std::span<const LocalArray> arrays) {
  using Accesses = std::map<const LocalArray*, bool>;  // whether each is written
  std::map<std::string_view, const LocalArray*> named;
  for (const LocalArray& array : arrays) named[array.variable->text] = &array;
  const auto conflict = [](const Accesses::value_type& a, const Accesses::value_type& b) {
    return (a.second || b.second) && a.first->offset < b.first->offset + b.first->bytes &&
           b.first->offset < a.first->offset + a.first->bytes;
  };

  Body result;
  Accesses pending;
  for (Stmt& statement : statements) {
    Accesses own;
    const auto note = [&](const Expr& x, bool writes) {
      if (const auto array = named.find(x->text); x->op == Op::variable && array != named.end())
        own[array->second] |= writes;
    };
    for_each_stmt(statement, [&](const Stmt& inner) {
      for_each_node(inner, [&](const Expr& x) { note(x, false); });
      if (const auto* assign = inner.as<Assign>()) note(base_of(assign->target), true);
    });
    bool must_wait = false;
    for (const auto& access : own) {
      for (const auto& earlier : pending) must_wait = must_wait || conflict(access, earlier);
    }
    if (must_wait) {
      result.push_back({Barrier{}});
      pending.clear();
    }
    for (const auto& [array, writes] : own) pending[array] |= writes;
    result.push_back(std::move(statement));
  }
  return result;
}

/// Lets `edit` change a body, and then each body inside it.
inline void for_each_body(Body& body, const std::function<void(Body&)>& edit) {
  edit(body);
  for (Stmt& statement : body) {
    if (auto* block = std::get_if<Block>(&statement.kind)) for_each_body(block->body, edit);
    if (auto* loop = std::get_if<For>(&statement.kind)) for_each_body(loop->body, edit);
    if (auto* branch = std::get_if<If>(&statement.kind)) {
      for_each_body(branch->body, edit);
      for_each_body(branch->otherwise, edit);
    }
  }
}

/// Removes the statements that only call this function.
inline void drop_calls(Body& body, std::string_view function) {
  const auto is_call = [&](const Stmt& x) {
    return x.as<Evaluate>() != nullptr && x.as<Evaluate>()->call->text == function;
  };
  for_each_body(body, [&](Body& own) { std::erase_if(own, is_call); });
}

inline void drop_barriers(Body& body) {
  for_each_body(body, [](Body& own) { std::erase_if(own, [](const Stmt& x) { return x.as<Barrier>() != nullptr; }); });
}

/// Gives the module the definitions that its functions need, directly or through other definitions.
inline void link(Module& module, const Library& library) {
  std::set<std::string> seen;
  for (const Function& own : module.functions) seen.insert(own.name);  // which may look like one of the library's
  module.definitions.clear();
  const std::function<void(const std::string&)> define = [&](const std::string& name) {
    std::optional<Definition> definition = seen.insert(name).second ? library(name) : std::nullopt;
    if (!definition) return;
    for (const std::string& used : definition->uses) define(used);
    module.definitions.push_back(std::move(*definition));
  };
  for (const std::string& name : callees(module)) define(name);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
