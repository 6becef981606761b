// Gradients on a device: what a `GradientStore` among a step's parts becomes when the step runs.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient_store.hpp>
#include <fusegrad/runtime/array.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <memory>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

class Arrays {
 public:
  using Held = AnyArray;
  template <Expression X>
  using Typed = Array<ElementOf<X>>;

  static Held untyped(AnyArray gradient) { return gradient; }
  /// A flat array takes the variable's shape.
  FUSEGRAD_FUNC static Held fit(const ir::Value& variable, const Held& gradient);
  /// On the device, into a new array.
  [[nodiscard]] FUSEGRAD_FUNC Held add(const Held& a, const Held& b) const;

  // A move copies, so that a store that was moved from is simply empty.
  Arrays() = default;
  Arrays(const Arrays&) = default;
  Arrays& operator=(const Arrays&) = default;
  ~Arrays() = default;

 private:
  /// One for each device and element type that has needed one, shared by all the stores that come from one program.
  std::shared_ptr<std::vector<Executable>> adders_ = std::make_shared<std::vector<Executable>>();
};

}  // namespace detail

/// One thread at a time may use the stores that come from one program.
using GradientArrays = BasicGradientStore<detail::Arrays>;

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/gradient_arrays-inl.hpp>
#endif
