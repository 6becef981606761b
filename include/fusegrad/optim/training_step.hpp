// A loss with the updates that lower it, and all that an optimizer needs in order to be one.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/operators.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/optim/accumulate.hpp>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// One for each parameter, and no value for those that the loss does not reach. Throws if it reaches none.
FUSEGRAD_FUNC std::vector<ir::Value> parameter_gradients(const ir::Value& loss, const std::vector<NamedValue>& weights);
FUSEGRAD_FUNC ir::Value zeroed_state(std::string name, TensorType type);
/// Returns `value`, or throws unless it lies in [0, limit).
FUSEGRAD_FUNC double checked_option(std::string_view name, double value,
                                    double limit = std::numeric_limits<double>::infinity());
/// Returns `value`, or throws unless it is above 0.
FUSEGRAD_FUNC double positive_option(std::string_view name, double value);

}  // namespace detail

/// A parameter as an optimizer sees it.
template <Real T>
struct Trained {
  std::string name;
  AnyTensor<T> value;
  AnyTensor<T> gradient;
};

/// A loss and the updates that lower it. `compile` takes it, and returns the loss from before the updates. Copies, and
/// all programs compiled from them, share the optimizer's state.
template <Real T>
class TrainingStep {
 public:
  using Scalar = Tensor<Shape<>, T>;

  /// A step that updates nothing yet. Parameters that the loss does not reach are left out.
  TrainingStep(const Scalar& loss, const std::vector<NamedValue>& weights, double learning_rate)
      : loss_(loss), learning_rate_(detail::zeroed_state("learning_rate", loss.value()->type)), rate_(learning_rate_) {
    detail::cell_of(learning_rate_.value()).role = detail::Cell::Role::learning_rate;
    set_learning_rate(learning_rate);
    const std::vector<ir::Value> gradients = detail::parameter_gradients(loss.value(), weights);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (!gradients[i]) continue;
      parameters_.push_back({weights[i].name, AnyTensor<T>(weights[i].value), AnyTensor<T>(gradients[i])});
      descent_.gradients.push_back(gradients[i]);
      descent_.variables.push_back(weights[i].value);
    }
  }

  [[nodiscard]] const Scalar& loss() const { return loss_; }
  [[nodiscard]] const std::vector<Trained<T>>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<ir::Update>& updates() const { return updates_; }
  [[nodiscard]] const std::vector<ir::Value>& guards() const { return guards_; }
  [[nodiscard]] const ir::Descent& descent() const { return descent_; }

  /// The learning rate is state: a new one applies from the next call on, and rebuilds nothing. An optimizer sees it
  /// after its schedule and its group have scaled it.
  [[nodiscard]] const Scalar& learning_rate() const { return rate_; }
  void set_learning_rate(double rate) const {
    const auto value = static_cast<T>(detail::checked_option("lr", rate));
    detail::write(detail::cell_of(learning_rate_.value()), detail::exactly(HostData::of<T>(std::span(&value, 1))));
  }

  // The rest is for optimizers.

  /// The number of this update, from 1 on. There is one counter, made when it is first asked for.
  Scalar count() {
    if (!count_) {
      const Tensor<Shape<>, std::int64_t> done(detail::zeroed_state("step", {{}, ElementType::int64}));
      const auto now = done + 1;
      assign(done, now);
      count_ = cast<T>(now);
    }
    return *count_;
  }

  /// New state of the parameter's shape that starts at zero, named as in "hidden.weight.exp_avg".
  static AnyTensor<T> slot(const Trained<T>& parameter, const std::string& name) {
    return slot(parameter, name, parameter.value);
  }
  /// The same in the shape of `like`.
  static AnyTensor<T> slot(const Trained<T>& parameter, const std::string& name, const AnyTensor<T>& like) {
    return AnyTensor<T>(detail::zeroed_state(parameter.name + "." + name, like.value()->type));
  }

  /// Gives a parameter, a slot or any other state its next value. Only a plain `State` may be given a NaN or an
  /// infinity.
  void assign(const Expression auto& state, const Expression auto& next) {
    if constexpr (requires { state.next(state); }) {
      updates_.push_back({state.value(), next.value(), state.next(state).learned});
    } else {
      updates_.push_back({state.value(), next.value(), true});
    }
  }

  /// Lets another optimizer update these parameters, from these gradients and at this rate.
  template <class O>
    requires requires(const O& optimizer, TrainingStep& step) { optimizer.update(step); }
  void delegate(const O& optimizer, std::vector<Trained<T>> parameters, Scalar rate) {
    std::swap(parameters_, parameters);
    std::swap(rate_, rate);
    optimizer.update(*this);
    parameters_ = std::move(parameters);
    rate_ = std::move(rate);
  }

  /// All that has been assigned so far keeps its old value in the steps where `condition` is false.
  void only_if(const Tensor<Shape<>, bool>& condition) {
    for (ir::Update& update : updates_) update.next = ir::select(condition.value(), update.next, update.state);
  }

  /// In the steps where `condition` is false, no state of the whole program changes: not even what is no optimizer's.
  void skip_unless(const Tensor<Shape<>, bool>& condition) { guards_.push_back(condition.value()); }

  /// The same for the steps in which the loss, a gradient or an update is NaN or infinite.
  void skip_non_finite() { descent_.skips_non_finite = true; }

  /// Lets `update` see the gradients of a whole round of calls, and applies what it assigns at the end of each round.
  void in_rounds(std::int64_t calls, bool mean_of_calls, const std::invocable<std::vector<Trained<T>>> auto& update) {
    std::vector<NamedValue> weights;
    weights.reserve(parameters_.size());
    for (const Trained<T>& parameter : parameters_) weights.push_back({parameter.name, parameter.value.value()});
    const detail::Accumulation round = detail::accumulate(loss_.value(), weights, calls, mean_of_calls);
    std::vector<Trained<T>> accumulated = parameters_;
    for (std::size_t i = 0; i < accumulated.size(); ++i) accumulated[i].gradient = AnyTensor<T>(round.gradients[i]);
    update(std::move(accumulated));
    only_if(Tensor<Shape<>, bool>(round.due));
    updates_.insert(updates_.end(), round.updates.begin(), round.updates.end());
    descent_.gradients = round.gradients;
    descent_.variables.clear();
  }

 private:
  Scalar loss_;
  ir::Descent descent_{loss_.value()};
  Scalar learning_rate_;
  Scalar rate_;
  std::optional<Scalar> count_;
  std::vector<Trained<T>> parameters_;
  std::vector<ir::Update> updates_;
  std::vector<ir::Value> guards_;
};

/// Options with a first learning rate `lr`, and an `update` that assigns each of the step's parameters its next value.
template <class O, class T = float>
concept Optimizer = Real<T> && requires(const O& optimizer, TrainingStep<T>& step) {
  { optimizer.lr } -> std::convertible_to<double>;
  optimizer.update(step);
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/optim/accumulate-inl.hpp>
#include <fusegrad/optim/training_step-inl.hpp>
#endif
