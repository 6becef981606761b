// The kernel that draws batches from a data set. The order is a keyed permutation of the row numbers, computed where
// it is needed, so shuffling takes no memory, no sort and no transfer.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/plan.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// How one column is copied.
struct GatherColumn {
  TensorType from;
  ElementType to;
  std::int64_t row;     ///< Elements in a row.
  std::int64_t stride;  ///< Elements from the start of one staged batch to that of the next.
};

struct GatherShape {
  std::int64_t rows;     ///< In the data set.
  std::int64_t batch;    ///< Rows in a batch.
  std::int64_t batches;  ///< In one launch.
};

inline std::string gather_source(const GatherShape& shape, std::span<const GatherColumn> columns) {
  const auto spell = [](ElementType element) {
    constexpr std::array names{"uchar", "uchar", "int", "uint", "long", "float", "double", "ushort", "ushort"};
    return names.at(static_cast<std::size_t>(element));
  };
  std::string parameters;
  std::string copies;
  for (std::size_t i = 0; const GatherColumn& column : columns) {
    parameters += fmt::format(",\n    __global const {1}* restrict column{0}, __global {2}* restrict staged{0}", i,
                              spell(column.from.element), spell(column.to));
    copies += fmt::format(
        "    for (long i = get_local_id(0); i < {1}; i += get_local_size(0))\n"
        "      staged{0}[at * {1} + at / {3} * {2} + i] = column{0}[row * {1} + i];\n",
        i++, column.row, column.stride - (shape.batch * column.row), shape.batch);
  }
  // Halves of fewer than four bits would make some orders of a tiny data set much likelier than others.
  const int half = std::max(4, (static_cast<int>(std::bit_width(static_cast<std::uint64_t>(shape.rows - 1))) + 1) / 2);
  return fmt::format(
      R"(// A Feistel network permutes the numbers of {bits} bits. Applied until it lands on a row, it permutes the rows.
ulong permute(ulong row, ulong key) {{
  do {{
    ulong left = row >> {half}, right = row & {mask};
    for (ulong round = 1; round <= 6; ++round) {{
      ulong bits = (key + round * 0x9E3779B97F4A7C15ul) ^ right;
      bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ul;
      bits = (bits ^ bits >> 27) * 0x94D049BB133111EBul;
      const ulong mixed = left ^ bits >> (64 - {half});
      left = right;
      right = mixed;
    }}
    row = left << {half} | right;
  }} while (row >= {rows});
  return row;
}}

// window: the first place in the order, whether to shuffle, and the key.
__kernel void gather_batches(__global const long* window{parameters}) {{
  const long count = min({staged}l, {rows}l - window[0]);
  for (long at = get_group_id(0); at < count; at += get_num_groups(0)) {{
    const long row = window[1] ? permute(window[0] + at, window[2]) : window[0] + at;
{copies}  }}
}}
)",
      fmt::arg("bits", 2 * half), fmt::arg("half", half), fmt::arg("mask", (std::uint64_t{1} << half) - 1),
      fmt::arg("rows", shape.rows), fmt::arg("staged", shape.batches * shape.batch), fmt::arg("parameters", parameters),
      fmt::arg("copies", copies));
}

/// Its inputs are "window" and the columns "0", "1"...; its outputs are the staged batches of each column.
inline plan::Plan gather_plan(const Target& target, const GatherShape& shape, std::span<const GatherColumn> columns) {
  using Role = plan::Argument::Role;
  const bool cpu = target.kind == TargetKind::cpu;
  plan::Launch launch{.kernel = "gather_batches",
                      .arguments = {{Role::input, 0}},
                      .grids = {{{shape.batches * shape.batch}}},
                      .group_size = cpu ? 1 : std::min<std::int64_t>(64, target.max_group_size),
                      .loops_over_tiles = cpu};
  plan::Plan plan;
  plan.target = target;
  plan.inputs.push_back({"window", {{3}, ElementType::int64}});
  for (std::size_t i = 0; i < columns.size(); ++i) {
    plan.inputs.push_back({std::to_string(i), columns[i].from});
    plan.outputs.push_back({std::to_string(i), {{shape.batches * columns[i].stride}, columns[i].to}});
    plan.needs_double = plan.needs_double || columns[i].to == ElementType::float64;
    launch.arguments.insert(launch.arguments.end(), {{Role::input, i + 1}, {Role::output, i}});
  }
  plan.source =
      (plan.needs_double ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "") + gather_source(shape, columns);
  plan.stages.emplace_back(std::move(launch));
  return plan;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
