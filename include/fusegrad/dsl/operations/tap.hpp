// Ways to look at an expression while debugging.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/types/tensor.hpp>
#include <iosfwd>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// A tap is a Custom node whose name starts with this.
inline constexpr std::string_view tap_prefix = "tap ";

FUSEGRAD_FUNC ir::Value tap(std::string_view name, const ir::Value& x);
FUSEGRAD_FUNC std::ostream& print(std::ostream& out, const ir::Value& x);

}  // namespace detail

/// `x` itself. A program that computes the result also keeps it, and its gradient, for `tapped(name)`.
template <Expression X>
[[nodiscard]] auto tap(std::string_view name, const X& x) {
  return detail::express<"tap", ShapeOf<X>, ElementOf<X>>(detail::tap(name, x.value()), x);
}

/// Shows the element type and the shape, since an expression has no values until a program computes it.
template <ShapeType S, Element T>
std::ostream& operator<<(std::ostream& out, const Tensor<S, T>& x) {
  return detail::print(out, x.value());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/tap-inl.hpp>
#endif
