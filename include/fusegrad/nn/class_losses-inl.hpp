#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/class_losses.hpp>
#include <fusegrad/nn/loss_terms.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// Values for each row keep the axis of the classes, with size 1, until they are returned.
class ClassLoss {
 public:
  ClassLoss(std::string_view name, ClassScores kind, const Value& scores, std::int64_t axis,
            const ClassLossOptions& options)
      : name_(name),
        kind_(kind),
        scores_(widened(scores)),
        axis_(index_of(name, scores, axis)),
        rows_(name, scores, axis),
        options_(options) {
    const double smoothing = options.label_smoothing;
    require_option(smoothing >= 0 && smoothing <= 1, about("label_smoothing"), smoothing, "in [0, 1]");
    if (const Value& weights = options.class_weights.value) {
      require_shape(about("class_weights"), weights, {rows_.length()});
      class_weights_ = laid_along(converted(weights, scores_->element()), axis_, scores_->rank());
    }
  }

  [[nodiscard]] Unreduced of_probabilities(const Value& targets) const {
    const std::int64_t ignored = options_.ignore_index.value_or(-1);
    require_option(ignored < 0, about("ignore_index"), static_cast<double>(ignored),
                   "left out unless the targets are labels");
    const Value given = target_for(name_, scores_, targets);
    const Value smoothed =
        options_.label_smoothing == 0 ? given : (given * (1 - options_.label_smoothing)) + even_share();
    return {finish(surprise(smoothed, logarithms_of(scores_)))};
  }

  [[nodiscard]] Unreduced of_labels(const Value& labels) const {
    require_shape(fmt::format("{}: the labels of {}", name_, to_string(scores_->shape())), labels,
                  rows_.finish(rows_.sum(scores_))->shape(), ErrorCode::target_mismatch);
    if (!can_be_ignored(labels)) return of_kept_labels(scores_, labels);

    // An ignored row is replaced on its way in too, so that not even a NaN in it reaches a gradient.
    const Value ignored = equal(labels, scalar(options_.ignore_index.value_or(0), labels->element()));
    const auto [each, counts] = of_kept_labels(where(with_axis(ignored, axis_), 1, scores_), where(ignored, 0, labels));
    return {where(ignored, 0, each), where(ignored, 0, counts ? counts : ir::constant_like(each, 1))};
  }

 private:
  /// The logarithms of the probabilities are `scores - offset`, with one offset for a row, or none.
  struct Logarithms {
    Value scores;
    Value offset{};
    Value peak{};  ///< What has been subtracted from logits to give `scores`.
  };

  [[nodiscard]] Logarithms logarithms_of(const Value& scores) const {
    if (kind_ != ClassScores::logits) return {kind_ == ClassScores::probabilities ? floored_log(scores) : scores};
    const Value peak = rows_.peak(scores);
    const Value shifted = scores - peak;
    return {shifted, log(rows_.sum(exp(shifted))), peak};
  }

  /// The label's score is selected and summed rather than gathered, so all sums and the gradient are one pass on a row.
  [[nodiscard]] Unreduced of_kept_labels(const Value& scores, const Value& labels) const {
    const Value checked = ir::cast(ir::check(labels, rows_.length(), about("label")), ElementType::int32);
    const Value chosen = equal(rows_.positions(), with_axis(checked, axis_));
    const auto pick = [&](const Value& x) { return rows_.sum(where(chosen, x, 0)); };
    const Logarithms logarithms = logarithms_of(scores);

    // A logit is picked before it is shifted, so that this sum need not wait for the maximum.
    Value each = logarithms.offset ? logarithms.offset - (pick(scores) - logarithms.peak) : -pick(logarithms.scores);
    // The weights are gathered, so that their total is known before any row is.
    const Value weight = class_weights_ ? weights_of(with_axis(checked, axis_)) : Value();
    if (weight) each = -weighted_log(weight, -each);
    if (options_.label_smoothing > 0)
      each = (each * (1 - options_.label_smoothing)) + surprise(even_share(), logarithms);
    return {finish(each), weight ? rows_.finish(weight) : Value()};
  }

  [[nodiscard]] Value weights_of(const Value& labels) const {
    const Value table = ir::reshape(class_weights_, {class_weights_->count()});
    return ir::reshape(ir::gather(table, ir::reshape(labels, {labels->count()}), 0), labels->shape());
  }

  /// The loss of each row against a distribution over the classes.
  [[nodiscard]] Value surprise(const Value& distribution, const Logarithms& logarithms) const {
    const auto& [scores, offset, peak] = logarithms;
    const Value weights = class_weights_ ? distribution * class_weights_ : distribution;
    const Value each = -rows_.sum(weighted_log(weights, scores));
    // Outside the sum, the offset needs no pass over the row of its own.
    return offset ? each + (offset * rows_.sum(ir::broadcast(weights, scores->shape()))) : each;
  }

  [[nodiscard]] Value even_share() const {
    return options_.label_smoothing / ir::size_of(rows_.length(), scores_->element());
  }

  [[nodiscard]] bool can_be_ignored(const Value& labels) const {
    return options_.ignore_index &&
           ir::convert(*options_.ignore_index, labels->element()) == ir::Scalar(*options_.ignore_index);
  }

  [[nodiscard]] Value finish(const Value& each) const {
    return weighted(rows_.finish(each), options_.sample_weights, about("sample_weights"));
  }

  [[nodiscard]] std::string about(std::string_view subject) const { return fmt::format("{}: {}", name_, subject); }

  std::string_view name_;
  ClassScores kind_;
  Value scores_;
  std::size_t axis_;
  Lines rows_;
  ClassLossOptions options_;
  Value class_weights_;
};

FUSEGRAD_FUNC Unreduced class_loss(std::string_view name, ClassScores kind, const Value& scores, const Value& targets,
                                   std::int64_t axis, const ClassLossOptions& options) {
  const ir::OriginScope origin("class_loss");
  const ClassLoss loss(name, kind, scores, axis, options);
  return is_real(targets->element()) ? loss.of_probabilities(targets) : loss.of_labels(targets);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
