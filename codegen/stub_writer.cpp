#include "stub_writer.hpp"

#include <algorithm>
#include <array>
#include <fusegrad/core/format.hpp>
#include <vector>

#include "spelling.hpp"

namespace fusegrad::codegen {
namespace {

using detail::Module;
using fmt::arg;

constexpr std::string_view header_form = R"(// Written by fusegrad_add_kernels(). Edit the model, not this file.
// NOLINTBEGIN
#pragma once

{includes}#include <fusegrad/runtime/stub.hpp>

static_assert(fusegrad::plan::format_version == {version}, "this stub is for another version of fusegrad: generate it again");

/// Its state:
{states}class {class} : public fusegrad::Stub {{
 public:
  explicit {class}(const fusegrad::Device& device, const fusegrad::StubOptions& options = {{}})
      : fusegrad::Stub(device, options, text_){initializers} {{}}
{entries}
 private:
  static constexpr std::string_view text_[] = {{
{text}  }};
{sources}}};
// NOLINTEND
)";

constexpr std::string_view entry_form = R"(
  struct {type} : fusegrad::Executable {{
    struct Inputs {{
{members}    }};
    /// Returns ({outputs}), for a batch of at most {max_batch}.
    std::tuple<{arrays}> operator()({parameter}) const {{
      return run_as<{elements}>(std::array<fusegrad::Binding, {count}>{{{bindings}}});
    }}
  }};
  {type} {name}{{entry_point({index})}};
)";

std::string_view cpp_type(ElementType element) {
  constexpr std::array names{"bool",  "std::uint8_t", "std::int32_t",      "std::uint32_t",     "std::int64_t",
                             "float", "double",       "fusegrad::Float16", "fusegrad::BFloat16"};
  return names.at(static_cast<std::size_t>(element));
}

std::string view_of(std::string_view text) { return fmt::format("{{{}, {}}}", literal(text), text.size()); }

/// A literal for each line, joined into pieces within MSVC's limit of 16380 bytes.
std::string embed(std::string_view text) {
  constexpr std::size_t piece_bytes = 16000;
  constexpr std::size_t line_bytes = 200;
  std::string pieces;
  while (!text.empty()) {
    std::size_t size = 0;
    pieces += "      {";
    while (!text.empty() && size + line_bytes <= piece_bytes) {
      const std::string_view head = text.substr(0, line_bytes);
      const std::string_view line = head.substr(0, std::min(head.find('\n'), line_bytes) + 1);
      pieces += (size == 0 ? "" : "\n       ") + literal(line);
      size += line.size();
      text.remove_prefix(line.size());
    }
    pieces += fmt::format(",\n       {}}},\n", size);
  }
  return pieces;
}

std::string entry_point(const Module::Entry& entry, std::size_t index, const StubNames::Entry& names) {
  const plan::Plan& plan = entry.variants.front().plan;
  const std::vector<plan::Port> inputs = inputs_in_order(plan);
  Scope scope;
  std::string members;
  std::vector<std::string> bindings;
  for (const auto& [name, type] : inputs) {
    const std::string member = scope.snake_case(name);
    members +=
        fmt::format("      fusegrad::Values<{}> {};  ///< {}\n", cpp_type(type.element), member, to_string(type.shape));
    bindings.push_back(fmt::format("inputs.{}.named({})", member, view_of(name)));
  }

  std::vector<std::string> outputs;
  std::vector<std::string_view> elements;
  std::vector<std::string> arrays;
  for (const plan::Port& output : entry.outputs()) {
    outputs.push_back(to_string(output.type));
    elements.push_back(cpp_type(output.type.element));
    arrays.push_back(fmt::format("fusegrad::Array<{}>", elements.back()));
  }

  const auto list = [](const auto& items) { return fmt::format("{}", fmt::join(items, ", ")); };
  return fmt::format(entry_form, arg("type", names.type), arg("name", names.member), arg("index", index),
                     arg("members", members), arg("count", inputs.size()),
                     arg("parameter", inputs.empty() ? "" : "const Inputs& inputs"), arg("bindings", list(bindings)),
                     arg("outputs", list(outputs)), arg("elements", list(elements)), arg("arrays", list(arrays)),
                     arg("max_batch", entry.max_batch()));
}

/// What the functions add to the class.
struct FunctionParts {
  std::string initializers;
  std::string members;
  std::string sources;
};

FunctionParts parts_for(std::span<const StubFunction> functions, const StubNames& names) {
  FunctionParts parts;
  for (std::size_t i = 0; i < functions.size(); ++i) {
    std::vector<std::string> cells;
    cells.reserve(functions[i].states.size());
    for (const std::string& state : functions[i].states)
      cells.push_back(fmt::format("\n            fusegrad::detail::cell_named(cells(), {})", view_of(state)));
    parts.initializers +=
        fmt::format(",\n        {}(device, source_{}_, {{{}}})", names.functions[i], i, fmt::join(cells, ","));
    parts.members += fmt::format("\n  fusegrad::Function {};\n", names.functions[i]);
    parts.sources +=
        fmt::format("  static constexpr std::string_view source_{}_[] = {{\n{}  }};\n", i, embed(functions[i].source));
  }
  return parts;
}

/// The batch is left out if the entry point has only one size class.
std::string label_of(const Module::Request& request, const Module::Entry& entry) {
  const Target& target = request.target;
  const bool cpu = target.kind == TargetKind::cpu;
  return fmt::format("{}_{}{}_local{}k_units{}{}", name_of(target.kind), cpu ? "width" : "group",
                     cpu ? target.vector_width : target.max_group_size, target.local_bytes / 1024, target.compute_units,
                     entry.size_classes.size() > 1 ? fmt::format("_batch{}", request.batch) : "");
}

}  // namespace

StubNames names_in_stub(const Module& module, std::string_view name, std::span<const StubFunction> functions) {
  StubNames names{.type = Scope().camel_case(name), .entries = {}};
  Scope members{names.type, "cells", "entry_point", "ordered_cells", "state", "states", "weights"};
  for (const Module::Entry& entry : module.entries) {
    names.entries.push_back({members.camel_case(entry.name + " step"), members.snake_case(entry.name)});
  }
  for (const StubFunction& function : functions) names.functions.push_back(members.snake_case(function.name));
  return names;
}

std::vector<plan::Port> inputs_in_order(const plan::Plan& plan) {
  std::vector<plan::Port> inputs = plan.inputs;
  std::ranges::sort(inputs, {}, &plan::Port::name);
  return inputs;
}

std::string state_comments(const Module& module, std::string_view slashes) {
  std::string lines;
  for (const Module::State& state : module.states) {
    lines += fmt::format("{}   {} {}\n", slashes, to_string(state.type), literal(state.name));
  }
  return lines;
}

std::string stub_header(const Module& module, std::string_view name, std::span<const StubFunction> functions) {
  const StubNames names = names_in_stub(module, name, functions);
  const FunctionParts parts = parts_for(functions, names);
  std::string entries;
  for (std::size_t i = 0; i < module.entries.size(); ++i)
    entries += entry_point(module.entries[i], i, names.entries[i]);
  return fmt::format(header_form, arg("version", plan::format_version), arg("class", names.type),
                     arg("states", state_comments(module, "///")), arg("entries", entries + parts.members),
                     arg("initializers", parts.initializers), arg("sources", parts.sources),
                     arg("includes", functions.empty() ? "" : "#include <fusegrad/runtime/function.hpp>\n"),
                     arg("text", embed(detail::Archive::write(module))));
}

std::map<std::string, std::string> kernel_files(const Module& module) {
  std::map<std::string, std::string> files;
  Scope entries;
  const auto add_files = [&](const Module::Entry& entry) {
    const std::string stem = entries.snake_case(entry.name);
    for (const auto& [requests, plan] : entry.variants) {
      std::string text =
          fmt::format("// The entry point {}, in {} launches, for\n", literal(entry.name), plan.stages.size());
      for (const Module::Request& request : requests) text += fmt::format("//   {}\n", label_of(request, entry));
      files[fmt::format("{}.{}.cl", stem, label_of(requests.front(), entry))] = text + "\n" + plan.source;
    }
  };
  for (const Module::Entry& entry : module.entries) {
    add_files(entry);
    std::ranges::for_each(entry.phases, add_files);
  }
  return files;
}

}  // namespace fusegrad::codegen
