// A mean is a sum and a divisor. Those add up over any parts of a batch, and the mean does not. This is the one place
// that finds them: for scores, for accumulated gradients, and for ranks. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/batch/dependence.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/key.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::batch {

/// Gives equal numbers to nodes that compute the same in the same way.
class ValueNumbers {
 public:
  std::size_t operator()(const Value& root) {
    if (numbers_.contains(root)) return numbers_.at(root);
    for (const Value& value : ir::topological_order(std::span(&root, 1))) {
      if (numbers_.contains(value)) continue;
      ir::Key key;
      key.add(value->operation, value->type);
      for (const Value& operand : value->operands) key.add(numbers_.at(operand));
      numbers_.emplace(value, known_.intern(key).first);
    }
    return numbers_.at(root);
  }

 private:
  struct Hash {
    std::size_t operator()(const Value& value) const { return std::hash<const ir::Node*>()(value.get()); }
  };

  std::unordered_map<Value, std::size_t, Hash> numbers_;
  ir::Interner known_;
};

/// How a value that has no rows depends on the batch.
struct Form {
  enum class Kind : std::uint8_t {
    constant,
    sum,   ///< Over independent rows, or a linear function of such sums.
    mean,  ///< `numerator / divisor + offset`: a sum, a scalar sum, and a constant if there is one.
    other,
  };

  Kind kind = Kind::other;
  Value numerator{};
  Value divisor{};
  Value offset{};

  [[nodiscard]] bool is_mean_of_rows() const { return kind == Kind::mean && divisor->is<op::SizeOf>(); }
  /// The sum whose quotient by the divisor is the whole mean.
  [[nodiscard]] Value whole_numerator() const {
    return offset ? numerator + (offset * ir::cast(divisor, offset->element())) : numerator;
  }
};

class Totals {
 public:
  using enum Form::Kind;

  /// `order` is topological. If it has no batch axis, as when all sizes are fixed, each reduction of the inputs to one
  /// number counts as a sum over the batch.
  Totals(std::span<const Value> order, LocalNorms local)
      : dependence_(order, local), has_batch_(std::ranges::any_of(order, has_rows)) {
    for (const Value& value : order) forms_.emplace(value.get(), form_of(value));
  }

  [[nodiscard]] const Form& operator[](const Value& value) const { return forms_.at(value.get()); }
  [[nodiscard]] const Dependence& dependence() const { return dependence_; }
  [[nodiscard]] bool has_batch() const { return has_batch_; }

 private:
  Form form_of(const Value& value) {
    const ir::Node& node = *value;
    const Dependence::Facts& facts = dependence_[value];
    const std::span<const Value> x = value_operands(node);
    const auto constant_operand = [&](const Value& operand) { return is_constant(operand); };
    if (has_batch_ ? !facts.varies : !node.is<op::Input>() && std::ranges::all_of(x, constant_operand))
      return {constant};
    if (has_rows(value) || !dependence_.is_separable(value) || dependence_.is_local(value)) return {};
    if (const auto* size = node.as<op::SizeOf>()) return {is_by_rows(size->size) ? sum : other};

    const auto* reduce = node.as<op::Reduce>();
    const auto* scatter = node.as<op::Scatter>();
    if ((reduce != nullptr && reduce->kind != ir::Reduction::sum) ||
        (scatter != nullptr && scatter->kind != ir::Reduction::sum))
      return {};
    if (facts.kind == Dependence::Kind::reduction ||
        (!has_batch_ && reduce != nullptr && node.count() == 1 && (*this)[x[0]].kind == other))
      return {sum};
    return form_from_operands(value);
  }

  [[nodiscard]] bool is_constant(const Value& value) const { return (*this)[value].kind == constant; }

  /// For a node that does not itself reduce the batch.
  Form form_from_operands(const Value& value) {
    const ir::Node& node = *value;
    const std::span<const Value> x = value_operands(node);
    if (node.is<op::Custom, op::Track>()) return as_given(value);
    if (node.is<op::Reshape, op::Transpose, op::Slice, op::Flip, op::Reduce>() ||
        ir::applies(node, ir::Arithmetic::negate) || (node.is<op::Cast>() && is_real(node.element())))
      return linear_in(value, 0);
    if (ir::applies(node, ir::Arithmetic::add) || ir::applies(node, ir::Arithmetic::subtract)) return added(value);
    if (ir::applies(node, ir::Arithmetic::multiply) && (is_constant(x[0]) || is_constant(x[1])))
      return linear_in(value, is_constant(x[0]) ? 1 : 0);
    if (ir::applies(node, ir::Arithmetic::divide) && is_real(node.element()))
      return is_constant(x[1]) ? linear_in(value, 0) : divided(x[0], x[1]);
    return {};
  }

  /// The node has a derivative or a side effect of its own, so it must stay a part of the numerator.
  [[nodiscard]] Form as_given(const Value& value) const {
    const Form& form = (*this)[value->operands[0]];
    if (form.kind != mean) return {form.kind};
    const ElementType element = form.numerator->element();
    return {mean, ir::cast(value, element) * ir::cast(form.divisor, element), form.divisor};
  }

  /// A numerator is not narrowed to 16 bits with its mean, since it may be far larger.
  [[nodiscard]] Form linear_in(const Value& value, std::size_t operand) const {
    const Form& form = (*this)[value->operands[operand]];
    if (form.kind != mean) return {form.kind};
    const auto apply = [&](const Value& part) {
      if (!part || (value->is<op::Cast>() && is_short_real(value->element()))) return part;
      std::vector<Value> operands = value->operands;
      operands[operand] = part;
      return ir::make(value->operation, std::move(operands),
                      {value->shape(), value->is<op::Cast>() ? value->element() : part->element()});
    };
    return {mean, apply(form.numerator), form.divisor, apply(form.offset)};
  }

  Form added(const Value& value) {
    const auto as_mean = [&](const Value& x) {
      return (*this)[x].kind == constant ? Form{mean, {}, {}, x} : (*this)[x];
    };
    const Form a = as_mean(value->operands[0]);
    const Form b = as_mean(value->operands[1]);
    if (a.kind != b.kind || (a.divisor && b.divisor && !are_alike(a, b))) return {};
    if (a.kind != mean) return {a.kind};
    const auto combine = [&](const Value& left, const Value& right) {
      if (!right) return left;
      if (!left) return ir::applies(*value, ir::Arithmetic::add) ? right : -right;
      return ir::make(value->operation, {left, right}, value->type);
    };
    return {mean, combine(a.numerator, b.numerator), a.divisor ? a.divisor : b.divisor, combine(a.offset, b.offset)};
  }

  bool are_alike(const Form& a, const Form& b) {
    if (a.is_mean_of_rows() || b.is_mean_of_rows()) return a.is_mean_of_rows() == b.is_mean_of_rows();
    return numbers_(a.divisor) == numbers_(b.divisor);
  }

  [[nodiscard]] Form divided(const Value& numerator, Value divisor) const {
    while (divisor->is<op::Broadcast, op::Reshape>()) divisor = Value(divisor->operands[0]);
    if ((*this)[numerator].kind != sum || (*this)[divisor].kind != sum || divisor->count() != 1) return {};
    const auto* size = divisor->as<op::SizeOf>();
    if (size == nullptr) return {mean, numerator, divisor->rank() == 0 ? divisor : ir::reshape(divisor, {})};
    const Size each = size->size / Size::batch();
    return {mean, each == 1 ? numerator : numerator / ir::size_of(each, numerator->element()),
            ir::size_of(Size::batch(), divisor->element())};
  }

  Dependence dependence_;
  bool has_batch_;
  std::unordered_map<const ir::Node*, Form> forms_;
  ValueNumbers numbers_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::batch
