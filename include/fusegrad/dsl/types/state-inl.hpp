#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <fusegrad/ir/build.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline ir::Value new_state(TensorType type, Fill value) {
  auto cell = std::make_shared<Cell>(Cell{.name = std::string(unnamed), .type = std::move(type)});
  write(*cell, std::move(value));
  return ir::state(std::move(cell));
}

FUSEGRAD_FUNC Variable make_variable(TensorType type, Initializer initial) {
  if (!std::ranges::all_of(type.shape, &Size::is_fixed)) {
    throw Error(ErrorCode::shape_mismatch, "state outlives a batch, so it cannot be " + to_string(type));
  }
  Fill first = initial.fill(type);
  return {new_state(std::move(type), std::move(first)),
          std::make_shared<Variable::Settings>(Variable::Settings{std::move(initial)})};
}

FUSEGRAD_FUNC Variable duplicate(const Variable& variable) {
  if (const std::shared_ptr<const Variable> stack = variable.settings->stack) {
    Variable copy{ir::make(variable.node->operation, {}, variable.node->type),
                  std::make_shared<Variable::Settings>(*variable.settings)};
    copy.settings->stack = std::make_shared<const Variable>(duplicate(*stack));
    return copy;
  }
  const Cell& cell = cell_of(variable.node);
  Fill value = cell.storage ? Fill{.kind = Fill::Kind::bytes, .bytes = read(cell)} : cell.fill;
  return {new_state(cell.type, std::move(value)), std::make_shared<Variable::Settings>(*variable.settings)};
}

FUSEGRAD_FUNC Cell& cell_of(const ir::Value& state) {
  const auto* leaf = state->as<ir::op::State>();
  if (leaf == nullptr) throw Error(ErrorCode::invalid_option, "a " + ir::name_of(state->operation) + " is not state");
  return *leaf->cell;
}

FUSEGRAD_FUNC void give_label(const Variable& variable, std::string_view label) {
  if (!variable.settings->label.empty()) return;
  variable.settings->label = label;
  if (Cell& cell = cell_of(variable.node); cell.name == unnamed) cell.name = label;
}

FUSEGRAD_FUNC ir::Value make_constant(TensorType type, const HostData& values) {
  if (byte_count(type) != std::ssize(values.bytes)) {
    throw Error(ErrorCode::shape_mismatch,
                "constant: " + std::to_string(std::ssize(values.bytes) / bytes_of(type.element)) +
                    " elements do not make a " + to_string(type));
  }
  return ir::state(std::make_shared<Cell>(
      Cell{.name = "constant", .type = std::move(type), .fill = exactly(values), .role = Cell::Role::constant}));
}

FUSEGRAD_FUNC Fill exactly(const HostData& values) {
  return {.kind = Fill::Kind::bytes, .bytes = {values.bytes.begin(), values.bytes.end()}};
}

FUSEGRAD_FUNC Initializer default_weights(const Dims& shape) {
  return init::fan_in(shape.empty() ? 1 : element_count(std::span(shape).subspan(1)).factor());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
