// The part of a C++ header that gives OpenCL C's types and built-in functions to what kernel/cpp_printer.hpp prints.
#pragma once

#include <string_view>

namespace fusegrad::codegen {

inline constexpr std::string_view cpp_prelude = R"(using uchar = std::uint8_t;
using ushort = std::uint16_t;
using half = std::uint16_t;
using uint = std::uint32_t;
using ulong = std::uint64_t;
using Index = int;

template <class T, int lanes> struct VectorType;
template <class T> struct VectorType<T, 1> { using Type = T; };
#if FUSEGRAD_LANES > 1
template <class T, int lanes> struct VectorType { typedef T Type __attribute__((vector_size(lanes * sizeof(T)))); };
#endif
template <class T, int lanes> using Vector = typename VectorType<T, lanes>::Type;

// A scalar stands for all lanes.
template <class V> FUSEGRAD_INLINE auto lane(V x, int i) {
  if constexpr (std::is_arithmetic_v<V>) return x; else return x[i];
}
template <class V> using ScalarOf = decltype(lane(V{}, 0));
template <class V> constexpr int lanes_of = sizeof(V) / sizeof(ScalarOf<V>);
template <class V> using BitsOf = Vector<std::conditional_t<sizeof(ScalarOf<V>) == 8, ulong, uint>, lanes_of<V>>;
template <class A, class B> using Wider = std::conditional_t<(lanes_of<A> >= lanes_of<B>), A, B>;

template <class V, class T> FUSEGRAD_INLINE V splat(T x) {
  if constexpr (std::is_same_v<V, T>) return x; else return static_cast<ScalarOf<V>>(x) - V{};
}
template <class V, class... T> FUSEGRAD_INLINE V vector_of(T... x) { return V{static_cast<ScalarOf<V>>(x)...}; }
template <class V> FUSEGRAD_INLINE V load(const void* from) {
  V x;
  std::memcpy(&x, from, sizeof(x));
  return x;
}
template <class V, class X> FUSEGRAD_INLINE V reinterpret(X x) {
  static_assert(sizeof(V) == sizeof(X));
  return load<V>(&x);
}
template <class V> FUSEGRAD_INLINE auto low_half(V x) { return load<Vector<ScalarOf<V>, lanes_of<V> / 2>>(&x); }
template <class V> FUSEGRAD_INLINE auto high_half(V x) {
  return load<Vector<ScalarOf<V>, lanes_of<V> / 2>>(reinterpret_cast<const char*>(&x) + sizeof(V) / 2);
}

template <class T, class F, class... X> FUSEGRAD_INLINE auto lanewise(F f, X... x) {
  constexpr int lanes = (lanes_of<X> | ...) == 1 ? 1 : (lanes_of<X> | ...) & ~1;
  Vector<T, lanes> result{};
  if constexpr (lanes == 1) result = static_cast<T>(f(x...));
  else for (int i = 0; i < lanes; ++i) result[i] = static_cast<T>(f(lane(x, i)...));
  return result;
}

template <class V, class X> FUSEGRAD_INLINE V convert(X x) {
#if FUSEGRAD_LANES > 1
  if constexpr (lanes_of<V> > 1) return __builtin_convertvector(x, V); else
#endif
  return static_cast<V>(x);
}
template <class V, class X> FUSEGRAD_INLINE V saturate(X real) {
  using T = ScalarOf<V>;
  using Limits = std::numeric_limits<T>;
  return lanewise<T>([](auto x) {
    return x != x ? T{} : x <= Limits::lowest() ? Limits::lowest() : x >= Limits::max() ? Limits::max() : static_cast<T>(x);
  }, real);
}

#define vec_step(type) 1  // a formula names the type of a lane

// The product is rounded here, and not as part of the sum that it goes into.
template <class V> FUSEGRAD_INLINE V rounded(V product) {
#ifdef __GNUC__
  __asm__("" : "+m"(product));
#endif
  return product;
}

template <class V> FUSEGRAD_INLINE V fabs(V x) {
  return reinterpret<V>(reinterpret<BitsOf<V>>(x) & (~BitsOf<ScalarOf<V>>{} >> 1));
}
template <class A, class B> FUSEGRAD_INLINE auto copysign(A size, B sign) {
  using V = Wider<A, B>;
  const auto top = reinterpret<BitsOf<V>>(splat<V>(sign)) & ~(~BitsOf<ScalarOf<V>>{} >> 1);
  return reinterpret<V>(reinterpret<BitsOf<V>>(fabs(splat<V>(size))) | top);
}
template <class V> FUSEGRAD_INLINE auto isnan(V x) { return x != x; }
template <class V> FUSEGRAD_INLINE auto isinf(V x) { return fabs(x) == std::numeric_limits<ScalarOf<V>>::infinity(); }
template <class V> FUSEGRAD_INLINE auto isfinite(V x) { return fabs(x) < std::numeric_limits<ScalarOf<V>>::infinity(); }
template <class V> FUSEGRAD_INLINE bool any(V x) {
  if constexpr (lanes_of<V> == 1) return x < 0; else return any(low_half(x) | high_half(x));
}
template <class A, class B> FUSEGRAD_INLINE Wider<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> FUSEGRAD_INLINE Wider<A, B> max(A a, B b) { return a < b ? b : a; }
template <class A, class B> FUSEGRAD_INLINE Wider<A, B> fmin(A a, B b) { return a != a ? b : min(a, b); }
template <class A, class B> FUSEGRAD_INLINE Wider<A, B> fmax(A a, B b) { return a != a ? b : max(a, b); }
template <class V, class L, class H> FUSEGRAD_INLINE V clamp(V x, L low, H high) { return min(max(x, low), high); }
template <class A, class B, class C> FUSEGRAD_INLINE auto mad(A a, B b, C c) { return a * b + c; }
template <class A, class B, class T> FUSEGRAD_INLINE auto mix(A a, B b, T share) { return a + (b - a) * share; }
template <class A, class B, class M> FUSEGRAD_INLINE auto select(A no, B yes, M mask) { return mask ? yes : no; }
template <class V> FUSEGRAD_INLINE V rotate(V x, V count) {
  constexpr int last = 8 * sizeof(ScalarOf<V>) - 1;
  const auto bits = reinterpret<BitsOf<V>>(x), left = reinterpret<BitsOf<V>>(count) & last;
  return reinterpret<V>(bits << left | bits >> ((0 - left) & last));
}

// sin(pi x + quarters pi / 2), with exact zeros.
inline double sine_of_half_turns(double x, int quarters) {
  if (!isfinite(x)) return x - x;
  const double within = std::fmod(x, 2), whole = std::rint(2 * within), rest = (within - whole / 2) * 3.141592653589793;
  const int quarter = (static_cast<int>(whole) + quarters) & 3;
  const double size = quarter % 2 == 0 ? std::sin(rest) : std::cos(rest);
  return quarter < 2 ? size : 0 - size;
}

#define FUSEGRAD_LANEWISE(name, value) \
  template <class V, class... More> FUSEGRAD_INLINE auto name(V first, More... more) { \
    return lanewise<ScalarOf<V>>([](auto... x) { return value; }, first, more...); \
  }
#define FUSEGRAD_STANDARD(a, b, c) \
  FUSEGRAD_LANEWISE(a, std::a(x...)) FUSEGRAD_LANEWISE(b, std::b(x...)) FUSEGRAD_LANEWISE(c, std::c(x...))
FUSEGRAD_STANDARD(sin, cos, tan) FUSEGRAD_STANDARD(asin, acos, atan) FUSEGRAD_STANDARD(atan2, hypot, pow)
FUSEGRAD_STANDARD(sinh, cosh, tanh) FUSEGRAD_STANDARD(asinh, acosh, atanh) FUSEGRAD_STANDARD(erf, erfc, tgamma)
FUSEGRAD_STANDARD(exp, exp2, expm1) FUSEGRAD_STANDARD(log, log2, log1p) FUSEGRAD_STANDARD(log10, logb, ldexp)
FUSEGRAD_STANDARD(floor, ceil, trunc) FUSEGRAD_STANDARD(rint, round, fmod) FUSEGRAD_STANDARD(sqrt, cbrt, fma)
FUSEGRAD_LANEWISE(rsqrt, 1 / std::sqrt(x...))
FUSEGRAD_LANEWISE(sinpi, sine_of_half_turns(x..., 0))
FUSEGRAD_LANEWISE(cospi, sine_of_half_turns(x..., 1))

inline float vload_half(Index i, const half* from) {
  const uint bits = from[i], size = bits & 0x7FFFu, shift = size >= 0x7C00u ? 0x70000000u : 0x38000000u;
  return copysign(size < 0x400u ? size * 0x1p-24f : reinterpret<float>((size << 13) + shift), reinterpret<float>(bits << 16));
}
// It takes a float that a half can hold.
inline void vstore_half(float x, Index i, half* to) {
  const uint bits = reinterpret<uint>(fabs(x));
  const uint size = x != x ? 0x7E00u : isinf(x) ? 0x7C00u
                  : fabs(x) < 0x1p-14f ? static_cast<uint>(fabs(x) * 0x1p24f) : (bits - 0x38000000u) >> 13;
  to[i] = static_cast<half>(size | (reinterpret<uint>(x) >> 16 & 0x8000u));
}

#define FUSEGRAD_CONVERSIONS(name, V) \
  template <class X> FUSEGRAD_INLINE V as_##name(X x) { return reinterpret<V>(x); } \
  template <class X> FUSEGRAD_INLINE V convert_##name(X x) { return convert<V>(x); } \
  template <class X> FUSEGRAD_INLINE V convert_##name##_sat(X x) { return saturate<V>(x); }
#define FUSEGRAD_VECTOR(name, T, lanes) using name##lanes = Vector<T, lanes>; FUSEGRAD_CONVERSIONS(name##lanes, name##lanes)
#define FUSEGRAD_SCALAR(name, T, lanes) FUSEGRAD_CONVERSIONS(name, T)
#define FUSEGRAD_EACH_TYPE(DEFINE, n) \
  DEFINE(uchar, uchar, n) DEFINE(ushort, ushort, n) DEFINE(int, int, n) DEFINE(uint, uint, n) \
  DEFINE(long, std::int64_t, n) DEFINE(ulong, ulong, n) DEFINE(float, float, n) DEFINE(double, double, n)
#define FUSEGRAD_VECTORS(n) FUSEGRAD_EACH_TYPE(FUSEGRAD_VECTOR, n) \
  template <class T> FUSEGRAD_INLINE auto vload##n(Index i, const T* from) { return load<Vector<T, n>>(from + i * n); } \
  template <class T> FUSEGRAD_INLINE void vstore##n(Vector<T, n> x, Index i, T* to) { std::memcpy(to + i * n, &x, sizeof(x)); } \
  template <class T> FUSEGRAD_INLINE auto vload_half##n(Index i, const T* from) { \
    return lanewise<float>([](half x) { return vload_half(0, &x); }, vload##n(i, from)); \
  } \
  template <class V> FUSEGRAD_INLINE void vstore_half##n(V x, Index i, half* to) { \
    for (int k = 0; k < n; ++k) vstore_half(x[k], i * n + k, to); \
  }
FUSEGRAD_EACH_TYPE(FUSEGRAD_SCALAR, 1)
#if FUSEGRAD_LANES > 1
FUSEGRAD_VECTORS(2) FUSEGRAD_VECTORS(4) FUSEGRAD_VECTORS(8) FUSEGRAD_VECTORS(16)
#endif
#undef FUSEGRAD_LANEWISE
#undef FUSEGRAD_STANDARD
#undef FUSEGRAD_CONVERSIONS
#undef FUSEGRAD_VECTOR
#undef FUSEGRAD_SCALAR
#undef FUSEGRAD_EACH_TYPE
#undef FUSEGRAD_VECTORS
)";

}  // namespace fusegrad::codegen
