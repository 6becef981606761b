#pragma once

#include <fusegrad/dsl/models/stack.hpp>
#include <fusegrad/ir/build.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC VariableMap stacking(const std::vector<std::vector<Member>>& models) {
  std::unordered_map<const ir::Node*, Variable> stand_ins;
  for (const std::vector<Member>& model : models) require_same_members("Stack", models.front(), model);
  for (std::size_t i = 0; const Member& member : models.front()) {
    const auto& [node, settings] = member.variable;
    if (settings->is_stack) throw Error(ErrorCode::unsupported, "Stack: its models cannot hold a Stack");
    Fill values{.kind = Fill::Kind::bytes};
    for (const std::vector<Member>& model : models)
      std::ranges::copy(read(cell_of(model[i].variable.node)), std::back_inserter(values.bytes));
    ++i;
    if (member.generator) continue;
    TensorType type = node->type;
    type.shape.insert(type.shape.begin(), std::ssize(models));
    const auto whole = std::make_shared<Variable>(make_variable(std::move(type), std::move(values)));
    *whole->settings = *settings;
    whole->settings->initial = for_each_slice(settings->initial);
    whole->settings->is_stack = true;
    Variable stand_in{ir::input("a model of a Stack, which only fg::vmap can call", node->type),
                      std::make_shared<Variable::Settings>(*settings)};
    stand_in.settings->stack = whole;
    stand_ins.emplace(node.get(), std::move(stand_in));
  }
  return [stand_ins = std::move(stand_ins)](const Variable& variable) {
    return stand_ins.contains(variable.node.get()) ? stand_ins.at(variable.node.get()) : duplicate(variable);
  };
}

FUSEGRAD_FUNC Variable unstacked(const Variable& variable, std::int64_t index) {
  if (!variable.settings->stack) return duplicate(variable);
  const std::vector<std::byte> all = read(cell_of(variable.settings->stack->node));
  const std::int64_t bytes = byte_count(variable.node->type).number();
  const auto first = all.begin() + (index * bytes);
  Variable own = make_variable(variable.node->type, Fill{.kind = Fill::Kind::bytes, .bytes = {first, first + bytes}});
  *own.settings = *variable.settings;
  own.settings->stack = nullptr;
  return own;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
