#pragma once

#include <algorithm>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/optim/training_step.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<ir::Value> parameter_gradients(const ir::Value& loss,
                                                         const std::vector<NamedValue>& weights) {
  std::vector<ir::Value> variables;
  for (const auto& [name, value] : weights) {
    if (value->element() != loss->element()) {
      throw Error(ErrorCode::type_mismatch, fmt::format("minimize: {} is {} and the loss is {}", name,
                                                        name_of(value->element()), name_of(loss->element())));
    }
    variables.push_back(value);
  }
  std::vector<ir::Value> gradients = autodiff::gradients(loss, variables, autodiff::Twins::merged);
  if (std::ranges::all_of(gradients, [](const ir::Value& gradient) { return !gradient; })) {
    throw Error(ErrorCode::not_differentiable,
                fmt::format("minimize: the loss depends on none of the model's {} parameters", weights.size()));
  }
  return gradients;
}

FUSEGRAD_FUNC ir::Value zeroed_state(std::string name, TensorType type) {
  ir::Value state = make_variable(std::move(type), init::constant(0)).node;
  cell_of(state).name = std::move(name);
  return state;
}

FUSEGRAD_FUNC double checked_option(std::string_view name, double value, double limit) {
  if (value >= 0 && value < limit) return value;
  throw Error(ErrorCode::invalid_option,
              fmt::format("optimizer: {} is {}, which is outside [0, {})", name, value, limit));
}

FUSEGRAD_FUNC double positive_option(std::string_view name, double value) {
  if (value > 0) return value;
  throw Error(ErrorCode::invalid_option, fmt::format("optimizer: {} is {}, and must be above 0", name, value));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
