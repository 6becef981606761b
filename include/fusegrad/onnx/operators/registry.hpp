// The table of operators. A new one is a function and a line in the file of its kind.
#pragma once

#include <fusegrad/onnx/operators/control.hpp>
#include <fusegrad/onnx/operators/elementwise.hpp>
#include <fusegrad/onnx/operators/indexing.hpp>
#include <fusegrad/onnx/operators/matrices.hpp>
#include <fusegrad/onnx/operators/normalization.hpp>
#include <fusegrad/onnx/operators/random.hpp>
#include <fusegrad/onnx/operators/recurrent.hpp>
#include <fusegrad/onnx/operators/reductions.hpp>
#include <fusegrad/onnx/operators/resampling.hpp>
#include <fusegrad/onnx/operators/signals.hpp>
#include <fusegrad/onnx/operators/views.hpp>
#include <fusegrad/onnx/operators/windows.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

inline const std::map<std::string_view, Operator>& all_operators() {
  static const auto table = [] {
    std::map<std::string_view, Operator> all;
    for (const Operators& kind :
         {op::control_operators(), op::elementwise_operators(), op::indexing_operators(), op::matrix_operators(),
          op::normalization_operators(), op::random_operators(), op::recurrent_operators(), op::reduction_operators(),
          op::resampling_operators(), op::signal_operators(), op::view_operators(), op::window_operators()}) {
      for (const Operator& entry : kind) all.emplace(entry.name, entry);
    }
    return all;
  }();
  return table;
}

/// Null if there is none.
inline const Operator* find_operator(std::string_view type) {
  const auto found = all_operators().find(type);
  return found == all_operators().end() ? nullptr : &found->second;
}

/// All that the model uses and the importer lacks, each with the first place that uses it.
inline std::map<std::string, std::string> unsupported_parts(const Model& model) {
  std::map<std::string, std::string> lacks = model.unsupported;
  if (model.opset > newest_opset)
    lacks.emplace(fmt::format("opset {}", model.opset), fmt::format("export it with opset 11 to {}", newest_opset));
  for_each_node(model.graph, [&](const Node& node) {
    const Operator* known = find_operator(node.type);
    if (known == nullptr || model.opset < known->since) {
      const std::string version = known == nullptr ? "" : fmt::format(" before opset {}", known->since);
      lacks.emplace(fmt::format("the operator {}{}", excerpt(node.type), version), node.label());
    }
    for (const std::string_view name : {"to", "dtype", "output_datatype"}) {
      const Attribute* type = known != nullptr ? node.find(name) : nullptr;
      if (type != nullptr && !type->integers.empty() && !data_type(type->integers[0]).element)
        lacks.emplace(fmt::format("the element type {}", data_type(type->integers[0]).name), node.label());
    }
  });
  if (model.has_functions && !lacks.empty())
    lacks.emplace("the model's own functions", "inline them with onnx.inliner.inline_local_functions");
  return lacks;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
