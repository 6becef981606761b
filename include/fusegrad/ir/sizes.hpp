// The run-time sizes of a graph, and what they must satisfy. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/requirement.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/ir/user_kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// Visits the nodes in their order, and those in the bodies of loops.
inline void for_each_node(std::span<const Value> order, const std::function<void(const Node&)>& visit) {
  for (const Value& value : order) {
    if (const Body* body = value->body()) for_each_node(topological_order(body->results), visit);
    visit(*value);
  }
}

/// Those of its shape, and of its attributes.
inline Dims sizes_of(const Node& node) {
  Dims sizes = node.shape();
  if (const auto* slice = node.as<op::Slice>()) sizes.push_back(slice->start);
  if (const auto* kernel = node.as<op::Kernel>()) {
    for (const Dims* list : {&kernel->definition->global, &kernel->definition->scratch})
      std::ranges::copy(*list, std::back_inserter(sizes));
    for (const TensorType& result : kernel->definition->results)
      std::ranges::copy(result.shape, std::back_inserter(sizes));
  }
  return sizes;
}

/// Sorted.
inline std::vector<Size> names_in(std::span<const Value> order) {
  std::vector<Size> names;
  for_each_node(order, [&](const Node& node) {
    for (const Size size : sizes_of(node)) add_names(size, names);
    if (const auto* size = node.as<op::SizeOf>()) add_names(size->size, names);
    for (const Size size : node.is<op::Kernel>() ? node.as<op::Kernel>()->definition->sizes : Dims())
      add_names(size, names);
    if (const auto* check = node.as<op::Check>()) add_names(check->limit, names);
  });
  return names;
}

/// Throws if the graph depends on a size that none of its inputs has.
inline void require_given_sizes(std::span<const Value> order) {
  std::vector<Size> given;
  for (const Value& value : order) {
    for (const Size size : value->is<op::Input>() ? value->shape() : Dims()) add_names(size, given);
  }
  for (const Size name : names_in(order)) {
    if (std::ranges::count(given, name) != 0) continue;
    throw Error(ErrorCode::bad_binding,
                name == Size::batch()
                    ? "compile: the step depends on the batch size, but no input has a batch axis"
                    : fmt::format("compile: the step depends on the size {}, but no input has it", to_string(name)));
  }
}

/// In the order of the nodes, so that the first to fail is the user's operation and not its derivative.
inline std::vector<Requirement> requirements_of(std::span<const Value> order) {
  std::vector<Requirement> all;
  const auto need = [&](Size low, Size high, const std::function<std::string()>& what, Size unless_empty = 1,
                        ErrorCode code = ErrorCode::shape_mismatch) {
    const auto is_same = [&](const Requirement& x) {
      return x.low == low && x.high == high && x.unless_empty == unless_empty;
    };
    if ((low.is_fixed() && high.is_fixed()) || low.never_exceeds(high) ||
        (low == 1 && unless_empty.divisible_by(high.unit())))
      return;
    if (std::ranges::none_of(all, is_same)) all.push_back({what(), low, high, unless_empty, code});
  };
  for_each_node(order, [&](const Node& node) {
    const auto along = [&](std::string_view name, std::size_t axis) {
      return [&, name, axis] {
        return fmt::format("{} along axis {} of {}", name, axis, to_string(node.operands[0]->shape()));
      };
    };
    if (const auto* slice = node.as<op::Slice>()) {
      need(0, slice->start, along("a slice", slice->axis));
      need(slice->start + node.shape()[slice->axis], node.operands[0]->shape()[slice->axis],
           along("a slice", slice->axis));
    } else if (const auto* window = node.as<op::Window>()) {
      const Size span = ((node.shape()[window->axis + 1] - 1) * window->dilation) + 1;
      need(span, node.operands[0]->shape()[window->axis], along("a window", window->axis));
    } else if (const auto* reduce = node.as<op::Reduce>(); reduce != nullptr && needs_an_element(reduce->kind)) {
      const Size length =
          element_count(std::span(node.operands[0]->shape()).subspan(reduce->first, reduce->last - reduce->first));
      need(1, length.unit(), [] { return "a maximum, minimum or median"; }, node.count(), ErrorCode::reduction_failed);
    } else if (const auto* gather = node.as<op::Gather>()) {  // an index that fails its check is still used
      need(1, node.operands[0]->shape()[gather->axis], along("a gather", gather->axis), node.count(),
           ErrorCode::out_of_range);
    } else if (const auto* scatter = node.as<op::Scatter>()) {
      need(
          1, node.shape()[scatter->axis], [] { return "a scatter"; }, node.operands[0]->count(),
          ErrorCode::out_of_range);
    }
    for (const Size size : sizes_of(node)) need(0, size, [&] { return to_string(node.operation); });
  });
  return all;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
