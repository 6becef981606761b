// What the tests of imported models share.
#pragma once

#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/onnx.hpp>
#include <support/backends.hpp>
#include <support/files.hpp>

#include "builder.hpp"

namespace onnx_file {

using support::Reals;

struct Models : support::Files {
  [[nodiscard]] fg::AnyOnnxModel read(const std::string& graph, const fg::OnnxOptions& options = {}) const {
    return fg::read_onnx(holding(model(graph)), options);
  }
};

/// One result, from the interpreter.
inline Reals result_of(const fg::ir::Graph& graph, const fg::check::HostInputs& inputs = {}, std::size_t which = 0) {
  return fg::check::to_reals(fg::check::interpret(graph, inputs).outputs.at(which).elements);
}

inline Names parameter_names(const fg::Model auto& net) {
  Names names;
  for (const fg::NamedValue& parameter : fg::parameters(net)) names.push_back(parameter.name);
  return names;
}

/// y = x w^T + b, with the weights (1, 2) and the bias 3.
inline std::string line_graph() {
  return input("x", {"n", "2"}) + floats("fc.weight", {1, 2}, {1, 2}) + floats("fc.bias", {1}, {3}) +
         node("Gemm", {"x", "fc.weight", "fc.bias"}, {"y"}, integer("transB", 1)) + output("y");
}

}  // namespace onnx_file
