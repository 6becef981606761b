// Hand-written plans, so that the runtime is tested without the compiler.
#pragma once

#include <algorithm>
#include <fusegrad/runtime/executable.hpp>
#include <memory>
#include <string>
#include <vector>

namespace fg = fusegrad;

namespace plans {

using Role = fg::plan::Argument::Role;
using Bindings = std::vector<fg::Binding>;
using Floats = std::vector<float>;
using Cells = std::vector<std::shared_ptr<fg::detail::Cell>>;

inline const fg::Size batch = fg::Size::batch();

inline std::shared_ptr<fg::detail::Cell> scalar_cell(std::string name, double value) {
  return std::make_shared<fg::detail::Cell>(fg::detail::Cell{std::move(name), {}, {.first = value}});
}

/// sums[i] = the sum of (x[i] * scale), by way of scratch space; twice = 2 * scale.
inline fg::plan::Plan scaled_sums() {
  return {.target = {},
          .source = R"(
            __kernel void scale(__global const float* x, __global const float* scale, __global float* scaled, long batch) {
              for (long i = get_group_id(0); i < 2 * batch; i += get_num_groups(0)) scaled[i] = x[i] * *scale;
            }
            __kernel void add(__global const float* scaled, __global float* sums) {
              const size_t i = get_global_id(0);
              sums[i] = scaled[2 * i] + scaled[2 * i + 1];
            }
            __kernel void twice(__global const float* scale, __global float* twice) { *twice = 2 * *scale; })",
          .inputs = {{"x", {{batch, 2}}}, {"scale", {}}},
          .outputs = {{"sums", {{batch}}}, {"twice", {}}},
          .states = {},
          .scratch = {{{4 * batch, 8 * batch}}},
          .checks = {},
          .stages = {fg::plan::Launch{"scale",
                                      {{Role::input, 0}, {Role::input, 1}, {Role::scratch, 0}, {Role::size}},
                                      {{{2 * batch}}},
                                      1,
                                      true},
                     fg::plan::Launch{"add", {{Role::scratch, 0}, {Role::output, 0}}, {{{batch}}}},
                     fg::plan::Launch{"twice", {{Role::input, 1}, {Role::output, 1}}, {{}}}}};
}

/// One SGD step on (a * b - 1)^2 at a rate of 0.01. Returns the loss.
inline fg::plan::Plan descent() {
  return {.target = {},
          .source = R"(
            __kernel void descend(__global float* a, __global float* b, __global float* loss) {
              const float x = *a, y = *b, miss = x * y - 1;
              *loss = miss * miss;
              *a = x - 0.02f * miss * y;
              *b = y - 0.02f * miss * x;
            })",
          .inputs = {},
          .outputs = {{"loss", {}}},
          .states = {{"a", {}}, {"b", {}}},
          .scratch = {},
          .checks = {},
          .stages = {fg::plan::Launch{"descend", {{Role::state, 0}, {Role::state, 1}, {Role::output, 0}}, {{}}}}};
}

/// Adds the labels, which must lie in [0, 3), to `total`. Returns their sum and the total before.
inline fg::plan::Plan tally() {
  return {.target = {},
          .source = R"(
            __kernel void tally(__global const int* label, __global float* total, __global float* sum,
                                __global float* before, __global uint* status, long stamp, long batch) {
              *sum = 0;
              *before = *total;
              for (long i = 0; i < batch; ++i) {
                if (label[i] >= 0 && label[i] < 3) {
                  *sum += label[i];
                } else if (status[0] == 0) {
                  status[0] = stamp + 1;
                  status[2] = label[i];
                  status[3] = (long)label[i] >> 32;
                }
              }
              if (status[0] == 0) *total += *sum;
            })",
          .inputs = {{"label", {{batch}, fg::ElementType::int32}}},
          .outputs = {{"sum", {}}, {"before", {}}},
          .states = {{"total", {}}},
          .scratch = {},
          .checks = {{"tally: label", 3}},
          .stages = {fg::plan::Launch{"tally",
                                      {{Role::input, 0},
                                       {Role::state, 0},
                                       {Role::output, 0},
                                       {Role::output, 1},
                                       {Role::status},
                                       {Role::stamp},
                                       {Role::size}},
                                      {{}}}},
          .updated = {0}};
}

inline float value_of(const fg::detail::Cell& cell) {
  float value = 0;
  std::ranges::copy(fg::detail::read(cell), std::as_writable_bytes(std::span(&value, 1)).begin());
  return value;
}

}  // namespace plans
