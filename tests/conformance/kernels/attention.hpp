// Attention and its gradients, as a case for the harness.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/nn/attention.hpp>

#include "harness.hpp"

namespace harness {

struct AttentionSizes {
  fg::Size slices = 1;
  fg::Size queries = 64;
  fg::Size keys = 64;
  fg::Size head = 32;
  fg::Size mixed = 32;
  ElementType element = ElementType::float32;
};

/// Adds the result and three gradients to the outputs.
inline void add_attention(Case& test, const AttentionSizes& sizes, const fg::AttentionOptions& options,
                          const fg::nn::Dropout* dropout = nullptr) {
  const auto input = [&](fg::Size rows, fg::Size columns) {
    return test.input({sizes.slices, rows, columns}, sizes.element) * ir::constant(0.5, {{}, sizes.element});
  };
  const std::vector inputs{input(sizes.queries, sizes.head), input(sizes.keys, sizes.head),
                           input(sizes.keys, sizes.mixed)};
  const Value result = fg::detail::untyped::attention({inputs[0], inputs[1], inputs[2]}, options, dropout);
  test.output(result);
  const Value loss = ir::reshape(sum(result * input(sizes.queries, sizes.mixed), {0, 1, 2}), {});
  for (const Value& gradient : fg::autodiff::gradients(loss, inputs)) test.output(gradient);
}

}  // namespace harness
