// Questions about generated kernels, asked of their IR.
#pragma once

#include <fusegrad/kernel/passes.hpp>
#include <fusegrad/program/generate.hpp>

namespace support {

namespace kir = fusegrad::kir;

/// Whether any kernel calls a function whose name starts so.
inline bool calls(const kir::Module& module, std::string_view prefix) {
  return std::ranges::any_of(callees(module), [&](const std::string& name) { return name.starts_with(prefix); });
}

template <class Kind>
std::vector<Kind> statements(const kir::Module& module) {
  std::vector<Kind> found;
  for (const kir::Function& function : module.functions) {
    for_each_stmt(function.body, [&](const kir::Stmt& statement) {
      if (const Kind* own = statement.as<Kind>()) found.push_back(*own);
    });
  }
  return found;
}

/// The first values of all variables of this name.
inline std::vector<kir::Expr> values_of(const kir::Module& module, std::string_view name) {
  std::vector<kir::Expr> values;
  for (const kir::Declare& declare : statements<kir::Declare>(module)) {
    if (declare.variable->text == name) values.push_back(declare.initial.empty() ? kir::Expr() : declare.initial[0]);
  }
  return values;
}

}  // namespace support
