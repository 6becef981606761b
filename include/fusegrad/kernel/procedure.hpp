// A step that one thread runs from start to end, and its text as a function for other people's OpenCL C kernels.
#pragma once

#include <fusegrad/kernel/printer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

struct Procedure {
  std::vector<Parameter> states{};  ///< The parameters are these three lists of pointers.
  std::vector<Parameter> inputs{};
  std::vector<Parameter> outputs{};
  Body members{};   ///< Declares the arrays that outlive a call, or are too large for the stack.
  Body prologue{};  ///< Fills members, from the states alone.
  Body body{};
  Expr status{};  ///< After the body, 0 or the number of the first check that has failed, counting from 1.
  bool needs_double = false;
  std::vector<Definition> definitions{};

  [[nodiscard]] std::vector<Parameter> parameters() const {
    std::vector<Parameter> all = states;
    all.insert(all.end(), inputs.begin(), inputs.end());
    all.insert(all.end(), outputs.begin(), outputs.end());
    return all;
  }

  /// For analyses: a function with all its statements.
  [[nodiscard]] Module as_module() const {
    Function whole{.name = "procedure", .parameters = parameters(), .body = members};
    whole.body.push_back({Block{prologue}});
    whole.body.push_back({Block{body}});
    return {.functions = {std::move(whole)}};
  }
};

class ProcedurePrinter : public Printer {
 protected:
  void put_parameters(std::span<const Parameter> parameters, std::string_view restrict, std::string_view between) {
    for (std::string_view separator; const auto& [variable, is_restrict] : parameters)
      put({std::exchange(separator, between), spell(variable.type()), is_restrict ? restrict : "", " ",
           variable->text});
  }

  void put_body_and_status(const Procedure& procedure) {
    print_statements(procedure.body);
    put("\n  return ", procedure.status, ";\n}\n");
  }
};

/// Every name that the text leaves behind starts with the function's.
class FunctionPrinter : public ProcedurePrinter {
 public:
  /// The procedure has a state, and no members. `macro` is the stem of the two macros that list the states.
  void print_function(const Procedure& procedure, const std::string& name, const std::string& macro,
                      std::span<const std::string> comment) {
    for (const std::string& line : comment) put({"// ", line, "\n"});
    if (procedure.needs_double) put({"#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"});
    put({"\n#define ", macro, "_PARAMETERS \\\n    "});
    put_parameters(procedure.states, " restrict", ", \\\n    ");
    put({"\n#define ", macro, "_ARGUMENTS"});
    for (std::string_view separator = " "; const Parameter& state : procedure.states)
      put({std::exchange(separator, ", "), state.variable->text});

    std::vector<std::string> helpers{"Index"};
    for (const Definition& definition : procedure.definitions) helpers.push_back(definition.name);
    put({"\n\n"});
    for (const std::string& helper : helpers) put({"#define ", helper, " ", name, "__", helper, "\n"});
    put({"\ntypedef int Index;\n"});
    for (const Definition& definition : procedure.definitions) put({"\n", definition.source, "\n"});

    put({"\nstatic inline __attribute__((always_inline)) int ", name, "(\n    "});
    put_parameters(procedure.parameters(), " restrict", ",\n    ");
    put({") {\n  #pragma OPENCL FP_CONTRACT OFF"});
    put_body_and_status(procedure);
    put({"\n"});
    for (const std::string& helper : helpers) put({"#undef ", helper, "\n"});
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
