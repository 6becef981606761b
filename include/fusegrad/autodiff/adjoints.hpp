// Reverse mode for every primitive, written in primitives. Only library bodies include this file.
#pragma once

#include <functional>
#include <fusegrad/autodiff/rules.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// Visits a node's operation, and hands `seed` times the node's Jacobian to each operand that wants it.
class Adjoint {
 public:
  using Wants = std::function<bool(std::size_t operand)>;
  using Receive = std::function<void(std::size_t operand, const Value& gradient)>;

  Adjoint(Value result, Value seed, Wants wants, Receive receive)
      : result_(std::move(result)), seed_(std::move(seed)), wants_(std::move(wants)), receive_(std::move(receive)) {}

  void operator()(const op::Input&) const {}
  void operator()(const op::State&) const {}
  void operator()(const op::Constant&) const {}
  void operator()(const op::Iota&) const {}
  void operator()(const op::SizeOf&) const {}
  void operator()(const op::Check&) const {}
  void operator()(const op::Bitcast&) const {}
  void operator()(const op::RadixRank&) const {}
  void operator()(const op::SegmentSum&) const { detail::internal_error("only the compiler makes a segment sum"); }
  // A loop needs the seeds of all its results at once: see loops.hpp.
  void operator()(const OneOf<op::Loop, op::ReverseLoop, op::Kernel, op::Result> auto&) const {}

  void operator()(const op::Map& map) const {
    for (std::size_t i = 0; i < result_->operands.size(); ++i) {
      give(i, [&] { return map.function->derivative({seed_, result_, result_->operands}, i); });
    }
  }
  void operator()(const op::Select&) const {
    give(1, [&] { return ir::select(operand(0), seed_, number(0)); });
    give(2, [&] { return ir::select(operand(0), number(0), seed_); });
  }
  void operator()(const op::Cast&) const {
    give(0, [&] { return ir::cast(seed_, operand(0)->element()); });
  }

  void operator()(const op::Reshape&) const {
    give(0, [&] { return ir::reshape(seed_, operand(0)->shape()); });
  }
  void operator()(const op::Transpose& transpose) const {
    std::vector<std::size_t> inverse(transpose.order.size());
    for (std::size_t axis = 0; axis < inverse.size(); ++axis) inverse[transpose.order[axis]] = axis;
    give(0, [&] { return ir::transpose(seed_, inverse); });
  }
  void operator()(const op::Broadcast&) const {
    std::vector<std::size_t> stretched;
    for (std::size_t axis = 0; axis < result_->rank(); ++axis) {
      if (operand(0)->shape()[axis] != result_->shape()[axis]) stretched.push_back(axis);
    }
    give(0, [&] { return ir::reduce(ir::Reduction::sum, seed_, stretched); });
  }
  void operator()(const op::Slice& slice) const {
    const Size after = length(operand(0), slice.axis) - slice.start - length(result_, slice.axis);
    give(0, [&] { return ir::pad(seed_, slice.axis, slice.start, after); });
  }
  void operator()(const op::Flip& flip) const {
    give(0, [&] { return ir::flip(seed_, flip.axis); });
  }
  void operator()(const op::Window& window) const {
    give(0, [&] { return overlap_and_add(window); });
  }
  void operator()(const op::Concat& concat) const {
    Size start = 0;
    for (std::size_t i = 0; i < result_->operands.size(); ++i) {
      const Size count = length(operand(i), concat.axis);
      give(i, [&] { return ir::slice(seed_, concat.axis, start, count); });
      start = start + count;
    }
  }

  void operator()(const op::Reduce& reduce) const {
    give(0, [&] { return times_partials(reduce, result_, seed_); });
  }
  void operator()(const op::Matmul&) const {
    give(0, [&] { return ir::matmul(seed_, ir::transpose(operand(1))); });
    give(1, [&] { return ir::matmul(ir::transpose(operand(0)), seed_); });
  }

  void operator()(const op::Cumsum& sum) const {
    give(0, [&] { return ir::flip(ir::cumsum(ir::flip(seed_, sum.axis), sum.axis), sum.axis); });
  }

  void operator()(const op::Gather& gather) const {
    give(0, [&] {
      return ir::scatter(ir::Reduction::sum, operand(1), seed_, gather.axis, operand(0)->shape()[gather.axis],
                         gather.grain);
    });
  }
  void operator()(const op::Scatter& scatter) const {
    give(1, [&] { return ir::gather(seed_, operand(0), scatter.axis, scatter.grain); });
  }

  void operator()(const op::Custom& custom) const {
    const std::vector<Value> gradients =
        call_rule(custom.rule, {seed_, result_, std::span(result_->operands).subspan(1)});
    for (std::size_t i = 0; i < gradients.size(); ++i) give(i + 1, [&] { return gradients[i]; });
  }
  void operator()(const op::Track&) const {
    give(0, [&] { return seed_; });
  }

 private:
  /// Puts each window of the seed back where it came from. It reads and never scatters.
  [[nodiscard]] Value overlap_and_add(const op::Window& window) const {
    const auto [axis, stride, dilation] = window;
    const std::int64_t taps = length(result_, axis + 1).number();
    const std::int64_t reach = (taps - 1) * dilation;
    // What the windows leave over at the end may be negative, and is at most their reach.
    const auto padded = [&, along = axis, over = length(operand(0), axis) - (length(result_, axis) * stride)](
                            const Value& x, std::int64_t before) {
      if (over.is_fixed()) return ir::pad(x, along, before, over);
      return ir::slice(ir::pad(x, along, before, reach), along, 0, length(x, along) + over + before);
    };
    if (dilation == 1 && taps <= stride)
      return padded(ir::merge_axes(ir::pad(seed_, axis + 1, 0, stride - taps), axis), 0);
    if (dilation > 1 || stride <= 2)
      return ir::reshape(sum_diagonals(padded(ir::spread(seed_, axis, stride), reach), axis, dilation),
                         operand(0)->shape());
    // Those rows would be mostly zeros at a long stride. Windows of whole hops have a stride of one.
    const std::int64_t hops = (taps + stride - 1) / stride;
    Dims shape = seed_->shape();
    shape[axis + 1] = stride;
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, hops);
    const Value by_hops = ir::reshape(ir::pad(seed_, axis + 1, 0, (hops * stride) - taps), std::move(shape));
    const Value sums = sum_diagonals(ir::pad(by_hops, axis, hops - 1, hops), axis, 1);
    return ir::slice(ir::merge_axes(ir::merge_axes(sums, axis), axis), axis, 0, length(operand(0), axis));
  }

  /// With a row for each place where a window might start, the taps that met one element lie on a diagonal.
  static Value sum_diagonals(const Value& rows, std::size_t axis, std::int64_t dilation) {
    const std::int64_t taps = length(rows, axis + 1).number();
    const Value flat = ir::merge_axes(ir::flip(rows, axis + 1), axis);
    return ir::reduce(ir::Reduction::sum, ir::window(flat, {axis, taps, (dilation * taps) + 1}, taps), {axis + 1});
  }

  template <std::invocable Gradient>
  void give(std::size_t i, const Gradient& make) const {
    if (!wants_(i)) return;
    if (const Value gradient = make()) receive_(i, gradient);
  }

  [[nodiscard]] const Value& operand(std::size_t i) const { return result_->operands[i]; }
  [[nodiscard]] Value number(double value) const { return ir::constant(value, {{}, result_->element()}); }
  static Size length(const Value& x, std::size_t axis) { return x->shape()[axis]; }

  Value result_;
  Value seed_;
  Wants wants_;
  Receive receive_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
