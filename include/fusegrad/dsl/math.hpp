// The elementary functions. Each is one definition and one function that names it.
#pragma once

#include <cmath>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/elementwise.hpp>
#include <limits>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

struct Exp {
  static constexpr Name name = "exp";
  static constexpr std::string_view opencl = "exp({0})";
  static double host(double x) { return std::exp(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * d.result;
  }
};

struct Expm1 {
  static constexpr Name name = "expm1";
  static constexpr std::string_view opencl = "expm1({0})";
  static double host(double x) { return std::expm1(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Exp>(d[0]);
  }
};

struct Log {
  static constexpr Name name = "log";
  static constexpr std::string_view opencl = "log({0})";
  static double host(double x) { return std::log(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / d[0];
  }
};

struct Log1p {
  static constexpr Name name = "log1p";
  static constexpr std::string_view opencl = "log1p({0})";
  static double host(double x) { return std::log1p(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / (d[0] + 1);
  }
};

struct Sqrt {
  static constexpr Name name = "sqrt";
  static constexpr std::string_view opencl = "sqrt({0})";
  static double host(double x) { return std::sqrt(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / (d.result * 2);
  }
};

struct Tanh {
  static constexpr Name name = "tanh";
  static constexpr std::string_view opencl = "tanh({0})";
  static double host(double x) { return std::tanh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (1 - (d.result * d.result));
  }
};

struct Cos;

struct Sin {
  static constexpr Name name = "sin";
  static constexpr std::string_view opencl = "sin({0})";
  static double host(double x) { return std::sin(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Cos>(d[0]);
  }
};

struct Cos {
  static constexpr Name name = "cos";
  static constexpr std::string_view opencl = "cos({0})";
  static double host(double x) { return std::cos(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return -d.seed * elementwise<Sin>(d[0]);
  }
};

struct Sign {
  static constexpr Name name = "sign";
  static constexpr std::string_view opencl = "{0} > ({T})0 ? ({T})1 : {0} < ({T})0 ? ({T})-1 : {0}";
  static constexpr bool cheap = true;
  static double host(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
};

struct Abs {
  static constexpr Name name = "abs";
  static constexpr std::string_view opencl = "fabs({0})";
  static constexpr bool cheap = true;
  static constexpr std::string_view opencl_integer = "as_{T}(abs({0}))";
  static std::int64_t host_integer(std::int64_t x) {
    return x < 0 && x != std::numeric_limits<std::int64_t>::min() ? -x : x;
  }
  static double host(double x) { return std::abs(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Sign>(d[0]);
  }
};

struct Pow {
  static constexpr Name name = "pow";
  static constexpr std::string_view opencl = "pow({0}, {1})";
  static double host(double base, double exponent) { return std::pow(base, exponent); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    // At a base of 0 the plain formulas multiply 0 by an infinity.
    const AnyTensor<bool> at_zero = d[0] == 0;
    if (d.operand == 1) return d.seed * d.result * elementwise<Log>(where(at_zero, 1, d[0]));
    return d.seed * d[1] * elementwise<Pow>(d[0], where(at_zero && d[1] == 0, 0, d[1] - 1));
  }
};

}  // namespace detail

template <Expression X>
auto exp(const X& x) {
  return elementwise<detail::Exp>(x);
}
/// exp(x) - 1, accurate near 0.
template <Expression X>
auto expm1(const X& x) {
  return elementwise<detail::Expm1>(x);
}
template <Expression X>
auto log(const X& x) {
  return elementwise<detail::Log>(x);
}
/// log(1 + x), accurate near 0.
template <Expression X>
auto log1p(const X& x) {
  return elementwise<detail::Log1p>(x);
}
template <Expression X>
auto sqrt(const X& x) {
  return elementwise<detail::Sqrt>(x);
}
template <Expression X>
auto tanh(const X& x) {
  return elementwise<detail::Tanh>(x);
}
template <Expression X>
auto sin(const X& x) {
  return elementwise<detail::Sin>(x);
}
template <Expression X>
auto cos(const X& x) {
  return elementwise<detail::Cos>(x);
}
/// -1, 0 or 1. A NaN passes.
template <Expression X>
auto sign(const X& x) {
  return elementwise<detail::Sign>(x);
}
/// The gradient at 0 is 0.
template <Expression X>
auto abs(const X& x) {
  return elementwise<detail::Abs>(x);
}
template <Operand A, Operands<A> B>
auto pow(const A& base, const B& exponent) {
  return elementwise<detail::Pow>(base, exponent);
}
template <Expression X>
auto square(const X& x) {
  return x * x;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
