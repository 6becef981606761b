// Makes the windows of an image cheap to load, for a target that takes them straight from the image.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/ir/build.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The pads under windows that are not stored: a load tests its position instead. A pad is still a copy if it would
/// cut vectors apart, or if that copy also brings the channels together.
inline NodeSet find_implicit_pads(const AnalyzedGraph& graph, const TargetInfo& target) {
  NodeSet pads;
  if (!target.pads_in_loads()) return pads;
  for (const ir::Value& value : graph.order()) {
    if (!value->is<ir::op::Window>()) continue;
    NodeSet own;
    const ir::Node* image = value->operands[0].get();
    for (; padded_piece(*image) != nullptr && image->as<ir::op::Concat>()->axis + 1 < image->rank();
         image = padded_piece(*image))
      own.insert(image);
    if (!is_strided_view(*image)) pads.merge(own);
  }
  return pads;
}

/// In a convolution with few channels, the taps of one line lie side by side with their channels, and such a run is
/// rarely a whole number of vectors. This pads the runs with zeros, which makes a copy of the image's lines.
class RunAligner {
 public:
  using Value = ir::Value;

  RunAligner(const TargetInfo& target, SizeValues sizes) : target_(&target), sizes_(std::move(sizes)) {}

  Value operator()(const Value& old, std::vector<Value> operands) const {
    if (!old->is<ir::op::Matmul>() || domain_of(*old).batch != 1) return with_operands(old, std::move(operands));
    const OperandFormat format = target_->operand_format(target_->precision(domain_of(*old), old->element()));
    const bool is_large = domain_of(*old).positions(sizes_) >= format.least_work_to_align;
    for (const std::size_t side : {0, 1}) {
      const Size run = run_of(*operands[side]);
      if (!is_large || !run.is_fixed() || run.divisible_by(format.vector)) continue;
      const Runs runs{run.factor(), round_up(run.factor(), format.vector)};
      operands[side] = runs.pad_lines(operands[side]);
      if (side == 1) return Runs::resize(ir::matmul(operands[0], operands[1]), runs.padded, runs.length);
      return ir::matmul(operands[0], ir::transpose(Runs::resize(ir::transpose(operands[1]), runs.length, runs.padded)));
    }
    return with_operands(old, std::move(operands));
  }

 private:
  /// What lies under the windows and transposes that keep the last axis as it is.
  static const ir::Node& under_windows(const ir::Node& node) {
    const auto* window = node.as<ir::op::Window>();
    const auto* transpose = node.as<ir::op::Transpose>();
    const bool keeps_last = (window != nullptr && window->axis + 2 < node.rank()) ||
                            (transpose != nullptr && transpose->order.back() + 1 == node.rank());
    return keeps_last ? under_windows(*node.operands[0]) : node;
  }

  /// Whether the node merges the taps of overlapping windows with their channels.
  static bool is_lines(const ir::Node& node) {
    const ir::Node* const window = node.is<ir::op::Reshape>() ? node.operands[0].get() : nullptr;
    if (window == nullptr || !overlaps(*window)) return false;
    return element_count(std::span(window->shape()).subspan(window->as<ir::op::Window>()->axis + 1)) ==
           node.shape().back();
  }

  /// The length of the runs along the last axis of a matrix of windows. 0 if it is no such matrix.
  static Size run_of(const ir::Node& matrix) {
    if (is_lines(matrix)) return matrix.shape().back();
    if (!matrix.is<ir::op::Reshape>()) return 0;
    const ir::Node& lines = under_windows(*matrix.operands[0]);
    return is_lines(lines) && matrix.shape().back().divisible_by(lines.shape().back()) ? lines.shape().back() : 0;
  }

  struct Runs {
    std::int64_t length;
    std::int64_t padded;

    /// The same views, of lines that are padded.
    [[nodiscard]] Value pad_lines(const Value& x) const {
      if (is_lines(*x)) return ir::pad(x, x->rank() - 1, 0, padded - length);
      TensorType type = x->type;
      type.shape.back() = type.shape.back() / length * padded;
      return ir::make(x->operation, {pad_lines(x->operands[0])}, std::move(type));
    }

    /// Pads or cuts each run along the last axis.
    static Value resize(const Value& x, std::int64_t from, std::int64_t to) {
      Dims shape = x->shape();
      shape.back() = shape.back() / from * to;
      return ir::reshape(ir::pad(ir::reshape(x, {x->count() / from, from}), 1, 0, to - from), std::move(shape));
    }
  };

  const TargetInfo* target_;
  SizeValues sizes_;
};

inline AnalyzedGraph align_windows(const AnalyzedGraph& graph, const TargetInfo& target, const SizeValues& sizes) {
  const bool has_windows = std::ranges::any_of(graph.order(), [](const ir::Value& x) { return overlaps(*x); });
  return has_windows && target.pads_in_loads() ? rewrite(graph, RunAligner(target, sizes)) : graph;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
