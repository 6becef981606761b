#pragma once

#include <compare>
#include <cstddef>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/derivatives/gradient.hpp>
#include <fusegrad/ir/graph.hpp>
#include <iosfwd>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// "input<x> : float32[2]"
inline std::string describe(const ir::Value& variable) {
  return ir::to_string(variable->operation) + " : " + to_string(variable->type);
}

}  // namespace detail

/// Names the gradient in one expression: a type, which fixes the gradient's own, and a node, which it keeps alive.
template <Expression X>
class GradientId {
 public:
  explicit GradientId(const X& x) : variable_(x) { detail::require_differentiable<ElementOf<X>>(); }

  [[nodiscard]] const ir::Value& value() const { return variable_.value(); }

  friend bool operator==(const GradientId& a, const GradientId& b) { return a.value() == b.value(); }
  /// The order serves containers, and differs from run to run.
  friend std::strong_ordering operator<=>(const GradientId& a, const GradientId& b) {
    return std::compare_three_way()(a.value().get(), b.value().get());
  }

  friend std::string to_string(const GradientId& id) { return "gradient in " + detail::describe(id.value()); }
  template <class Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const GradientId& id) {
    return out << to_string(id);
  }

 private:
  typename X::Plain variable_;
};

template <Expression X>
GradientId<X> gradient_id(const X& x) {
  return GradientId<X>(x);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

template <fusegrad::Expression X>
struct std::hash<fusegrad::GradientId<X>> {
  std::size_t operator()(const fusegrad::GradientId<X>& id) const noexcept {
    return std::hash<const void*>()(id.value().get());
  }
};
