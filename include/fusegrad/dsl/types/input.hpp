// Leaves that hold nothing: inputs, which each call binds, and tensors that are made from a rule.
#pragma once

#include <fusegrad/core/binding.hpp>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <fusegrad/ir/build.hpp>
#include <initializer_list>
#include <string>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {

/// An input whose name is chosen at run time. Copies are the same input.
template <ShapeType S, Element T = float>
class NamedInput : public Tensor<detail::Canonical<S>, T> {
 public:
  explicit NamedInput(std::string name, const Sizes& sizes = {})
      : Tensor<detail::Canonical<S>, T>(ir::input(std::move(name), {sizes.resolve(S::value), element_type_of<T>})) {}

  template <Expression X>
    requires(!std::derived_from<X, NamedInput>)
  NamedInput& operator=(const X& /*other*/) {
    static_assert(detail::never<X>,
                  "=: an input cannot become an expression; declare the variable as a Tensor, or use bind");
    return *this;
  }

  [[nodiscard]] const std::string& name() const { return this->value()->template as<ir::op::Input>()->name; }

  /// The elements for one call, in row-major order. A range that is no temporary must outlive the call.
  [[nodiscard]] Binding bind(std::initializer_list<T> values) const { return {name(), values}; }
  template <RangeOf<T> Range>
  [[nodiscard]] Binding bind(Range&& values) const {
    static_assert(Floating<T> || !Floating<std::ranges::range_value_t<Range>>,
                  "bind: an input of integers cannot take real numbers");
    return {name(), HostData::of<T>(std::forward<Range>(values))};
  }
  /// With a `shape`, for an input whose number of elements alone does not tell its run-time sizes.
  template <RangeOf<T> Range>
  [[nodiscard]] Binding bind(Range&& values, Dims shape) const {
    Binding binding = bind(std::forward<Range>(values));
    std::get<HostData>(binding.value).shape = std::move(shape);
    return binding;
  }
  [[nodiscard]] Binding bind(const DeviceArray auto& array) const { return {name(), array}; }
};

/// An input whose name is part of its type.
template <Name label, ShapeType S, Element T = float>
class Input : public NamedInput<S, T> {
 public:
  using NamedInput<S, T>::operator=;

  Input() : Input(Sizes()) {}
  explicit Input(const Sizes& sizes) : NamedInput<S, T>(std::string(label.view()), sizes) {}
};

/// `value` at every position.
template <ShapeType S, Element T = float>
auto full(std::type_identity_t<T> value, const Sizes& sizes = {}) {
  const ir::Scalar scalar = std::conditional_t<Floating<T>, double, std::int64_t>{value};
  return detail::express<"full", detail::Canonical<S>, T>(
      ir::constant(scalar, {sizes.resolve(S::value), element_type_of<T>}));
}

/// 0, 1, 2... below `count`, which is any size that a `Shape` can have.
template <auto count, Element T = int>
auto iota(const Sizes& sizes = {}) {
  return detail::express<"iota", detail::Canonical<Shape<count>>, T>(
      ir::iota(sizes.resolve(Shape<count>::value).front(), element_type_of<T>));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
