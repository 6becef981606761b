#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/summary.hpp>
#include <fusegrad/runtime/detail/footprint.hpp>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// "1,234,567", whatever the locale.
inline std::string in_thousands(std::int64_t count) {
  return count < 1000 ? std::to_string(count) : fmt::format("{},{:03}", in_thousands(count / 1000), count % 1000);
}

FUSEGRAD_FUNC std::string summarize(const std::vector<Member>& members) {
  std::size_t names = 0;
  std::size_t types = 0;
  for (const Member& member : members) {
    names = std::max(names, member.path.size());
    types = std::max(types, to_string(member.variable.node->type).size());
  }
  std::string text;
  std::int64_t parameters = 0;
  std::int64_t frozen = 0;
  std::int64_t bytes = 0;
  for (const Member& member : members) {
    if (member.generator) continue;
    const TensorType& type = member.variable.node->type;
    const std::int64_t count = element_count(type.shape).factor();
    const bool is_frozen = member.trained && member.variable.settings->frozen;
    text += fmt::format("{:{}}  {:{}}  {:>11}{}\n", member.path, names, to_string(type), types, in_thousands(count),
                        is_frozen        ? "  frozen"
                        : member.trained ? ""
                                         : "  not trained");
    parameters += member.trained ? count : 0;
    frozen += is_frozen ? count : 0;
    bytes += byte_count(type).factor();
  }
  return text + fmt::format("{} parameters{}, {} in all\n", in_thousands(parameters),
                            frozen > 0 ? fmt::format(" ({} frozen)", in_thousands(frozen)) : "",
                            in_binary_units(static_cast<double>(bytes)));
}

FUSEGRAD_FUNC std::string summarize(const Executable& step, std::int64_t batch) {
  step.prepare(batch);
  std::string text;
  for (const plan::Port& port : step.inputs()) text += fmt::format("input   {}: {}\n", port.name, to_string(port.type));
  for (const plan::Port& port : step.outputs()) text += fmt::format("output  {}\n", to_string(port.type));
  for (const plan::Stage& stage : step.plan().stages) {
    const auto& launch = std::get<plan::Launch>(stage);
    text += fmt::format("kernel  {}{}\n", launch.kernel, launch.in_prologue ? " (prologue)" : "");
  }
  return text + fmt::format("{} kernel{}, and {} on the device for a batch of {}\n", step.launches(),
                            step.launches() == 1 ? "" : "s", in_binary_units(Footprint(step.plan(), batch).bytes()),
                            batch);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
