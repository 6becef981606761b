// Takes work out of a loop, and does it for all steps at once. A matmul that needs no state runs before the loop, and
// one that no state needs runs after it. A state that only adds up matmuls, as a weight's gradient does, becomes one
// matmul whose K runs over the steps too.
#pragma once

#include <fusegrad/compiler/loops/bodies.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class CodeMotion {
 public:
  using Value = ir::Value;

  CodeMotion(ir::op::Loop how, Value count, ir::LoopParts parts)
      : how_(std::move(how)),
        count_(std::move(count)),
        taken_(known_count(*count_) == how_.length ? Value()
                                                   : ir::less(ir::iota(how_.length, ElementType::int32), count_)),
        parts_(std::move(parts)),
        order_(ir::topological_order(parts_.results())),
        varying_(varying_in(parts_, order_)),
        carried_(dependents(order_, arguments_of(parts_.states))),
        terms_(parts_.states.size()) {
    for (const Value& value : order_) {
      if (sums_rows(*value)) after_sums_.insert(value.get());
    }
    after_sums_ = dependents(order_, std::move(after_sums_));
    // First the sums of matmuls, and then the sums of what is stored by now.
    for (int round = 0; round < 2; ++round) {
      at_hand_ = set_of(stored_);
      find_accumulators();
      find_late_work();
      stacks_ = {};
      stored_.clear();
      static_cast<void>(results());
    }
  }

  [[nodiscard]] bool has_work() const {
    const auto is_hoisted = [&](const Value& x) { return is_early(*x); };
    return !late_.empty() || std::ranges::any_of(order_, is_hoisted) ||
           std::ranges::any_of(terms_, [](const Value& term) { return static_cast<bool>(term); });
  }

  /// What passes through memory at each step, and was no result before.
  [[nodiscard]] std::vector<Value> new_slices() const {
    std::vector<Value> slices = stored_;
    std::erase_if(slices, [&](const Value& x) { return std::ranges::count(parts_.outputs, x) > 0; });
    std::ranges::copy_if(order_, std::back_inserter(slices), [&](const Value& x) { return is_early(*x); });
    return slices;
  }

  /// The last states, and the outputs.
  [[nodiscard]] std::vector<Value> run() && {
    ir::LoopParts rest{.sequences = parts_.sequences, .invariants = parts_.invariants, .outputs = stored_};
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i]) continue;
      rest.states.push_back(parts_.states[i]);
      rest.nexts.push_back(parts_.nexts[i]);
    }
    NodeMap<Value> slices;
    for (const Value& value : order_) {
      if (is_early(*value)) slices[value.get()] = rest.sequences.emplace_back(ir::step_through(stack(value))).argument;
    }
    take_results(rest, substitute(rest.results(), slices));
    from_loop_ = put_together(how_, count_, std::move(rest));
    stacks_ = {};
    return results();
  }

 private:
  [[nodiscard]] bool is_early(const ir::Node& x) const {
    return x.is<ir::op::Matmul>() && varying_.contains(&x) && !carried_.contains(&x);
  }

  void find_accumulators() {
    NodeMap<int> uses;
    for (const Value& result : parts_.results()) ++uses[result.get()];
    for (const Value& value : order_) {
      for (const Value& operand : value->operands) ++uses[operand.get()];
    }
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      const Value& now = parts_.states[i].argument;
      const Value& next = parts_.nexts[i];
      if (!ir::applies(*next, ir::Arithmetic::add) || !is_real(next->element()) || uses[next.get()] != 1 ||
          uses[now.get()] != 1 || std::ranges::count(next->operands, now) == 0)
        continue;
      const Value& term = next->operands[next->operands[0] == now ? 1 : 0];
      if (has_total(term, deepest_sum)) terms_[i] = term;
    }
  }

  /// A sum over the first axis, which is usually that of the rows, would keep the loop out of one kernel.
  void find_late_work() {
    std::vector<Value> nexts;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (!terms_[i]) nexts.push_back(parts_.nexts[i]);
    }
    const NodeSet needed = set_of(ir::topological_order(nexts));
    NodeSet sums;
    for (const Value& value : order_) {
      if ((value->is<ir::op::Matmul>() || sums_rows(*value)) && carried_.contains(value.get()) &&
          !needed.contains(value.get()))
        sums.insert(value.get());
    }
    late_ = dependents(order_, std::move(sums));
  }

  static bool sums_rows(const ir::Node& x) {
    const auto* reduce = x.as<ir::op::Reduce>();
    return reduce != nullptr && reduce->kind == ir::Reduction::sum && reduce->first == 0;
  }
  static bool is_linear(const ir::Node& x) {
    using enum ir::Arithmetic;
    return is_view(x) || x.is<ir::op::Concat>() || ir::applies(x, add) || ir::applies(x, subtract) ||
           ir::applies(x, negate);
  }
  /// Whether the node is its second operand at some steps, and zero at the others.
  static bool is_gate(const ir::Node& x) {
    return x.is<ir::op::Select>() && is_zero(*x.operands[2]) && behind_views(*x.operands[0]).count() == 1;
  }
  [[nodiscard]] bool is_outer_product(const ir::Node& x) const {
    return x.is<ir::op::Matmul>() && x.rank() == 2 && varying_.contains(x.operands[0].get()) &&
           varying_.contains(x.operands[1].get());
  }

  [[nodiscard]] bool has_total(const Value& term, int depth) const {
    if (is_zero(*term) || is_outer_product(*term) || sums_rows(*term) || at_hand_.contains(term.get())) return true;
    if (depth > 0 && is_gate(*term)) return has_total(term->operands[1], depth - 1);
    if (depth == 0 || !is_linear(*term)) return depth > 0 && after_sums_.contains(term.get());
    return std::ranges::all_of(term->operands, [&](const Value& x) { return has_total(x, depth - 1); });
  }

  /// Zero at the steps at which `live` fails, if that has a value.
  static Value masked(const Value& all, const Value& live) {
    Dims each_step(all->rank(), 1);
    each_step[0] = all->shape()[0];
    return live ? ir::select(ir::reshape(live, each_step), all, ir::constant_like(all, 0)) : all;
  }

  /// The sum of a term over the steps at which `live` holds, or over all of them.
  Value total(const Value& term, const Value& live) {
    const auto counted = [&](const Value& x) { return masked(stack(x), live); };
    if (is_zero(*term)) return term;
    if (is_outer_product(*term)) {
      const Value& left = term->operands[0];
      const Value columns = swaps_last_axes(*left) ? counted(left->operands[0]) : ir::transpose(counted(left));
      return ir::matmul(ir::transpose(ir::merge_axes(columns, 0)), ir::merge_axes(counted(term->operands[1]), 0));
    }
    if (sums_rows(*term)) {
      std::vector<std::size_t> axes(term->as<ir::op::Reduce>()->last + 1);
      std::iota(axes.begin(), axes.end(), 0);
      return ir::reshape(ir::reduce(ir::Reduction::sum, counted(term->operands[0]), axes), term->shape());
    }
    if (at_hand_.contains(term.get()) || (!is_gate(*term) && !is_linear(*term)))
      return ir::reshape(ir::reduce(ir::Reduction::sum, counted(term), {0}), term->shape());
    if (is_gate(*term)) {
      Value flag = term->operands[0];
      while (is_view(*flag)) flag = Value(flag->operands[0]);
      const Value own = ir::reshape(stack(flag), {how_.length});
      return total(term->operands[1], live ? ir::map(ir::Arithmetic::minimum, {live, own}) : own);
    }
    std::vector<Value> totals = term->operands;
    for (Value& operand : totals) operand = total(operand, live);
    return ir::make(term->operation, std::move(totals), term->type);
  }

  /// A node of the body at all steps, along a new first axis.
  Value stack(const Value& x) {
    if (const Value* known = stacks_.get(x.get())) return *known;
    const ir::OriginScope origin(x->origin);
    Dims shape = x->shape();
    shape.insert(shape.begin(), how_.length);
    const Value all = make_stack(x, {std::move(shape), x->element()});
    return stacks_[x.get()] = all;
  }

  Value make_stack(const Value& x, const TensorType& type) {
    const auto outside = [&](const Value& invariant) { return with_invariants({invariant}, parts_)[0]; };
    if (!varying_.contains(x.get())) return ir::broadcast(outside(x), type.shape);
    for (const auto& [sequence, slice] : parts_.sequences) {
      if (slice == x) return sequence;
    }
    if (carried_.contains(x.get()) && !late_.contains(x.get()) &&
        !x->is<ir::op::Reshape, ir::op::Transpose, ir::op::Broadcast>()) {
      if (std::ranges::count(stored_, x) == 0) stored_.push_back(x);
      const auto from_end = static_cast<std::size_t>(stored_.end() - std::ranges::find(stored_, x));
      return from_loop_.empty() ? ir::argument(type) : from_loop_[from_loop_.size() - from_end];
    }
    std::vector<Value> operands = x->operands;
    if (x->is<ir::op::Matmul>() && x->rank() == 2 && !varying_.contains(operands[1].get()))
      return ir::reshape(ir::matmul(ir::merge_axes(stack(operands[0]), 0), outside(operands[1])), type.shape);
    for (Value& operand : operands) operand = stack(operand);
    return ir::make(ir::one_axis_in(x->operation), std::move(operands), type);
  }

  /// Until the loop is made, this only finds out what it must store.
  std::vector<Value> results() {
    std::vector<Value> outputs = parts_.outputs;
    for (Value& output : outputs) {
      const Value all = stack(output);
      output = std::ranges::count(stored_, output) > 0 ? all : masked(all, taken_);
    }
    std::vector<Value> all;
    for (std::size_t i = 0, carried = 0; i < terms_.size(); ++i) {
      const Value& first = parts_.states[i].outside;
      if (const Value sum = terms_[i] ? total(terms_[i], taken_) : Value()) {
        all.push_back(is_zero(*first) ? sum : first + sum);
      } else {
        all.push_back(from_loop_.empty() ? first : from_loop_[carried++]);
      }
    }
    all.insert(all.end(), outputs.begin(), outputs.end());
    return all;
  }

  static constexpr int deepest_sum = 24;

  ir::op::Loop how_;
  Value count_;
  Value taken_;  ///< Which steps the loop takes, unless that is all of them.
  ir::LoopParts parts_;
  std::vector<Value> order_;
  NodeSet varying_;
  NodeSet carried_;           ///< What depends on the states.
  NodeSet after_sums_;        ///< What depends on a sum over the rows.
  NodeSet late_;              ///< What is computed after the loop.
  std::vector<Value> terms_;  ///< For each state that is summed after the loop, what a step adds to it.
  std::vector<Value> stored_;
  NodeSet at_hand_;  ///< What is stored even if no sum needs it.
  std::vector<Value> from_loop_;
  NodeMap<Value> stacks_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
