// What the function of an operator sees: one node of the file, with the values of its inputs.
#pragma once

#include <fusegrad/dsl/models/model_parts.hpp>
#include <fusegrad/dsl/operations/tensors.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/onnx/folder.hpp>
#include <initializer_list>
#include <limits>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

using ir::Value;
using Integers = std::vector<std::int64_t>;

// NOLINTBEGIN(misc-unused-using-decls): for the files that include this one
using untyped::operator+, untyped::operator-, untyped::operator*, untyped::operator/, untyped::operator<;
using untyped::both, untyped::equal, untyped::maximum, untyped::minimum, untyped::scalar, untyped::where;
using untyped::converted, untyped::widened;
using untyped::index_of, untyped::laid_along, untyped::move_axis, untyped::resized, untyped::split_axis;
using untyped::infinity, untyped::with_axis, untyped::without_axes;
// NOLINTEND(misc-unused-using-decls)

/// The node breaks a rule of its operator.
[[noreturn]] inline void invalid(const std::string& why) { throw Error(ErrorCode::bad_file, why); }
/// The node is valid, and the importer lacks this form of it.
[[noreturn]] inline void lacking(const std::string& what) {
  throw Error(ErrorCode::unsupported, what + " is not supported");
}

/// So that no arithmetic on the sizes overflows. Empty axes count as 1.
inline void require_within_limits(const Dims& shape) {
  std::int64_t room = std::int64_t{1} << 40;
  for (const Size size : shape) room = size.factor() < 0 ? 0 : room / std::max<std::int64_t>(size.factor(), 1);
  if (room > 0 && shape.size() <= max_rank && std::ranges::all_of(shape, is_short)) return;
  throw Error(ErrorCode::unsupported, fmt::format("the shape {:.200} is beyond the limits of {} axes and 2^40 elements",
                                                  to_string(shape), max_rank));
}

/// The node that has given a value, for recognizing what an exporter has decomposed.
struct Producer {
  const Node* node;
  Values inputs;
  Value result;
};

/// One call of a model, while its graph is being built.
struct Trace {
  const Model* model;
  Mode mode;
  Value key;  ///< For random numbers.
  std::function<Values(const Graph&, const Values& arguments)> run_subgraph{};
  Folder folder{};
  std::unordered_map<const ir::Node*, Producer> producers{};
  std::unordered_map<const HostArray*, Value> constants{};

  /// One node for a tensor of the file, however often its graph is run.
  Value constant(const HostArray& array) {
    Value& value = constants[&array];
    if (!value) value = constant_of(array);
    return value;
  }

  /// The inputs of the node that has given `value`, if that is of this type. Otherwise null.
  [[nodiscard]] const Values* inputs_of(const Value& value, std::string_view type) const {
    const auto found = producers.find(value.get());
    return found != producers.end() && found->second.node->type == type ? &found->second.inputs : nullptr;
  }
};

class Call {
 public:
  Call(Trace& trace, const Node& node, Values inputs) : trace_(&trace), node_(&node), inputs_(std::move(inputs)) {}

  [[nodiscard]] Trace& trace() const { return *trace_; }
  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] std::int64_t opset() const { return trace_->model->opset; }
  [[nodiscard]] bool wants(std::size_t output) const {
    return output < node_->outputs.size() && !node_->outputs[output].empty();
  }

  // Inputs.

  /// No value if it is left out.
  [[nodiscard]] Value optional(std::size_t slot) const { return slot < inputs_.size() ? inputs_[slot] : Value(); }
  [[nodiscard]] bool has(std::size_t slot) const { return static_cast<bool>(optional(slot)); }
  const Value& operator[](std::size_t slot) const {
    if (!has(slot)) invalid(fmt::format("input {} is missing", slot));
    return inputs_[slot];
  }
  /// The input, which must have at least `least` and at most `most` axes.
  [[nodiscard]] const Value& ranked(std::size_t slot, std::size_t least, std::size_t most = max_rank) const {
    const Value& x = (*this)[slot];
    if (x->rank() >= least && x->rank() <= most) return x;
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("input {} needs {} {} axes, and is {}", slot, x->rank() < least ? "at least" : "at most",
                            x->rank() < least ? least : most, to_string(x->shape())));
  }
  [[nodiscard]] Values from(std::size_t first) const {
    Values values;
    for (std::size_t slot = first; slot < inputs_.size(); ++slot) values.push_back((*this)[slot]);
    return values;
  }

  // Inputs that must be known while the graph is built.

  /// Numbers beyond `endless` in either direction stand for no bound at all, and are cut back to it.
  static constexpr std::int64_t endless = std::int64_t{1} << 40;

  [[nodiscard]] Dims sizes(std::size_t slot) const {
    Dims sizes = known(slot, as_size);
    for (Size& size : sizes) {
      if (size.is_fixed()) size = std::clamp(size.factor(), -endless, endless);
    }
    return sizes;
  }
  [[nodiscard]] Dims shape(std::size_t slot) const {
    Dims shape = sizes(slot);
    if (std::ranges::any_of(shape, [](Size size) { return size.factor() < 0; }))
      invalid(fmt::format("input {} is {}, and no size can be negative", slot, to_string(shape)));
    return shape;
  }
  [[nodiscard]] std::vector<double> reals(std::size_t slot) const { return known(slot, as_real); }
  [[nodiscard]] Size size(std::size_t slot) const { return only(sizes(slot), slot); }
  [[nodiscard]] double real(std::size_t slot) const { return only(reals(slot), slot); }

  /// A list that is an attribute in old opsets and an input in new ones. Empty if it is neither.
  [[nodiscard]] Dims sizes(std::size_t slot, std::string_view name) const {
    if (has(slot)) return sizes(slot);
    Dims sizes;
    if (const Attribute* attribute = node_->find(name)) {
      for (const std::int64_t value : attribute->integers) sizes.emplace_back(std::clamp(value, -endless, endless));
    }
    return sizes;
  }
  [[nodiscard]] Integers integers(std::size_t slot, std::string_view name) const {
    Integers integers;
    for (const Size size : sizes(slot, name)) integers.push_back(size.number());
    return integers;
  }

  // Attributes.

  [[nodiscard]] bool has(std::string_view name) const { return node_->find(name) != nullptr; }
  [[nodiscard]] const Attribute& attribute(std::string_view name) const {
    const Attribute* found = node_->find(name);
    if (found == nullptr) invalid(fmt::format("the attribute {} is missing", name));
    return *found;
  }
  [[nodiscard]] Integers integers(std::string_view name) const { return integers(inputs_.size(), name); }
  [[nodiscard]] std::int64_t integer(std::string_view name) const {
    const std::int64_t value = single(attribute(name).integers, name);
    if (!std::in_range<std::int32_t>(value)) invalid(fmt::format("the attribute {} is {}", name, value));
    return value;
  }
  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t absent) const {
    return has(name) ? integer(name) : absent;
  }
  [[nodiscard]] std::int64_t positive(std::string_view name) const {
    if (integer(name) < 1) invalid(fmt::format("the attribute {} is {}, and must be at least 1", name, integer(name)));
    return integer(name);
  }
  [[nodiscard]] bool flag(std::string_view name, bool absent = false) const {
    return integer(name, absent ? 1 : 0) != 0;
  }
  [[nodiscard]] double real(std::string_view name, double absent) const {
    return has(name) ? single(attribute(name).reals, name) : absent;
  }
  /// One of the `choices`, of which the first is the default.
  [[nodiscard]] std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
    if (!has(name)) return *choices.begin();
    const std::string given = single(attribute(name).texts, name);
    const auto* const found = std::ranges::find(choices, given);
    if (found == choices.end()) lacking(fmt::format("{} = {}", name, excerpt(given)));
    return *found;
  }
  [[nodiscard]] ElementType element(std::string_view name, ElementType absent) const {
    if (!has(name)) return absent;
    const DataType type = data_type(integer(name));
    if (!type.element) lacking(fmt::format("the element type {}", type.name));
    return *type.element;
  }
  /// The attribute `axis`, as an axis of the first input.
  [[nodiscard]] std::size_t axis(std::int64_t absent) const {
    return index_of("axis", (*this)[0], integer("axis", absent));
  }
  [[nodiscard]] const Graph& graph(std::string_view name) const {
    if (!attribute(name).graph) invalid(fmt::format("the attribute {} is no graph", name));
    return *attribute(name).graph;
  }

 private:
  template <std::copyable T>
  [[nodiscard]] std::vector<T> known(std::size_t slot, std::optional<T> (*convert)(const Folded&)) const {
    const Folder::Known* folded = trace_->folder.find((*this)[slot]);
    const auto refuse = [&](std::string_view why) {
      return Error(ErrorCode::unsupported, fmt::format("its input {} must be known while the graph is built, and {}",
                                                       excerpt(node_->inputs[slot]), why));
    };
    if (folded == nullptr) throw refuse("depends on data or on weights");
    std::vector<T> values;
    for (const Folded& element : folded->elements) {
      const std::optional<T> value = convert(element);
      if (!value) throw refuse("is no simple formula of run-time sizes: call the model on fixed sizes");
      values.push_back(*value);
    }
    return values;
  }

  template <std::copyable T>
  static T only(const std::vector<T>& values, std::size_t slot) {
    if (values.size() != 1) invalid(fmt::format("input {} has {} elements, and needs one", slot, values.size()));
    return values[0];
  }

  /// A writer may leave out a value that is zero.
  template <std::copyable T>
  static T single(const std::vector<T>& values, std::string_view name) {
    if (values.size() > 1) invalid(fmt::format("the attribute {} is a list, and must be one value", name));
    return values.empty() ? T() : values[0];
  }

  Trace* trace_;
  const Node* node_;
  Values inputs_;
};

/// An entry in the table of operators.
class Operator {
 public:
  /// `since` is the first opset in which the operator means what the function does.
  Operator(std::string_view type, std::int64_t opset, Value (*one)(const Call&))
      : name(type), since(opset), one_(one) {}
  Operator(std::string_view type, std::int64_t opset, Values (*several)(const Call&))
      : name(type), since(opset), several_(several) {}

  Values operator()(const Call& call) const { return one_ != nullptr ? Values{one_(call)} : several_(call); }

  std::string_view name;
  std::int64_t since;

 private:
  Value (*one_)(const Call&) = nullptr;
  Values (*several_)(const Call&) = nullptr;
};

using Operators = std::vector<Operator>;

inline Value as_int64(const Value& x) { return converted(x, ElementType::int64); }
inline Value int64_of(Size size) { return ir::size_of(size, ElementType::int64); }

/// The sizes of the axes [first, last) of `x`.
inline Dims sizes_between(const Value& x, std::size_t first, std::size_t last) {
  const std::span<const Size> part = std::span(x->shape()).subspan(first, last - first);
  return {part.begin(), part.end()};
}

/// `x` with one axis in the place of those from `first` on.
inline Value flattened_from(const Value& x, std::size_t first) {
  Dims shape = sizes_between(x, 0, first);
  shape.push_back(element_count(sizes_between(x, first, x->rank())));
  return ir::reshape(x, std::move(shape));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
