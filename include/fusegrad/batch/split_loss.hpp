// A loss as a function of sums over independent rows. The sums and their gradients add up over any parts of a batch, be
// those calls or ranks, and the chain rule then gives the gradient of the whole. Only library bodies include this file.
#pragma once

#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/batch/totals.hpp>
#include <optional>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::batch {

class SplitLoss {
 public:
  /// One sum, and its gradient in each variable. There is no value where that is zero, and none at all if all are.
  struct Part {
    Value sum;
    std::vector<Value> gradients{};
  };

  /// None if the loss is no such function.
  static std::optional<SplitLoss> of(const Value& loss, std::vector<Value> variables, const Totals& totals) {
    SplitLoss split(loss, std::move(variables));
    return split.take_apart(totals) ? std::optional(std::move(split)) : std::nullopt;
  }

  /// The mean of the losses of the parts, each of which counts as 1.
  static SplitLoss as_mean_of_parts(const Value& loss, std::vector<Value> variables) {
    SplitLoss split(loss, std::move(variables));
    split.add_leaf(loss, {Form::Kind::mean, loss, ir::constant_like(loss, 1)});
    return split;
  }

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  /// Whether the loss is one mean. Its parts are then the numerator and the divisor.
  [[nodiscard]] bool is_mean() const { return leaves_.size() == 1 && leaves_[0].value == loss_ && parts_.size() == 2; }
  [[nodiscard]] std::int64_t backward_passes() const {
    return std::ranges::count_if(parts_, [](const Part& part) { return !part.gradients.empty(); });
  }

  /// From the parts, each added up. A mean over nothing adds nothing to a gradient.
  [[nodiscard]] std::vector<Value> gradients(std::span<const Part> wholes) const {
    std::vector<Value> leaves = variables_;
    for (const Part& whole : wholes) leaves.push_back(ir::stop_gradient(whole.sum));
    std::vector<Value> gradients = autodiff::gradients(loss_from(std::span(leaves).subspan(variables_.size())), leaves);
    for (std::size_t part = 0; part < wholes.size(); ++part) {
      const Value factor = gradients[variables_.size() + part];
      for (std::size_t i = 0; factor && i < wholes[part].gradients.size(); ++i) {
        const Value& gradient = wholes[part].gradients[i];
        if (!gradient) continue;
        const Value term = ir::cast(ir::reshape(factor, {}), gradient->element()) * gradient;
        gradients[i] = gradients[i] ? gradients[i] + term : term;
      }
    }
    gradients.resize(variables_.size());
    return gradients;
  }

 private:
  /// A sum or a mean of which the loss is a function.
  struct Leaf {
    Value value;
    Form form;
  };

  SplitLoss(Value loss, std::vector<Value> variables) : loss_(std::move(loss)), variables_(std::move(variables)) {}

  bool take_apart(const Totals& totals) {
    std::unordered_set<const ir::Node*> seen;
    for (std::vector pending{loss_}; !pending.empty();) {
      const Value value = std::move(pending.back());
      pending.pop_back();
      const Form& form = totals[value];
      if (form.kind == Form::Kind::constant || !seen.insert(value.get()).second) continue;
      if (form.kind == Form::Kind::other) {
        if (has_rows(value) || value->has_results()) return false;
        above_.insert(value.get());
        pending.insert(pending.end(), value->operands.rbegin(), value->operands.rend());
      } else if (!add_leaf(value, form)) {
        return false;
      }
    }
    return true;
  }

  bool add_leaf(const Value& value, const Form& form) {
    leaves_.push_back({value, form});
    return form.kind == Form::Kind::sum ? add_part(value) : add_part(form.numerator) && add_part(form.divisor);
  }

  /// Each element of a sum would need a backward pass of its own, so only scalars may depend on the variables.
  bool add_part(const Value& sum) {
    Part& part = parts_.emplace_back(Part{sum});
    if (!is_real(sum->element())) return true;
    const Value total = ir::reshape(ir::reduce(ir::Reduction::sum, ir::reshape(sum, {sum->count()}), {0}), {});
    part.gradients = autodiff::gradients(total, variables_, autodiff::Twins::merged);
    if (std::ranges::none_of(part.gradients, &Value::operator bool)) part.gradients.clear();
    return part.gradients.empty() || sum->count() == 1;
  }

  [[nodiscard]] Value loss_from(std::span<const Value> sums) const {
    std::unordered_map<const ir::Node*, Value> images;
    for (std::size_t next = 0; const auto& [value, form] : leaves_) {
      Value image = sums[next++];
      if (form.kind == Form::Kind::mean) {
        const Value divisor = ir::cast(sums[next++], image->element());
        image = image /
                ir::select(ir::equal(divisor, ir::constant_like(divisor, 0)), ir::constant_like(divisor, 1), divisor);
        image = ir::cast(form.offset ? image + form.offset : image, value->element());
      }
      images.emplace(value.get(), image);
    }
    for (const Value& value : ir::topological_order(std::span(&loss_, 1))) {
      if (!above_.contains(value.get())) continue;
      std::vector<Value> operands = value->operands;
      for (Value& operand : operands) operand = images.contains(operand.get()) ? images.at(operand.get()) : operand;
      images.emplace(value.get(), ir::make(value->operation, std::move(operands), value->type));
    }
    return images.contains(loss_.get()) ? images.at(loss_.get()) : loss_;
  }

  Value loss_;
  std::vector<Value> variables_;
  std::vector<Leaf> leaves_;
  std::vector<Part> parts_;                    // for each leaf its sum, or its numerator and its divisor
  std::unordered_set<const ir::Node*> above_;  // what leads from the leaves to the loss
};

/// Tells later analyses that `sum` adds up over the rows, so that they need not look into a backward pass.
inline Value marked_as_row_sum(const Value& sum) {
  const auto no_gradient = [](const ir::Chain&) { return std::vector<Value>(); };
  return ir::custom({std::string(row_sum), no_gradient}, sum, {});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::batch
