#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/state.hpp>
#include <fusegrad/ir/build.hpp>
#include <memory>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace init {

FUSEGRAD_FUNC Initializer constant(double value) { return {.kind = Initializer::Kind::constant, .first = value}; }

FUSEGRAD_FUNC Initializer uniform(double low, double high) {
  if (!std::isfinite(high - low) || low > high) {
    throw Error(ErrorCode::invalid_option, fmt::format("init::uniform: {} to {} is no finite range", low, high));
  }
  return {.kind = Initializer::Kind::uniform, .first = low, .second = high};
}

FUSEGRAD_FUNC Initializer normal(double mean, double deviation) {
  if (!std::isfinite(mean) || !std::isfinite(deviation) || deviation < 0) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("init::normal: no distribution has the mean {} and the deviation {}", mean, deviation));
  }
  return {.kind = Initializer::Kind::normal, .first = mean, .second = deviation};
}

FUSEGRAD_FUNC Initializer fan_in(std::int64_t inputs) {
  const double bound = inputs > 0 ? 1 / std::sqrt(static_cast<double>(inputs)) : 0;
  return uniform(-bound, bound);
}

}  // namespace init

namespace detail {

inline ir::Value new_state(TensorType type, Initializer value) {
  auto cell = std::make_shared<Cell>(Cell{.name = std::string(unnamed), .type = std::move(type)});
  write(*cell, std::move(value));
  return ir::state(std::move(cell));
}

FUSEGRAD_FUNC Variable make_variable(TensorType type, Initializer initial) {
  if (!std::ranges::all_of(type.shape, &Size::is_fixed)) {
    throw Error(ErrorCode::shape_mismatch, "state outlives a batch, so it cannot be " + to_string(type));
  }
  static std::atomic<std::uint64_t> next_seed = 0;
  if (initial.kind == Fill::Kind::uniform || initial.kind == Fill::Kind::normal) initial.seed = next_seed++;
  return {new_state(std::move(type), initial), initial};
}

FUSEGRAD_FUNC Variable duplicate(const Variable& variable) {
  const Cell& cell = cell_of(variable.node);
  Fill value = cell.residence ? Fill{.kind = Fill::Kind::bytes, .bytes = read(cell)} : cell.fill;
  return {new_state(cell.type, std::move(value)), variable.initial};
}

FUSEGRAD_FUNC Cell& cell_of(const ir::Value& state) {
  const auto* leaf = state->as<ir::op::State>();
  if (leaf == nullptr) throw Error(ErrorCode::invalid_option, "a " + ir::name_of(state->operation) + " is not state");
  return *leaf->cell;
}

FUSEGRAD_FUNC Initializer exactly(const HostData& values) {
  return {.kind = Fill::Kind::bytes, .bytes = {values.bytes.begin(), values.bytes.end()}};
}

FUSEGRAD_FUNC Initializer default_weights(const Dims& shape) {
  return init::fan_in(shape.empty() ? 1 : element_count(std::span(shape).subspan(1)).factor());
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
