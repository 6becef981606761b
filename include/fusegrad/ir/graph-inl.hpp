#pragma once

#include <algorithm>
#include <array>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/ir/sizes.hpp>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

FUSEGRAD_FUNC std::vector<Value> roots_of(const Graph& graph) {
  std::vector<Value> roots = graph.kept;
  roots.insert(roots.end(), graph.outputs.begin(), graph.outputs.end());
  for (const Update& update : graph.updates) roots.insert(roots.end(), {update.state, update.next});
  return roots;
}

FUSEGRAD_FUNC std::vector<Value> topological_order(std::span<const Value> roots, const NodeSet& boundary,
                                                   NodeSet& visited) {
  std::vector<Value> order;
  std::vector<std::pair<const Value*, std::size_t>> path;  // each node with its next operand
  const auto enter = [&](const Value& value) {
    if (!visited.contains(value.get()))
      path.emplace_back(&value, boundary.contains(value.get()) ? value->operands.size() : 0);
  };
  for (const Value& root : roots) {
    enter(root);
    while (!path.empty()) {
      const Value& value = *path.back().first;
      const std::size_t next = path.back().second++;
      if (next < value->operands.size()) {
        enter(value->operands[next]);
      } else {
        visited.insert(value.get());
        order.push_back(value);
        path.pop_back();
      }
    }
  }
  return order;
}

FUSEGRAD_FUNC std::vector<Value> topological_order(std::span<const Value> roots) {
  NodeSet visited;
  return topological_order(roots, {}, visited);
}

FUSEGRAD_FUNC std::vector<Value> topological_order(const Graph& graph) { return topological_order(roots_of(graph)); }

FUSEGRAD_FUNC void validate(const Graph& graph) {
  const std::vector<Value> order = topological_order(graph);
  validate(graph, order);
  require_given_sizes(order);
}

FUSEGRAD_FUNC void validate(const Graph& graph, std::span<const Value> order) {
  std::unordered_set<std::string_view> names;
  for (const Value& value : order) {
    const auto* input = value->as<op::Input>();
    if (input != nullptr && !names.insert(input->name).second)
      throw Error(ErrorCode::bad_binding, fmt::format("compile: two different inputs are named \"{}\"", input->name));
  }

  std::unordered_set<const detail::Cell*> updated;
  for (const Update& update : graph.updates) {
    const auto* state = update.state->as<op::State>();
    if (state == nullptr) throw Error(ErrorCode::invalid_option, "update: only state can be given a next value");
    if (update.next->type != update.state->type) {
      throw Error(ErrorCode::shape_mismatch,
                  fmt::format("update \"{}\": it is {} and its next value {}", state->cell->name,
                              to_string(update.state->type), to_string(update.next->type)));
    }
    if (!updated.insert(state->cell.get()).second) {
      throw Error(ErrorCode::invalid_option, fmt::format("update \"{}\": it has two next values", state->cell->name));
    }
  }
}

FUSEGRAD_FUNC std::string_view name_of(Reduction kind) {
  constexpr std::array<std::string_view, 5> names{"sum", "prod", "max", "min", "median"};
  return names.at(static_cast<std::size_t>(kind));
}

FUSEGRAD_FUNC std::string name_of(const Operation& operation) {
  const std::string text = to_string(operation);
  return text.substr(0, text.find('<'));
}

FUSEGRAD_FUNC std::string to_string(const Operation& operation) {
  using Text = std::string;
  const auto in_splits = [](std::int64_t splits) { return splits == 1 ? Text() : fmt::format("<{} splits>", splits); };
  return std::visit(
      detail::Overloaded{
          [](const op::Input& input) { return fmt::format("input<{}>", input.name); },
          [](const op::State& state) { return fmt::format("state<{}>", state.cell->name); },
          [](const op::Constant& constant) { return fmt::format("constant<{}>", to_string(constant.value)); },
          [](const op::Iota&) { return Text("iota"); },
          [](const op::SizeOf& size) { return fmt::format("size<{}>", to_string(size.size)); },
          [](const op::Map& map) { return map.function->name; },
          [](const op::Select&) { return Text("select"); },
          [](const op::Cast&) { return Text("cast"); },
          [](const op::Bitcast&) { return Text("bitcast"); },
          [](const op::Reshape&) { return Text("reshape"); },
          [](const op::Transpose& transpose) { return fmt::format("transpose<{}>", fmt::join(transpose.order, ", ")); },
          [](const op::Broadcast&) { return Text("broadcast"); },
          [](const op::Slice& slice) {
            return fmt::format("slice<axis {} from {}>", slice.axis, to_string(slice.start));
          },
          [](const op::Flip& flip) { return fmt::format("flip<axis {}>", flip.axis); },
          [](const op::Window& window) {
            return fmt::format("window<axis {} stride {} dilation {}>", window.axis, window.stride, window.dilation);
          },
          [](const op::Concat& concat) { return fmt::format("concat<axis {}>", concat.axis); },
          [&](const op::Reduce& reduce) {
            return fmt::format("{}<axes {}:{}>{}", name_of(reduce.kind), reduce.first, reduce.last,
                               in_splits(reduce.splits));
          },
          [&](const op::Matmul& matmul) { return "matmul" + in_splits(matmul.splits); },
          [&](const op::Cumsum& sum) { return fmt::format("cumsum<axis {}>{}", sum.axis, in_splits(sum.splits)); },
          [](const op::Gather& gather) {
            return fmt::format("gather<axis {}{}>", gather.axis, gather.grain == Grain::coarse ? ", coarse" : "");
          },
          [](const op::Scatter& scatter) {
            const std::string_view how = scatter.assigns    ? "assign"
                                         : scatter.permutes ? "permute"
                                                            : name_of(scatter.kind);
            return fmt::format("scatter<{} along axis {}{}>", how, scatter.axis,
                               scatter.grain == Grain::coarse ? ", coarse" : "");
          },
          [](const op::RadixRank&) { return Text("radix_rank"); },
          [](const op::SegmentSum&) { return Text("segment_sum"); },
          [](const op::Check& check) {
            return fmt::format("check<{}{}>", check.what, check.limit == 0 ? "" : " below " + to_string(check.limit));
          },
          [](const op::Custom& custom) { return fmt::format("custom<{}>", custom.name); },
          [](const op::Track& track) { return fmt::format("track<{}>", to_string(track.state->operation)); },
          [](const op::Loop& loop) {
            return Text(loop.condition ? "while_loop" : "scan") + (loop.checkpoint ? "<checkpoints>" : "");
          },
          [](const op::Kernel& kernel) { return fmt::format("kernel<{}>", kernel.definition->name); },
          [](const op::ReverseLoop&) { return Text("reverse_scan"); },
          [](const op::Result& result) { return fmt::format("result<{}>", result.index); },
      },
      operation);
}

FUSEGRAD_FUNC std::string to_string(Scalar value) {
  return std::visit([](auto number) { return fmt::format("{}", number); }, value);
}

namespace rules {

/// Numbers nodes as it lists them. Those of the n-th loop's body have names of their own, as in "%n.0".
class Listing {
 public:
  [[nodiscard]] const std::string& name(const Value& value) const { return names_.at(value.get()); }

  std::string lines(std::span<const Value> order, const std::string& prefix = "%", const std::string& indent = "") {
    std::string text;
    for (std::size_t number = 0; const Value& value : order) {
      if (value->is<op::Input>() && !indent.empty()) continue;
      const std::string own = names_[value.get()] = fmt::format("{}{}", prefix, number++);
      text += fmt::format("{}{} = {}", indent, own, to_string(value->operation));
      for (const Value& operand : value->operands) text += " " + name(operand);
      text += value->body() != nullptr ? body_of(value, indent + "  ") : fmt::format(" : {}\n", to_string(value->type));
    }
    return text;
  }

 private:
  void name_arguments(const Value& loop) {
    const Body& body = *loop->body();
    for (std::size_t i = 0; i < body.arguments.size(); ++i) {
      const std::string_view kind = i < body.states ? "state" : i < body.states + body.sequences ? "slice" : "fixed";
      names_[body.arguments[i].get()] = fmt::format("{}.{}{}", name(loop), kind, i);
    }
  }

  std::string body_of(const Value& loop, const std::string& indent) {
    if (loop->is<op::ReverseLoop>()) name_arguments(loop->operands[0]);
    name_arguments(loop);
    std::string text = "\n" + lines(topological_order(loop->body()->results), name(loop) + ".", indent);
    text += indent + "yield";
    for (const Value& result : loop->body()->results) text += " " + name(result);
    return text + "\n";
  }

  NodeMap<std::string> names_;
};

}  // namespace rules

FUSEGRAD_FUNC std::string to_string(const Graph& graph) {
  rules::Listing listing;
  const auto name = [&](const Value& value) { return listing.name(value); };
  std::string text = listing.lines(topological_order(graph));
  for (const Value& output : graph.outputs) text += fmt::format("return {}\n", name(output));
  for (const Update& update : graph.updates) {
    text += fmt::format("update {} with {}\n", name(update.state), name(update.next));
  }
  return text;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
