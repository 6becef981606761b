// The kernel that draws batches from a data set. Its source depends on neither the number of rows nor the batch size,
// so a driver's cache builds it once for training, validation and test data.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/plan.hpp>
#include <fusegrad/train/detail/shuffle.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

constexpr std::int64_t pieces_of(std::int64_t whole, std::int64_t piece) { return (whole + piece - 1) / piece; }

/// How one column is copied.
struct GatherColumn {
  TensorType from;
  ElementType to;
  std::int64_t row;      ///< Elements in a row.
  std::int64_t aligned;  ///< Each staged batch starts at a multiple of so many elements.
  bool streamed;         ///< Whether `from` holds just the window's rows, already in their order.

  [[nodiscard]] std::int64_t stride(std::int64_t batch) const { return pieces_of(batch * row, aligned) * aligned; }
};

/// The rows that one launch stages: `count` places of an order, from `first` on. Of each `whole` batch it takes `batch`
/// rows, which are `apart`.
struct Window {
  std::int64_t first;
  std::int64_t count;
  Shuffle order;
  std::int64_t batch;
  std::int64_t whole;
  std::int64_t apart;

  [[nodiscard]] std::int64_t row(std::int64_t at) const {
    return order(first + (at / batch * whole) + (at % batch * apart));
  }

  /// As the kernel reads it.
  using Words = std::array<std::int64_t, 8>;
  [[nodiscard]] Words words() const {
    const auto word = [](std::uint64_t bits) { return static_cast<std::int64_t>(bits); };
    return {first, count, batch, word(order.rows), word(order.key), word(order.half), whole, apart};
  }
};

inline std::string gather_source(std::span<const GatherColumn> columns) {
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
        "    const long to{0} = slot * ((batch * {1} + {2} - 1) / {2} * {2}) + (at - slot * batch) * {1};\n"
        "    for (long i = get_local_id(0); i < {1}; i += get_local_size(0))\n"
        "      staged{0}[to{0} + i] = column{0}[{3} * {1} + i];\n",
        i++, column.row, column.aligned, column.streamed ? "at" : "row");
  }
  return fmt::format(R"({}
__kernel void gather_batches(__global const long* window{}) {{
  const long first = window[0], count = window[1], batch = window[2];
  for (long at = get_group_id(0); at < count; at += get_num_groups(0)) {{
    const long slot = at / batch, place = first + slot * window[6] + (at - slot * batch) * window[7];
    const long row = shuffled(place, window[3], window[4], window[5]);
{}  }}
}}
)",
                     Shuffle::opencl, parameters, copies);
}

/// Its inputs are "window" and the columns "0", "1"...; its outputs are the staged batches of each column.
inline plan::Plan gather_plan(const Target& target, std::span<const GatherColumn> columns, std::int64_t batch,
                              std::int64_t batches) {
  using Role = plan::Argument::Role;
  const bool cpu = target.kind == TargetKind::cpu;
  plan::Launch launch{.kernel = "gather_batches",
                      .arguments = {{Role::input, 0}},
                      .grids = {{{batches * batch}}},
                      .group_size = cpu ? 1 : std::min<std::int64_t>(64, target.max_group_size),
                      .loops_over_tiles = cpu};
  plan::Plan plan;
  plan.target = target;
  plan.inputs.push_back({"window", {{std::ssize(Window::Words())}, ElementType::int64}});
  for (std::size_t i = 0; i < columns.size(); ++i) {
    plan.inputs.push_back({std::to_string(i), columns[i].from});
    plan.outputs.push_back({std::to_string(i), {{batches * columns[i].stride(batch)}, columns[i].to}});
    plan.needs_double = plan.needs_double || columns[i].to == ElementType::float64;
    launch.arguments.insert(launch.arguments.end(), {{Role::input, i + 1}, {Role::output, i}});
  }
  plan.source = (plan.needs_double ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "") + gather_source(columns);
  plan.stages.emplace_back(std::move(launch));
  return plan;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
