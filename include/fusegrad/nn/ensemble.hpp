// Ways to make one prediction out of those of several models.
#pragma once

#include <concepts>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/nn/activations.hpp>
#include <ranges>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// What an `Ensemble` is, apart from its type.
class Members {
 public:
  /// Throws unless there is at least one, and all have one shape.
  FUSEGRAD_FUNC explicit Members(std::vector<ir::Value> values);

  [[nodiscard]] std::size_t size() const { return values_.size(); }
  [[nodiscard]] FUSEGRAD_FUNC Members frozen() const;

  [[nodiscard]] FUSEGRAD_FUNC ir::Value sum() const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value average() const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value weighted_average(const ir::Value& weights) const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value geometric_mean() const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value select(ir::Reduction kind) const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value majority_vote() const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value majority_class() const;
  [[nodiscard]] FUSEGRAD_FUNC ir::Value joined(std::size_t count) const;

 private:
  [[nodiscard]] ir::Value as_member(const ir::Value& x) const {
    return untyped::converted(x, values_.front()->element());
  }

  std::vector<ir::Value> values_;
};

}  // namespace detail

/// The outputs of any number of members: `Ensemble{a(x), b(x)}`, or a range of tensors. Gradients reach every member,
/// except through a vote.
template <ShapeType S, Element T = float>
class Ensemble {
 public:
  using Output = Tensor<S, T>;

  template <std::convertible_to<Output>... Outputs>
  explicit Ensemble(const Output& first, const Outputs&... more) : members_({first.value(), Output(more).value()...}) {}
  template <std::ranges::input_range Outputs>
    requires std::convertible_to<std::ranges::range_reference_t<const Outputs>, Output>
  explicit Ensemble(const Outputs& outputs) : members_(values_of(outputs)) {}

  [[nodiscard]] std::size_t size() const { return members_.size(); }
  /// The same outputs as constants.
  [[nodiscard]] Ensemble frozen() const { return Ensemble(members_.frozen()); }

  [[nodiscard]] Output sum() const { return Output(members_.sum()); }
  [[nodiscard]] Output average() const
    requires Floating<T>
  {
    return Output(members_.average());
  }
  /// `weights` has one for each member, and is divided by its sum.
  [[nodiscard]] Output weighted_average(const Expression auto& weights) const
    requires Floating<T>
  {
    return Output(members_.weighted_average(weights.value()));
  }
  /// NaN if a member is negative. If one is 0, so are the result and its gradient.
  [[nodiscard]] Output geometric_mean() const
    requires Floating<T>
  {
    return Output(members_.geometric_mean());
  }

  /// These three have the conventions of the reductions.
  [[nodiscard]] Output max() const { return Output(members_.select(ir::Reduction::max)); }
  [[nodiscard]] Output min() const { return Output(members_.select(ir::Reduction::min)); }
  [[nodiscard]] Output median() const { return Output(members_.select(ir::Reduction::median)); }

  /// For outputs that are labels: the most frequent, or the least of those. Asking for a gradient through it throws.
  [[nodiscard]] Output majority_vote() const { return Output(members_.majority_vote()); }
  /// For outputs that are scores along the last axis: each member votes for its `argmax`, and the winner is returned
  /// one-hot. Asking for a gradient through it throws.
  [[nodiscard]] Output majority_class() const { return Output(members_.majority_class()); }

  /// The outputs side by side along their last axis. Throws unless there are `count` of them.
  template <int count>
  [[nodiscard]] auto joined() const {
    using Times = detail::At<-1, count, 1>;
    static_assert(detail::fits<detail::rule::Scale, S, Times>, "joined: the outputs need an axis");
    return Tensor<detail::ShapeBy<detail::rule::Scale, S, Times>, T>(members_.joined(count));
  }

 private:
  explicit Ensemble(detail::Members members) : members_(std::move(members)) {}

  static std::vector<ir::Value> values_of(const std::ranges::input_range auto& outputs) {
    std::vector<ir::Value> values;
    for (const auto& output : outputs) values.push_back(Output(output).value());  // NOLINT(*-vector-operation): no size
    return values;
  }

  detail::Members members_;
};

template <Expression First, Expression... More>
Ensemble(const First&, const More&...) -> Ensemble<ShapeOf<First>, ElementOf<First>>;
template <std::ranges::input_range Outputs>
Ensemble(const Outputs&)
    -> Ensemble<ShapeOf<std::ranges::range_value_t<Outputs>>, ElementOf<std::ranges::range_value_t<Outputs>>>;

namespace nn {

/// A model that learns from the outputs of `count` members, side by side. The members learn with it unless the ensemble
/// is `frozen()`.
template <int count, Model Meta>
struct Stacking {
  template <ShapeType S, Element T>
  auto operator()(const Ensemble<S, T>& members) const {
    return meta(members.template joined<count>());
  }

  BOOST_HANA_DEFINE_STRUCT(Stacking, (Meta, meta));
};

/// A weighted average of `count` members, which it freezes. Fit it on rows that they were not trained on. Its weights
/// start equal, and are always positive with a sum of 1.
template <int count, Real T = float>
struct Blending {
  using Logits = Parameter<Shape<count>, T>;

  Blending() : logits(init::constant(0)) {}
  explicit Blending(Logits first) : logits(std::move(first)) {}

  [[nodiscard]] Tensor<Shape<count>, T> weights() const { return softmax(logits); }

  template <ShapeType S, Floating Member>
  Tensor<S, Member> operator()(const Ensemble<S, Member>& members) const {
    return members.frozen().weighted_average(weights());
  }

  BOOST_HANA_DEFINE_STRUCT(Blending, (Logits, logits));
};

}  // namespace nn
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/nn/ensemble-inl.hpp>
#endif
