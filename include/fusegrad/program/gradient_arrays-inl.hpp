#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/size_solver.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/program/gradient_arrays.hpp>
#include <fusegrad/program/recipe.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC AnyArray Arrays::fit(const ir::Value& variable, const AnyArray& gradient) {
  Dims shape = variable->shape();
  try {
    const GivenShape given{"", &variable->type, &gradient.shape(), gradient.size()};
    shape = shape_at(shape, SizeSolver().solve(std::span(&given, 1)));
  } catch (const Error& error) {
    // Sizes such as a sum of two cannot be told from one array.
    if (error.code() == ErrorCode::bad_binding && gradient.shape().size() == shape.size()) shape = gradient.shape();
  }
  const bool same_element = gradient.type().element == variable->element();
  if (same_element && gradient.shape() == shape) return gradient;
  if (same_element && gradient.shape() == Dims{element_count(shape)}) return gradient.reshape(shape);
  throw Error(
      same_element ? ErrorCode::shape_mismatch : ErrorCode::type_mismatch,
      fmt::format("an array of {} cannot be the gradient in {}", to_string(gradient.type()), describe(variable)));
}

FUSEGRAD_FUNC AnyArray Arrays::add(const AnyArray& a, const AnyArray& b) const {
  if (a.shape() != b.shape()) {
    throw Error(ErrorCode::sample_count_mismatch, fmt::format("add_gradient: {} and {} come from different batches",
                                                              to_string(a.shape()), to_string(b.shape())));
  }
  if (a.device() != b.device()) {
    throw Error(ErrorCode::bad_binding, fmt::format("add_gradient: the gradients live in two contexts, on {} and on {}",
                                                    a.device().name(), b.device().name()));
  }
  // With the elements as its batch, one kernel serves gradients of every size.
  const TensorType flat{{Size::batch()}, a.type().element};
  auto adder = std::ranges::find_if(*adders_, [&](const Executable& known) {
    return known.device() == a.device() && known.outputs().front().type == flat;
  });
  if (adder == adders_->end()) {
    const ir::Graph sum{{ir::input("total", flat) + ir::input("term", flat)}};
    adder =
        adders_->emplace(adder, a.device(), recipe_of(sum, {.batch = std::int64_t{1} << 16, .size_classes = false}));
  }
  const std::array terms{Binding("total", a.reshape({a.size()})), Binding("term", b.reshape({b.size()}))};
  return adder->run(terms).front().reshape(a.shape());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
