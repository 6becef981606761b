// Gives all run-time sizes their values, inside loops too. A loop that then takes one step is replaced by its body.
#pragma once

#include <fusegrad/compiler/loops/bodies.hpp>
#include <fusegrad/ir/sizes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Specializer {
 public:
  using Value = ir::Value;

  /// `reversed` are the loops that a ReverseLoop goes back through.
  Specializer(const SizeValues& sizes, const NodeSet& reversed) : sizes_(&sizes), reversed_(&reversed) {}

  std::vector<Value> operator()(std::vector<Value> values) {
    for (const Value& value : ir::topological_order(values)) {
      if (images_.contains(value.get())) continue;
      Value image = image_of(value);
      bounds_.emplace(value.get(), bound_of(*value));
      images_[value.get()] = std::move(image);
    }
    for (Value& value : values) value = images_.at(value.get());
    return values;
  }

 private:
  static constexpr std::int64_t no_bound = std::numeric_limits<std::int64_t>::max();

  /// A number that no element of a count exceeds. A reverse loop needs room for the states of so many steps.
  [[nodiscard]] std::int64_t bound_of(const ir::Node& node) const {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    if (is_real(node.element())) return no_bound;
    if (const std::optional<Size> count = known_count(node)) return std::max<std::int64_t>(count->at(*sizes_), 0);
    if (ir::applies(node, ir::Arithmetic::minimum))
      return std::min(bounds_.at(node.operands[0].get()), bounds_.at(node.operands[1].get()));
    const auto* reduce = node.as<Reduce>();
    const bool picks = is_view(node) || node.is<Select, Concat, Custom, Gather, Check>() ||
                       (node.is<Cast>() && node.operands[0]->is<Check>()) ||
                       (reduce != nullptr && ir::needs_an_element(reduce->kind));
    if (!picks) return no_bound;
    std::span candidates = std::span(node.operands).subspan(node.is<Select>() ? 1 : 0);
    if (node.is<Custom, Gather>()) candidates = candidates.first(1);
    std::int64_t most = 0;
    for (const Value& x : candidates) most = std::max(most, bounds_.at(x.get()));
    return most;
  }

  Value image_of(const Value& old) {
    using namespace ir::op;  // NOLINT(*-using-namespace)
    std::vector<Value> operands = old->operands;
    for (Value& operand : operands) operand = images_.at(operand.get());
    if (old->is<Track>()) return operands[0];
    if (const auto* result = old->as<Result>(); result != nullptr && peeled_.contains(old->operands[0].get()))
      return peeled_.at(old->operands[0].get())[result->index];
    if (const auto* kernel = old->as<ir::op::Kernel>()) {
      throw Error(ErrorCode::unsupported,
                  fmt::format("the kernel \"{}\" needs a launch of its own, and cannot be part of a function",
                              kernel->definition->name));
    }
    if (takes_one_step(*old, operands)) peel(*old, operands);

    ir::Operation operation = old->operation;
    std::visit(detail::Overloaded{
                   [&](SizeOf& op) { op.size = op.size.at(*sizes_); },
                   [&](Slice& op) { op.start = op.start.at(*sizes_); },
                   [&](Check& op) { op.limit = op.limit.at(*sizes_); },
                   [&](Loop& op) {
                     const bool has_sequences = op.body->sequences > 0 || op.body->results.size() > op.body->states;
                     op.length =
                         std::min(op.length.at(*sizes_), has_sequences ? no_bound : bounds_.at(old->operands[0].get()));
                     op.body = body_for(*old);
                   },
                   [&](ReverseLoop& op) { op.body = body_for(*old); },
                   [](auto&) {},
               },
               operation);
    const ir::OriginScope origin(old->origin);
    return ir::make(std::move(operation), std::move(operands), {shape_at(old->shape(), *sizes_), old->element()});
  }

  /// Lets a `step` see the arguments of a loop's body as these values.
  void enter(const ir::Node& loop, std::span<const Value> arguments, Specializer& step) const {
    const ir::Body& body = *loop.body();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      step.images_[body.arguments[i].get()] = arguments[i];
      step.bounds_[body.arguments[i].get()] = i < body.states ? no_bound : bounds_.at(loop.operands[i + 1].get());
    }
  }

  [[nodiscard]] std::shared_ptr<const ir::Body> body_for(const ir::Node& loop) const {
    ir::Body body = *loop.body();
    for (Value& argument : body.arguments)
      argument = ir::argument({shape_at(argument->shape(), *sizes_), argument->element()});
    Specializer step(*sizes_, *reversed_);
    enter(loop, body.arguments, step);
    if (const ir::Node& forward = ir::forward_of(loop); &forward != &loop)
      enter(forward, images_.at(&forward)->body()->arguments, step);
    body.results = step(body.results);
    return std::make_shared<const ir::Body>(std::move(body));
  }

  [[nodiscard]] bool takes_one_step(const ir::Node& node, std::span<const Value> operands) const {
    const auto* loop = node.as<ir::op::Loop>();
    return loop != nullptr && loop->length.at(*sizes_) == 1 && known_count(*operands[0]) == Size(1) &&
           !reversed_->contains(&node);
  }

  void peel(const ir::Node& loop, std::span<const Value> operands) {
    const ir::Body& body = *loop.body();
    std::vector<Value> arguments = body.arguments;
    for (std::size_t i = 0; Value & argument : arguments)
      argument = ir::reshape(operands[++i], shape_at(argument->shape(), *sizes_));
    Specializer step(*sizes_, *reversed_);
    enter(loop, arguments, step);
    std::vector<Value> results = step(body.results);
    for (Value& output : std::span(results).subspan(body.states)) {
      Dims shape = output->shape();
      shape.insert(shape.begin(), 1);
      output = ir::reshape(output, std::move(shape));
    }
    peeled_[&loop] = std::move(results);
  }

  const SizeValues* sizes_;
  const NodeSet* reversed_;
  NodeMap<Value> images_;
  NodeMap<std::int64_t> bounds_;        ///< Of the old nodes.
  NodeMap<std::vector<Value>> peeled_;  ///< The results of each loop that is gone.
};

/// Throws if an operation does not take these sizes.
inline ir::Graph specialize(const ir::Graph& graph, const SizeValues& sizes) {
  const std::vector<ir::Value> order = ir::topological_order(graph);
  require(ir::requirements_of(order), sizes);
  NodeSet reversed;
  ir::for_each_node(order, [&](const ir::Node& node) {
    if (node.is<ir::op::ReverseLoop>()) reversed.insert(node.operands[0].get());
  });
  Specializer specializer(sizes, reversed);
  ir::Graph result{.outputs = specializer(graph.outputs), .kept = specializer(graph.kept)};
  for (const ir::Update& update : graph.updates) {
    const std::vector<ir::Value> sides = specializer({update.state, update.next});
    result.updates.push_back({sides[0], sides[1], update.learned});
  }
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
