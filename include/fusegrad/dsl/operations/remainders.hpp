// Remainders, of reals and of integers.
#pragma once

#include <cmath>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/math.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

struct Fmod {
  static constexpr Name name = "fmod";
  static constexpr std::string_view opencl = "fmod({0}, {1})";
  static double host(double a, double b) { return std::fmod(a, b); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    if (d.operand == 0) return d.seed;
    return d.seed * elementwise<Round>((d.result - d[0]) / d[1]);
  }
};

}  // namespace detail

/// What is left of `a` after whole multiples of `b`, with the sign of `a`.
template <Operand A, Operands<A> B>
auto fmod(const A& a, const B& b, FUSEGRAD_CALLER) {
  if constexpr (Floating<typename detail::CommonElement<A, B>::Type>) {
    return elementwise<detail::Fmod>(a, b);
  } else {
    return a % b;
  }
}
/// The same with the sign of `b`, as Python's `%`.
template <Operand A, Operands<A> B>
auto remainder(const A& a, const B& b, FUSEGRAD_CALLER) {
  const auto rest = fusegrad::fmod(a, b);
  const auto& divisor = detail::lift<ElementOf<decltype(rest)>>(b);
  return where((rest < 0 && divisor > 0) || (rest > 0 && divisor < 0), rest + divisor, rest);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
