// Constant folding of small tensors, whose elements may be formulas of run-time sizes. It works on the primitives, so
// each operator is written once and serves shape arithmetic too.
#pragma once

#include <cmath>
#include <fusegrad/check/host_tensor.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/onnx/formulas.hpp>
#include <fusegrad/onnx/proto.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// One repeated value becomes a literal of the kernels, and anything else a constant of the program.
inline ir::Value constant_of(const HostArray& array) {
  const ElementType element = array.type.element;
  if (array.bytes.empty()) return ir::constant(0.0, array.type);
  if (!is_uniform(array)) return make_constant(array.type, {element, array.bytes});
  const auto first = std::span(array.bytes).first(static_cast<std::size_t>(bytes_of(element)));
  return std::visit([&](const auto& one) { return ir::constant(one[0], array.type); }, check::decode(first, element));
}

class Folder {
 public:
  static constexpr std::int64_t most_elements = 256;

  struct Known {
    std::vector<Folded> elements{};
    /// It depends on an argument of the model's call, in which the caller may take a derivative.
    bool is_pinned = false;
  };

  /// Keeps the folder out of the caller's graph. An argument that is a constant may still give a shape.
  void add_argument(const ir::Value& value) {
    if (value->operands.empty()) find(value);
    if (std::optional<Known>& known = known_.try_emplace(value.get(), Entry{value}).first->second.known)
      known->is_pinned = true;
  }

  /// Null if the tensor is large, or depends on data or on weights.
  const Known* find(const ir::Value& value) {
    auto entry = known_.find(value.get());
    if (entry == known_.end()) {
      Entry evaluated{value, evaluate(*value)};
      entry = known_.emplace(value.get(), std::move(evaluated)).first;
    }
    const std::optional<Known>& known = entry->second.known;
    return known ? &*known : nullptr;
  }

  /// The value of a tensor of one element, if that is a constant of the model.
  std::optional<double> number(const ir::Value& value) {
    const Known* known = value->count() == 1 ? find(value) : nullptr;
    return known != nullptr && !known->is_pinned ? as_real(known->elements[0]) : std::nullopt;
  }

  /// A constant or a size in the place of the tensor, if it is one.
  ir::Value simplest(const ir::Value& value) {
    const Known* known = value->operands.empty() ? nullptr : find(value);
    if (known == nullptr || known->is_pinned) return value;
    if (known->elements.size() == 1) {
      const std::optional<Size> size = as_size(known->elements[0]);
      if (size && !size->is_fixed() && formulas_.at_most(0, *size) && !is_short_real(value->element()))
        return ir::reshape(ir::size_of(*size, value->element()), value->shape());
    }
    check::Elements numbers = is_real(value->element()) ? check::Elements(check::Reals()) : check::Integers();
    for (const Folded& element : known->elements) {
      const auto* number = std::get_if<ir::Scalar>(&element);
      if (number == nullptr) return value;
      std::visit([&]<class T>(std::vector<T>& all) { all.push_back(std::get<T>(*number)); }, numbers);
    }
    return constant_of({value->type, check::encode(numbers, value->element())});
  }

  [[nodiscard]] const Formulas& formulas() const { return formulas_; }

 private:
  static constexpr std::int64_t most_elements_in_all = 1 << 22;

  struct Entry {
    ir::Value value;  ///< Held, so that no other node gets its address.
    std::optional<Known> known{};
  };

  using Position = std::vector<std::int64_t>;

  std::optional<Known> evaluate(const ir::Node& node) {
    const auto is_small = [](Size size) { return size.is_fixed() && size.factor() <= most_elements; };
    if (!std::ranges::all_of(node.shape(), is_small) || !is_small(node.count()) || node.has_results()) return {};
    if (const auto* state = node.as<ir::op::State>()) return elements_of(*state->cell);
    if (node.is<ir::op::Input, ir::op::Matmul, ir::op::Cumsum, ir::op::Scatter, ir::op::Track>()) return {};
    Known known;
    for (const ir::Value& operand : node.operands) {
      const Known* own = find(operand);
      if (own == nullptr) return {};
      known.is_pinned = known.is_pinned || own->is_pinned;
    }
    spend(node.count().factor());
    for (std::int64_t flat = 0; flat < node.count().factor(); ++flat) {
      Position position(node.rank());
      std::int64_t rest = flat;
      for (std::size_t axis = node.rank(); axis-- > 0; rest /= length(node, axis))
        position[axis] = rest % length(node, axis);
      known.elements.push_back(
          std::visit([&](const auto& op) { return this->element(op, node, position); }, node.operation));
    }
    return known;
  }

  std::optional<Known> elements_of(const Cell& cell) {
    if (!cell.is_constant()) return {};
    spend(element_count(cell.type.shape).factor());
    Known known;
    const auto add = [&](const auto& numbers) {
      for (const auto number : numbers) known.elements.emplace_back(ir::Scalar(number));
    };
    std::visit(add, check::decode(read(cell), cell.type.element));
    return known;
  }

  void spend(std::int64_t elements) {
    spent_ += elements;
    if (spent_ <= most_elements_in_all) return;
    throw Error(ErrorCode::unsupported, fmt::format("the model folds more than {} constants", most_elements_in_all));
  }

  static std::int64_t length(const ir::Node& node, std::size_t axis) { return node.shape()[axis].factor(); }

  static std::size_t offset(const ir::Node& node, const Position& position) {
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < node.rank(); ++axis) flat = (flat * length(node, axis)) + position[axis];
    return static_cast<std::size_t>(flat);
  }

  const Folded& at(const ir::Value& x, const Position& position) { return find(x)->elements.at(offset(*x, position)); }

  // One element of each primitive, whose operands are known.

  static Folded element(const std::convertible_to<ir::Operation> auto&, const ir::Node&, const Position&) { return {}; }
  static Folded element(const ir::op::Constant& op, const ir::Node&, const Position&) { return op.value; }
  static Folded element(const ir::op::Iota&, const ir::Node& node, const Position& position) {
    return ir::convert(position[0], node.element());
  }
  Folded element(const ir::op::SizeOf& op, const ir::Node& node, const Position&) {
    return formulas_.extent(op.size, node.element());
  }

  Folded element(const ir::op::Map& op, const ir::Node& node, const Position& position) {
    std::vector<Folded> operands(node.operands.size());
    std::ranges::transform(node.operands, operands.begin(), [&](const ir::Value& x) { return at(x, position); });
    return formulas_.apply(*op.function, operands, node.operands[0]->element(), node.element());
  }
  Folded element(const ir::op::Cast&, const ir::Node& node, const Position& position) {
    return formulas_.cast(at(node.operands[0], position), node.element());
  }
  Folded element(const ir::op::Select&, const ir::Node& node, const Position& position) {
    const std::optional<Size> condition = as_size(at(node.operands[0], position));
    return condition ? at(node.operands[*condition == 0 ? 2 : 1], position) : Folded();
  }
  Folded element(const ir::op::Custom&, const ir::Node& node, const Position& position) {
    return at(node.operands[0], position);
  }
  /// An index that may fail its check is left to the device, which reports it.
  Folded element(const ir::op::Check& op, const ir::Node& node, const Position& position) {
    const std::optional<Size> index = as_size(at(node.operands[0], position));
    const bool passes = index && index->is_fixed() && op.limit.is_fixed() && index->factor() >= 0 &&
                        index->factor() < op.limit.factor();
    return passes ? at(node.operands[0], position) : Folded();
  }

  Folded element(const ir::op::Reshape&, const ir::Node& node, const Position& position) {
    return find(node.operands[0])->elements.at(offset(node, position));
  }
  Folded element(const ir::op::Broadcast&, const ir::Node& node, Position position) {
    for (std::size_t axis = 0; axis < node.rank(); ++axis) position[axis] %= length(*node.operands[0], axis);
    return at(node.operands[0], position);
  }
  Folded element(const ir::op::Transpose& op, const ir::Node& node, const Position& position) {
    Position source(node.rank());
    for (std::size_t axis = 0; axis < node.rank(); ++axis) source[op.order[axis]] = position[axis];
    return at(node.operands[0], source);
  }
  Folded element(const ir::op::Slice& op, const ir::Node& node, Position position) {
    position[op.axis] += op.start.factor();
    return op.start.is_fixed() ? at(node.operands[0], position) : Folded();
  }
  Folded element(const ir::op::Flip& op, const ir::Node& node, Position position) {
    position[op.axis] = length(node, op.axis) - 1 - position[op.axis];
    return at(node.operands[0], position);
  }
  Folded element(const ir::op::Window& op, const ir::Node& node, Position position) {
    position[op.axis] = (position[op.axis] * op.stride) + (position[op.axis + 1] * op.dilation);
    position.erase(position.begin() + static_cast<std::ptrdiff_t>(op.axis) + 1);
    return at(node.operands[0], position);
  }
  Folded element(const ir::op::Concat& op, const ir::Node& node, Position position) {
    auto piece = node.operands.begin();
    for (; position[op.axis] >= length(**piece, op.axis); ++piece) position[op.axis] -= length(**piece, op.axis);
    return at(*piece, position);
  }
  Folded element(const ir::op::Gather& op, const ir::Node& node, Position position) {
    const std::optional<Size> index = as_size(at(node.operands[1], position));
    if (!index || !index->is_fixed()) return {};
    position[op.axis] = index->factor();
    const bool is_inside = index->factor() >= 0 && index->factor() < length(*node.operands[0], op.axis);
    return is_inside ? at(node.operands[0], position) : Folded();
  }

  Folded element(const ir::op::Reduce& op, const ir::Node& node, const Position& position) {
    if (op.kind == ir::Reduction::median) return {};
    const ir::Value& x = node.operands[0];
    const std::span<const Size> shape = x->shape();
    const auto terms = static_cast<std::size_t>(element_count(shape.subspan(op.first, op.last - op.first)).factor());
    const auto stride = static_cast<std::size_t>(element_count(shape.subspan(op.last)).factor());
    Folded total = ir::identity_of(op.kind, node.element());
    for (std::size_t i = 0; i < terms; ++i) {
      const Folded& term = find(x)->elements.at(offset(*x, position) + (i * stride));
      total =
          i == 0 ? term : formulas_.apply(*ir::definition_of(op.kind), {total, term}, node.element(), node.element());
    }
    return total;
  }

  Formulas formulas_;
  std::unordered_map<const ir::Node*, Entry> known_;
  std::int64_t spent_ = 0;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
