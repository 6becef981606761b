#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <fusegrad/check/find_nan.hpp>
#include <fusegrad/check/to_host.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/loop.hpp>
#include <ostream>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace check::host {

/// Finds the layer and the line of any node of a step, also in the bodies of its loops.
class Locator {
 public:
  explicit Locator(const ir::Graph& step) { add(ir::topological_order(step)); }

  /// The nodes that give their values to this one. An argument of a loop has its first and its later ones.
  [[nodiscard]] std::vector<const ir::Node*> sources_of(const ir::Node& node) const {
    if (const auto passed = passed_.find(&node); passed != passed_.end()) return passed->second;
    std::vector<const ir::Node*> sources;
    const auto* result = node.as<ir::op::Result>();
    const ir::Node& owner = result != nullptr ? *node.operands[0] : node;
    if (result != nullptr && owner.body() != nullptr) sources.push_back(owner.body()->results[result->index].get());
    for (const ir::Value& operand : owner.operands) sources.push_back(operand.get());
    if (node.is<ir::op::Custom, ir::op::Track>()) sources.resize(1);
    return sources;
  }

  [[nodiscard]] NanSource describe(const ir::Node& node) const {
    const auto primal = by_serial_.find(node.origin.primal);
    const ir::Node& named = primal != by_serial_.end() ? *primal->second : node;
    NanSource source{.operation = name_of(named), .is_backward = node.origin.is_backward};
    if (const ir::Node* state = nearest(named, &ir::Node::is<ir::op::State>)) {
      const std::string& path = state->as<ir::op::State>()->cell->name;
      source.layer = path.substr(0, path.rfind('.'));
    }
    const auto has_place = [](const ir::Node& x) { return x.origin.place && !x.operands.empty(); };
    if (const ir::Node* placed = has_place(node) ? &node : nearest(named, has_place)) {
      source.file = placed->origin.place.file;
      source.line = placed->origin.place.line;
      source.is_exact = placed == &node;
    }
    return source;
  }

 private:
  void add(std::span<const ir::Value> nodes) {
    for (const ir::Value& node : nodes) {
      by_serial_[node->serial] = node.get();
      const ir::Body* body = node->body();
      if (body == nullptr) continue;
      for (std::size_t i = 0; i < body->arguments.size(); ++i) {
        std::vector<const ir::Node*>& sources = passed_[body->arguments[i].get()];
        sources.push_back(node->operands[i + 1].get());
        if (i < body->states) sources.push_back(body->results[i].get());
      }
      add(ir::topological_order(body->results));
    }
  }

  static std::string name_of(const ir::Node& node) {
    if (const auto* input = node.as<ir::op::Input>()) return fmt::format("input \"{}\"", input->name);
    if (const auto* state = node.as<ir::op::State>()) return fmt::format("state \"{}\"", state->cell->name);
    if (const auto* custom = node.as<ir::op::Custom>()) return custom->name;
    const auto* kernel = node.is<ir::op::Result>() ? node.operands[0]->as<ir::op::Kernel>() : nullptr;
    if (kernel != nullptr) return fmt::format("kernel \"{}\"", kernel->definition->name);
    const std::string own = ir::name_of(node.operation);
    return node.origin.operation != nullptr ? fmt::format("{} in {}", own, node.origin.operation) : own;
  }

  /// Breadth first, from a node towards the leaves.
  [[nodiscard]] const ir::Node* nearest(const ir::Node& from, const std::function<bool(const ir::Node&)>& suits) const {
    std::deque pending{&from};
    for (std::unordered_set seen{&from}; !pending.empty(); pending.pop_front()) {
      if (suits(*pending.front())) return pending.front();
      for (const ir::Node* source : sources_of(*pending.front())) {
        if (seen.insert(source).second) pending.push_back(source);
      }
    }
    return nullptr;
  }

  std::unordered_map<std::uint64_t, const ir::Node*> by_serial_;
  std::unordered_map<const ir::Node*, std::vector<const ir::Node*>> passed_;
};

/// Watches the interpreter, and notes for each node where its NaNs and its infinities have come from.
class NanTracer {
 public:
  explicit NanTracer(const ir::Graph& step) : locator_(step) {}

  void operator()(const Visit& visit, Elements& elements) {
    if (!is_real(visit.node->element())) return;
    elements = convert(elements, visit.node->element());
    const Reals& values = std::get<Reals>(elements);
    for (const bool nan : {false, true}) {
      const auto found = std::ranges::find_if(values, [&](double x) { return nan ? std::isnan(x) : std::isinf(x); });
      Causes& causes = nan ? nans_ : infinities_;
      if (found != values.end() && !causes.contains(visit.node))
        causes[visit.node] = cause_of(visit, *found, found - values.begin());
    }
  }

  /// The earliest cause of anything in these nodes.
  [[nodiscard]] std::optional<NanSource> first_in(std::span<const ir::Value> results) const {
    std::size_t first = none;
    for (const ir::Value& result : results) {
      first = std::min(first, earliest(nans_, *result));
      const std::size_t infinity = earliest(infinities_, *result);
      if (infinity != none && !findings_[infinity].is_meant) first = std::min(first, infinity);
    }
    return first == none ? std::nullopt : std::optional(findings_[first].source);
  }

 private:
  struct Finding {
    NanSource source;
    bool is_meant;  ///< A constant, such as the minus infinity of a mask.
  };
  using Causes = std::unordered_map<const ir::Node*, std::size_t>;  // positions among the findings
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  /// The interpreter does not visit the arguments of a loop, so those have the causes of what they stand for.
  [[nodiscard]] std::size_t earliest(const Causes& causes, const ir::Node& node, int depth = 0) const {
    constexpr int deepest = 8;  // arguments may be passed on to each other in a circle
    if (const auto own = causes.find(&node); own != causes.end()) return own->second;
    std::size_t first = none;
    if (!node.is<ir::op::Input>() || depth == deepest) return first;
    for (const ir::Node* source : locator_.sources_of(node))
      first = std::min(first, earliest(causes, *source, depth + 1));
    return first;
  }

  /// What an operand gave to the element at `index`: its own element there, or any of them.
  static NanSource::Range range_of(const Visit& visit, std::size_t operand, std::int64_t index) {
    Reals values = to_reals(*visit.operands[operand]);
    if (visit.node->is<ir::op::Map, ir::op::Select, ir::op::Cast>()) values = {values[static_cast<std::size_t>(index)]};
    if (values.empty() || std::ranges::any_of(values, [](double x) { return std::isnan(x); })) return {NAN, NAN};
    const auto [low, high] = std::ranges::minmax(values);
    return {low, high};
  }

  std::size_t cause_of(const Visit& visit, double value, std::int64_t index) {
    std::vector<NanSource::Range> ranges(visit.operands.size());
    for (std::size_t i = 0; i < ranges.size(); ++i) ranges[i] = range_of(visit, i, index);
    std::vector<const ir::Node*> sources = locator_.sources_of(*visit.node);
    if (visit.node->is<ir::op::Select>()) sources[ranges[0].low != 0 ? 2 : 1] = sources[0];  // the side not taken

    std::size_t of_nan = none;
    std::size_t of_infinity = none;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const bool is_known = i < ranges.size();
      if (!is_known || std::isnan(ranges[i].low)) of_nan = std::min(of_nan, earliest(nans_, *sources[i]));
      if (!is_known || !std::isfinite(ranges[i].low) || !std::isfinite(ranges[i].high))
        of_infinity = std::min(of_infinity, earliest(infinities_, *sources[i]));
    }
    if (std::isnan(value) && of_nan != none) return of_nan;
    if (of_infinity != none && (std::isinf(value) || !findings_[of_infinity].is_meant)) return of_infinity;

    NanSource source = locator_.describe(*visit.node);
    source.value = value;
    source.operands = std::move(ranges);
    const Dims shape = shape_at(visit.node->shape(), *visit.sizes);
    source.position.resize(shape.size());
    for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis].number())
      source.position[axis] = index % shape[axis].number();
    findings_.push_back({std::move(source), visit.node->is<ir::op::Constant>() && std::isinf(value)});
    return findings_.size() - 1;
  }

  Locator locator_;
  std::vector<Finding> findings_;
  Causes nans_;
  Causes infinities_;
};

}  // namespace check::host

FUSEGRAD_FUNC std::optional<NanSource> check::find_nan(const ir::Graph& step, const HostInputs& inputs) {
  ir::Graph graph = step;
  std::vector<ir::Value> results = step.outputs;
  for (const ir::Update& update : step.updates) results.push_back(update.next);
  // A step that skips its update when these are not finite has hidden them from its results.
  for (const ir::Descent& descent : step.descents) {
    results.push_back(descent.loss);
    results.insert(results.end(), descent.gradients.begin(), descent.gradients.end());
  }
  graph.outputs = results;
  std::erase_if(graph.kept, [](const ir::Value& x) { return x->is<ir::op::Check>() && is_real(x->element()); });
  host::NanTracer tracer(graph);
  interpret(graph, inputs, std::ref(tracer));
  return tracer.first_in(results);
}

FUSEGRAD_FUNC std::optional<NanSource> find_nan(const AnyProgram& program, std::span<const Binding> bindings) {
  return check::find_nan(program.graph(), check::to_host(bindings));
}

FUSEGRAD_FUNC std::string to_string(const NanSource& source) {
  const auto shown = [](double x) { return std::isnan(x) ? "NaN" : fmt::format("{:g}", x); };
  std::string text =
      source.file.empty() ? "" : fmt::format("{}{}:{}: ", source.is_exact ? "" : "after ", source.file, source.line);
  text += (source.is_backward ? "the gradient of " : "") + source.operation;
  if (!source.layer.empty()) text += fmt::format(", at or after the layer \"{}\",", source.layer);
  text += fmt::format(" {} {}", source.operands.empty() ? "has" : "gives", shown(source.value));
  if (!source.position.empty()) text += fmt::format(" at {}", source.position);
  for (const char* separator = " from "; const auto& [low, high] : source.operands) {
    text += std::exchange(separator, " and ");
    text += low < high ? fmt::format("values between {} and {}", shown(low), shown(high)) : shown(low);
  }
  return text;
}

FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const std::optional<NanSource>& source) {
  return out << (source ? to_string(*source) : "no NaN or infinity reaches a result of the step");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
