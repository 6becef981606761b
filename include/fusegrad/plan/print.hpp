// A plan as text.
#pragma once

#include <fusegrad/core/format.hpp>
#include <fusegrad/plan/plan.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

inline std::string to_string(const Launch& launch, const SizeValues& sizes) {
  constexpr std::array<std::string_view, 12> roles{"input", "output", "state", "scratch", "status", "stamp",
                                                   "size",  "offset", "count", "begin",   "end",    "stride"};
  std::string arguments;
  for (const auto [role, index] : launch.arguments) {
    arguments += arguments.empty() ? "" : ", ";
    arguments += role == Argument::Role::size ? fusegrad::to_string(sizes.entries().at(index).first)
                                              : std::string(roles.at(static_cast<std::size_t>(role)));
    if (role < Argument::Role::status) arguments += std::to_string(index);
  }
  if (launch.user)
    return fmt::format("user's kernel {}({}): {} work-items\n", launch.kernel, arguments,
                       fusegrad::to_string(launch.user->global));
  std::int64_t tiles = 0;
  for (const Grid& grid : launch.grids) tiles += tile_count(grid, sizes);
  return fmt::format("{} {}({}): {} tiles at {}\n", launch.in_prologue ? "prologue" : "launch", launch.kernel,
                     arguments, tiles, fusegrad::to_string(sizes));
}

inline std::string to_string(const Plan& plan, const SizeValues& sizes) {
  std::string text;
  for (const auto& [role, ports] :
       {std::pair("input", &plan.inputs), {"output", &plan.outputs}, {"state", &plan.states}}) {
    for (std::size_t i = 0; const Port& port : *ports)
      text += fmt::format("{}{} \"{}\": {}\n", role, i++, port.name, fusegrad::to_string(port.type));
  }
  for (std::size_t i = 0; i < plan.scratch.size(); ++i) {
    const Scratch& scratch = plan.scratch[i];
    if (scratch.tensor_bytes.empty()) continue;
    text += fmt::format("scratch{}: the most of {} bytes{}\n", i, fusegrad::to_string(scratch.tensor_bytes),
                        scratch.is_persistent ? ", persistent" : "");
  }
  for (const Stage& stage : plan.stages) text += to_string(std::get<Launch>(stage), sizes);
  for (const Loop& loop : plan.loops) {
    text += fmt::format("{} {} launches {} to {}\n", loop.reverses || loop.backwards ? "reverse scan" : "scan",
                        loop.pace && !loop.is_relayed ? "within" : "over", loop.first_stage, loop.end_stage - 1);
  }
  return text;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
