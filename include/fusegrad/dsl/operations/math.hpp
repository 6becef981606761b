// The elementary functions. Each is one definition and one function that names it. Those whose OpenCL name
// ends in the type are in targets/common/math.hpp.
#pragma once

#include <cmath>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/elementwise.hpp>
#include <limits>
#include <numbers>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

struct Exp {
  static constexpr Name name = "exp";
  static constexpr std::string_view opencl = "exp_{T}({0})";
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

struct Exp2 {
  static constexpr Name name = "exp2";
  static constexpr std::string_view opencl = "exp2({0})";
  static double host(double x) { return std::exp2(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * d.result * std::numbers::ln2;
  }
};

struct Log2 {
  static constexpr Name name = "log2";
  static constexpr std::string_view opencl = "log2({0})";
  static double host(double x) { return std::log2(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / (d[0] * std::numbers::ln2);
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

struct Rsqrt {
  static constexpr Name name = "rsqrt";
  static constexpr std::string_view opencl = "rsqrt({0})";
  static double host(double x) { return 1 / std::sqrt(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (d.result * -0.5) / d[0];
  }
};

struct Tanh {
  static constexpr Name name = "tanh";
  static constexpr std::string_view opencl = "tanh_{T}({0})";
  static double host(double x) { return std::tanh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (1 - (d.result * d.result));
  }
};

struct Cos;

struct Sin {
  static constexpr Name name = "sin";
  static constexpr std::string_view opencl = "sin_{T}({0})";
  static double host(double x) { return std::sin(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Cos>(d[0]);
  }
};

struct Cos {
  static constexpr Name name = "cos";
  static constexpr std::string_view opencl = "cos_{T}({0})";
  static double host(double x) { return std::cos(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return -d.seed * elementwise<Sin>(d[0]);
  }
};

struct Tan {
  static constexpr Name name = "tan";
  static constexpr std::string_view opencl = "tan({0})";
  static double host(double x) { return std::tan(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (1 + (d.result * d.result));
  }
};

struct Asin {
  static constexpr Name name = "asin";
  static constexpr std::string_view opencl = "asin({0})";
  static double host(double x) { return std::asin(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Rsqrt>((1 - d[0]) * (1 + d[0]));
  }
};

struct Acos {
  static constexpr Name name = "acos";
  static constexpr std::string_view opencl = "acos({0})";
  static double host(double x) { return std::acos(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return -Asin::derivative(d);
  }
};

struct Atan {
  static constexpr Name name = "atan";
  static constexpr std::string_view opencl = "atan({0})";
  static double host(double x) { return std::atan(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / (1 + (d[0] * d[0]));
  }
};

struct Cosh;

struct Sinh {
  static constexpr Name name = "sinh";
  static constexpr std::string_view opencl = "sinh({0})";
  static double host(double x) { return std::sinh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Cosh>(d[0]);
  }
};

struct Cosh {
  static constexpr Name name = "cosh";
  static constexpr std::string_view opencl = "cosh({0})";
  static double host(double x) { return std::cosh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Sinh>(d[0]);
  }
};

struct Hypot {
  static constexpr Name name = "hypot";
  static constexpr std::string_view opencl = "hypot({0}, {1})";
  static double host(double x, double y) { return std::hypot(x, y); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (d[d.operand] / where(d.result == 0, std::numeric_limits<T>::infinity(), d.result));
  }
};

struct Asinh {
  static constexpr Name name = "asinh";
  static constexpr std::string_view opencl = "asinh({0})";
  static double host(double x) { return std::asinh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / elementwise<Hypot>(d[0], 1);
  }
};

struct Acosh {
  static constexpr Name name = "acosh";
  static constexpr std::string_view opencl = "acosh({0})";
  static double host(double x) { return std::acosh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * elementwise<Rsqrt>(d[0] - 1) * elementwise<Rsqrt>(d[0] + 1);
  }
};

struct Atanh {
  static constexpr Name name = "atanh";
  static constexpr std::string_view opencl = "atanh({0})";
  static double host(double x) { return std::atanh(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed / ((1 - d[0]) * (1 + d[0]));
  }
};

struct Atan2 {
  static constexpr Name name = "atan2";
  static constexpr std::string_view opencl = "atan2({0}, {1})";
  static double host(double y, double x) { return std::atan2(y, x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    // Dividing by the radius twice needs no square, which could overflow or vanish.
    const AnyTensor<T> length = elementwise<Hypot>(d[0], d[1]);
    const AnyTensor<T> radius = where(length == 0, std::numeric_limits<T>::infinity(), length);
    const AnyTensor<T> scale = d.seed / radius;
    if (d.operand == 0) return scale * (d[1] / radius);
    return -scale * (d[0] / radius);
  }
};

struct Erf {
  static constexpr Name name = "erf";
  static constexpr std::string_view opencl = "erf({0})";
  static double host(double x) { return std::erf(x); }
  template <Real T>
  static AnyTensor<T> derivative(const Partial<T>& d) {
    return d.seed * (2 * std::numbers::inv_sqrtpi) * elementwise<Exp>(-d[0] * d[0]);
  }
};

struct Floor {
  static constexpr Name name = "floor";
  static constexpr std::string_view opencl = "floor({0})";
  static constexpr bool cheap = true;
  static double host(double x) { return std::floor(x); }
};

struct Ceil {
  static constexpr Name name = "ceil";
  static constexpr std::string_view opencl = "ceil({0})";
  static constexpr bool cheap = true;
  static double host(double x) { return std::ceil(x); }
};

/// OpenCL's own `round` takes halves away from zero.
struct Round {
  static constexpr Name name = "round";
  static constexpr std::string_view opencl = "rint({0})";
  static constexpr bool cheap = true;
  static double host(double x) { return std::nearbyint(x); }
};

struct Sign {
  static constexpr Name name = "sign";
  static constexpr std::string_view opencl = "{0} > ({T})0 ? ({T})1 : {0} < ({T})0 ? ({T})-1 : {0}";
  static constexpr bool cheap = true;
  static constexpr std::string_view opencl_integer = opencl;
  static std::int64_t host_integer(std::int64_t x) { return x > 0 ? 1 : x < 0 ? -1 : 0; }
  static double host(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
};

struct Abs {
  static constexpr Name name = "abs";
  static constexpr std::string_view opencl = "fabs({0})";
  static constexpr bool cheap = true;
  // A driver may assume that its own `abs` never meets the least integer, whose negation wraps.
  static constexpr std::string_view opencl_integer = "{0} < ({T})0 ? as_{T}(-as_{U}({0})) : {0}";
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
auto exp(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Exp>(x);
}
/// exp(x) - 1, accurate near 0.
template <Expression X>
auto expm1(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Expm1>(x);
}
template <Expression X>
auto log(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Log>(x);
}
template <Expression X>
auto exp2(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Exp2>(x);
}
template <Expression X>
auto log2(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Log2>(x);
}
/// log(1 + x), accurate near 0.
template <Expression X>
auto log1p(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Log1p>(x);
}
template <Expression X>
auto sqrt(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Sqrt>(x);
}
/// 1 / sqrt(x).
template <Expression X>
auto rsqrt(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Rsqrt>(x);
}
template <Expression X>
auto reciprocal(const X& x, FUSEGRAD_CALLER) {
  return 1.0 / x;
}
template <Expression X>
auto tanh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Tanh>(x);
}
template <Expression X>
auto sin(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Sin>(x);
}
template <Expression X>
auto cos(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Cos>(x);
}
template <Expression X>
auto tan(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Tan>(x);
}
template <Expression X>
auto asin(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Asin>(x);
}

template <Expression X>
auto acos(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Acos>(x);
}

template <Expression X>
auto atan(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Atan>(x);
}

template <Expression X>
auto sinh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Sinh>(x);
}

template <Expression X>
auto cosh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Cosh>(x);
}

template <Expression X>
auto asinh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Asinh>(x);
}
template <Expression X>
auto acosh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Acosh>(x);
}
template <Expression X>
auto atanh(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Atanh>(x);
}

/// The length of the point (x, y), which overflows only if the result does. The gradient at the origin is 0.
template <Operand X, Operands<X> Y>
auto hypot(const X& x, const Y& y, FUSEGRAD_CALLER) {
  return elementwise<detail::Hypot>(x, y);
}

/// The angle of the point (x, y). The gradient at the origin is 0.
template <Operand Y, Operands<Y> X>
auto atan2(const Y& y, const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Atan2>(y, x);
}
template <Expression X>
auto erf(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Erf>(x);
}
template <Expression X>
auto floor(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Floor>(x);
}
template <Expression X>
auto ceil(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Ceil>(x);
}
/// Halves go to the even neighbour.
template <Expression X>
auto round(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Round>(x);
}
/// -1, 0 or 1. A NaN passes.
template <Expression X>
auto sign(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Sign>(x);
}
/// The gradient at 0 is 0.
template <Expression X>
auto abs(const X& x, FUSEGRAD_CALLER) {
  return elementwise<detail::Abs>(x);
}
template <Operand A, Operands<A> B>
auto pow(const A& base, const B& exponent, FUSEGRAD_CALLER) {
  return elementwise<detail::Pow>(base, exponent);
}
/// `a + weight * (b - a)`, which is exactly `a` for a weight of 0, and exactly `b` for a weight of 1.
template <Operand A, Operand B, Operand W>
  requires Operands<A, B, W>
auto lerp(const A& a, const B& b, const W& weight, FUSEGRAD_CALLER) {
  using T = typename detail::CommonElement<A, B, W>::Type;
  detail::require_floating<T>();
  const auto& share = detail::lift<T>(weight);
  const auto span = b - detail::lift<T>(a);
  return where(share < 0.5, a + (share * span), b - ((1 - share) * span));
}

template <Expression X>
auto is_nan(const X& x, FUSEGRAD_CALLER) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

template <Expression X>
auto is_finite(const X& x, FUSEGRAD_CALLER) {
  detail::require_floating<ElementOf<X>>();
  return fusegrad::abs(x) < std::numeric_limits<double>::infinity();
}

template <Expression X>
auto square(const X& x, FUSEGRAD_CALLER) {
  return x * x;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
