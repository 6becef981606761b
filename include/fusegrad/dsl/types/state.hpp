// Leaves that hold a value from step to step. It lives on the device, shared by every program that uses it.
#pragma once

#include <cstddef>
#include <cstring>
#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/cell.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/initializers.hpp>
#include <fusegrad/dsl/types/state_registry.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/graph.hpp>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

namespace detail {

FUSEGRAD_FUNC Variable make_variable(TensorType type, Initializer initial);
/// Another cell with the value that this one has now.
FUSEGRAD_FUNC Variable duplicate(const Variable& variable);
FUSEGRAD_FUNC Cell& cell_of(const ir::Value& state);
/// The first one stays, so that what is tied has one name.
FUSEGRAD_FUNC void give_label(const Variable& variable, std::string_view label);
FUSEGRAD_FUNC ir::Value make_constant(TensorType type, const HostData& values);
FUSEGRAD_FUNC Fill exactly(const HostData& values);
/// The default for a parameter of this shape, whose first axis counts its outputs.
FUSEGRAD_FUNC Initializer default_weights(const Dims& shape);

/// What a cell is called until it is given a name.
inline constexpr std::string_view unnamed = "state";

}  // namespace detail

/// It cannot be copied, because that could mean two things: `clone` and `tie` say which. A `label` gives it a type of
/// its own, and names it in files and messages.
template <ShapeType S, Element T = float, Name label = "">
class State : public Tensor<detail::Canonical<S>, T> {
  static_assert(!S::value.has(detail::Extent::Kind::batch) && !S::value.has(detail::Extent::Kind::dyn_dim),
                "state outlives a batch, so its shape cannot have fg::dyn or a dyn_dim");

 public:
  /// Zeros, unless told otherwise.
  State() : State(Sizes()) {}
  explicit State(const Sizes& sizes) : State(init::constant(0), sizes) {}
  explicit State(Initializer initial, const Sizes& sizes = {})
      : State(detail::make_variable({sizes.resolve(S::value), element_type_of<T>}, std::move(initial))) {}
  State(std::initializer_list<T> values, const Sizes& sizes = {})
      : State(detail::exactly(HostData::of<T>(values)), sizes) {}
  explicit State(const RangeOf<T> auto& values, const Sizes& sizes = {})
      : State(detail::exactly(HostData::of<T>(values)), sizes) {}
  explicit State(detail::Variable variable)
      : Tensor<detail::Canonical<S>, T>(variable.node), variable_(this, std::move(variable)) {
    if constexpr (!label.view().empty()) detail::give_label(variable_.get(), label.view());
  }

  State(const State&) = delete;  // use clone or tie
  State(State&& other) noexcept
      : Tensor<detail::Canonical<S>, T>(other), variable_(this, other.variable_.exchange({})) {}
  State& operator=(const State&) = delete;  // use clone or tie
  State& operator=(State&& other) noexcept {
    Tensor<detail::Canonical<S>, T>::operator=(other);
    variable_.exchange(other.variable_.exchange({}));
    return *this;
  }
  ~State() = default;

  /// For `compile`: after each step the state is `x`. Every read within a step sees the old value.
  template <Expression X>
  [[nodiscard]] ir::Update next(const X& x) const {
    static_assert(detail::fits<detail::rule::Same, S, ShapeOf<X>>, "next: the value has another shape than the state");
    static_assert(std::same_as<T, ElementOf<X>>, "next: the value has another element type than the state");
    return {this->value(), x.value()};
  }

  /// These take effect after the steps that have been started, and rebuild nothing.
  void set(std::initializer_list<T> values) const { set(std::span(values.begin(), values.size())); }
  template <RangeOf<T> Range>
  void set(const Range& values) const {
    detail::write(cell(), detail::exactly(HostData::of<T>(values)));
  }

  /// Waits for the steps that have been started.
  [[nodiscard]] std::vector<T> to_vector() const {
    const std::vector<std::byte> bytes = detail::read(cell());
    std::vector<T> values(bytes.size() / sizeof(T));
    for (std::size_t i = 0; i < values.size(); ++i) {
      T element{};
      std::memcpy(&element, &bytes[i * sizeof(T)], sizeof(T));
      values[i] = element;
    }
    return values;
  }
  [[nodiscard]] T item() const
    requires(S::value.rank == 0)
  {
    return to_vector().front();
  }

  /// What kernels and messages call it. A member of a model is named by its path unless it has a name already.
  [[nodiscard]] const std::string& name() const { return cell().name; }
  void set_name(std::string name) const { cell().name = std::move(name); }

  /// Throws after a move, as does everything above that reads or writes the state.
  [[nodiscard]] detail::Variable variable() const { return variable_.get(); }

 private:
  [[nodiscard]] detail::Cell& cell() const { return detail::cell_of(variable_.get().node); }

  detail::RegisteredVariable variable_;
};

/// State that optimizers train. Unless told otherwise it starts as `init::fan_in` of all axes but the first.
template <ShapeType S, Real T = float, Name label = "">
class Parameter : public State<S, T, label> {
 public:
  Parameter() : Parameter(Sizes()) {}
  explicit Parameter(const Sizes& sizes) : Parameter(detail::default_weights(sizes.resolve(S::value)), sizes) {}
  explicit Parameter(Initializer initial, const Sizes& sizes = {})
      : Parameter(State<S, T>(std::move(initial), sizes).variable()) {}
  Parameter(std::initializer_list<T> values, const Sizes& sizes = {})
      : Parameter(State<S, T>(values, sizes).variable()) {}
  explicit Parameter(const RangeOf<T> auto& values, const Sizes& sizes = {})
      : Parameter(State<S, T>(values, sizes).variable()) {}
  explicit Parameter(detail::Variable variable) : State<S, T, label>(std::move(variable)) {
    this->variable().settings->parameter = true;
  }

  Parameter(const Parameter&) = delete;  // use clone or tie
  Parameter(Parameter&&) noexcept = default;
  Parameter& operator=(const Parameter&) = delete;  // use clone or tie
  Parameter& operator=(Parameter&&) noexcept = default;
  ~Parameter() = default;

  /// As for `State`, but the step fails rather than store a NaN or an infinity.
  template <Expression X>
  [[nodiscard]] ir::Update next(const X& x) const {
    ir::Update update = State<S, T, label>::next(x);
    update.learned = true;
    return update;
  }
};

/// These elements, in row-major order. Unlike state, it is part of the program, and of no checkpoint.
template <ShapeType S, Element T = float>
auto constant(const RangeOf<T> auto& values, const Sizes& sizes = {}) {
  return detail::express<"constant", detail::Canonical<S>, T>(
      detail::make_constant({sizes.resolve(S::value), element_type_of<T>}, HostData::of<T>(values)));
}
template <ShapeType S, Element T = float>
auto constant(std::initializer_list<std::type_identity_t<T>> values, const Sizes& sizes = {}) {
  return constant<S, T>(std::span(values.begin(), values.size()), sizes);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/types/state-inl.hpp>
#endif
