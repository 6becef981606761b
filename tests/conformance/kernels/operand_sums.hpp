// The gradients of a layer's weights and bias, as a case for the harness.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>

#include "harness.hpp"

namespace harness {

/// The seed is the left operand of the weights' gradient if they are `transposed`, and otherwise the right one.
inline void add_layer_gradients(Case& test, fg::Size inputs, fg::Size outputs, bool transposed,
                                ElementType stored = ElementType::float32) {
  const auto rows = [&](fg::Size width) { return ir::cast(test.input({batch, width}, stored), ElementType::float32); };
  const std::vector variables{transposed ? test.input({outputs, inputs}) : test.input({inputs, outputs}),
                              test.input({outputs})};
  const Value y = ir::matmul(rows(inputs), transposed ? ir::transpose(variables[0]) : variables[0]) + variables[1];
  const fg::autodiff::Seed seed{y, rows(outputs)};
  for (const Value& gradient : fg::autodiff::pull_back(std::span(&seed, 1), variables)) test.output(gradient);
}

}  // namespace harness
