#include "c_writer.hpp"

#include <algorithm>
#include <array>
#include <fusegrad/core/format.hpp>
#include <vector>

#include "spelling.hpp"
#include "stub_writer.hpp"

namespace fusegrad::codegen {
namespace {

using detail::Module;
using fmt::arg;

constexpr std::string_view c_header_form = R"(// Written by fusegrad_add_kernels(). Edit the model, not this file.
// NOLINTBEGIN
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef FUSEGRAD_C_API
#define FUSEGRAD_C_API
#endif

#ifdef __cplusplus
extern "C" {{
#endif

// One thread at a time may use a model. A function that returns an int gives 0, or -1 if it failed. Paths are UTF-8.
// The model's state:
{states}typedef struct {model} {model};

// Takes a device by its index or by part of its name, and the best for NULL. Returns NULL if it fails.
FUSEGRAD_C_API {model}* {model}_create(const char* device);
FUSEGRAD_C_API void {model}_destroy({model}* model);
// Why the latest failed call of this thread failed. Valid until the next one does.
FUSEGRAD_C_API const char* {model}_error(void);
{declarations}
#ifdef __cplusplus
}}
#endif
// NOLINTEND
)";

constexpr std::string_view c_source_form = R"(// Written by fusegrad_add_kernels(). Edit the model, not this file.
// NOLINTBEGIN
#ifdef _WIN32
#define FUSEGRAD_C_API __declspec(dllexport)
#else
#define FUSEGRAD_C_API __attribute__((visibility("default")))
#endif

#include <fusegrad/train/c_interface.hpp>

#include "{name}.h"
#include "{name}.hpp"

namespace CInterface = fusegrad::detail::c;

struct {model} {{
  {class} stub;
}};

{model}* {model}_create(const char* device) {{ return CInterface::create<{model}>(device); }}
void {model}_destroy({model}* model) {{ delete model; }}
const char* {model}_error(void) {{ return CInterface::last_error(); }}
{definitions}// NOLINTEND
)";

/// One that takes a model, and may fail.
struct Function {
  std::string name;
  std::string parameters;  ///< After the model, each with a comma before it.
  std::string call;
  std::string comment{};
};

std::string_view c_type(ElementType element) {
  constexpr std::array names{"bool",  "uint8_t", "int32_t",  "uint32_t", "int64_t",
                             "float", "double",  "uint16_t", "uint16_t"};
  return names.at(static_cast<std::size_t>(element));
}

std::vector<Function> common_functions() {
  std::vector<Function> all{{"get_state", ", const char* name, void* values, size_t bytes",
                             "get_state(CInterface::stub_of(model), name, values, bytes)", "\n"},
                            {"set_state", ", const char* name, const void* values, size_t bytes",
                             "set_state(CInterface::stub_of(model), name, values, bytes)"}};
  for (const std::string name : {"load_weights", "save_weights", "load_checkpoint", "save_checkpoint"}) {
    all.push_back({name, ", const char* path", name + "(CInterface::stub_of(model), path)"});
  }
  return all;
}

Function entry_function(const Module::Entry& entry, const std::string& member, Scope& functions) {
  const plan::Plan& plan = entry.variants.front().plan;
  Function function{.name = functions.snake_case(entry.name), .parameters = "", .call = "", .comment = "\n"};
  Scope scope{"model", "int32_t", "int64_t", "uint8_t", "uint16_t", "uint32_t"};
  std::vector<std::string> sizes;
  for (const Size name : plan::names_in(plan.inputs)) {
    function.parameters += ", int64_t " + sizes.emplace_back(scope.snake_case(to_string(name)));
    if (name == Size::batch()) function.comment += fmt::format("// batch: at most {}\n", entry.max_batch());
  }
  const auto declare = [&](std::string_view wanted, const TensorType& type, bool is_input) {
    std::string name = scope.snake_case(wanted);
    function.parameters += fmt::format(", {}{}* {}", is_input ? "const " : "", c_type(type.element), name);
    function.comment += fmt::format("// {}: {}{}\n", name, to_string(type), is_input ? "" : ", or NULL");
    return name;
  };
  std::vector<std::string> inputs;
  std::vector<std::string> results;
  for (const plan::Port& input : inputs_in_order(plan)) inputs.push_back(declare(input.name, input.type, true));
  results.reserve(entry.outputs().size());
  for (const plan::Port& output : entry.outputs()) results.push_back(declare("result", output.type, false));
  function.call = fmt::format("run(CInterface::stub_of(model).{}, {{{}}}, {{{}}}, {{{}}})", member,
                              fmt::join(sizes, ", "), fmt::join(inputs, ", "), fmt::join(results, ", "));
  return function;
}

}  // namespace

CStub c_stub(const Module& module, std::string_view name) {
  const StubNames cpp = names_in_stub(module, name);
  const std::string model = Scope{"model", "device", "fusegrad", "std"}.snake_case(name);
  std::vector<Function> functions = common_functions();
  Scope scope{"create", "destroy", "error"};
  for (const Function& function : functions) scope.snake_case(function.name);
  for (std::size_t i = 0; i < module.entries.size(); ++i) {
    functions.push_back(entry_function(module.entries[i], cpp.entries[i].member, scope));
  }

  std::string declarations;
  std::string definitions;
  for (const Function& function : functions) {
    const std::string head = fmt::format("int {0}_{1}({0}* model{2})", model, function.name, function.parameters);
    declarations += fmt::format("{}FUSEGRAD_C_API {};\n", function.comment, head);
    definitions +=
        fmt::format("\n{} {{\n  return CInterface::guarded([&] {{ CInterface::{}; }});\n}}\n", head, function.call);
  }
  return {fmt::format(c_header_form, arg("model", model), arg("states", state_comments(module, "//")),
                      arg("declarations", declarations)),
          fmt::format(c_source_form, arg("name", name), arg("model", model), arg("class", cpp.type),
                      arg("definitions", definitions))};
}

}  // namespace fusegrad::codegen
