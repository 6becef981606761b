#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <fusegrad/dsl/operations/fourier.hpp>
#include <fusegrad/dsl/operations/positions.hpp>
#include <numbers>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

// Here a signal is [outer, length, inner]. Nothing is a `matmul`, whose operands may be rounded to `tf32` or `bf16`.
namespace fourier {

struct CosPi {
  static constexpr Name name = "cospi";
  static constexpr std::string_view opencl = "cospi({0})";
  static double host(double x) { return std::cos(std::numbers::pi * x); }
};

struct SinPi {
  static constexpr Name name = "sinpi";
  static constexpr std::string_view opencl = "sinpi({0})";
  static double host(double x) { return std::sin(std::numbers::pi * x); }
};

template <std::invocable<const Value&> Function>
Complex each_part(const Complex& z, const Function& function) {
  return {function(z.re), z.im ? function(z.im) : Value()};
}

inline Complex conjugate(const Complex& z) { return {z.re, z.im ? -z.im : Value()}; }

inline Complex times(const Complex& z, const Complex& w) {
  if (!z.im) return {z.re * w.re, z.re * w.im};
  return {(z.re * w.re) - (z.im * w.im), (z.re * w.im) + (z.im * w.re)};
}

inline Value counting(std::int64_t count) { return ir::iota(count, ElementType::int64); }

/// exp(-2 pi i k / n). Whole turns are taken off the integers `k`, so that a large angle loses no digits.
inline Complex root_of_unity(const Value& k, std::int64_t n, ElementType real) {
  const Value period = scalar(n, ElementType::int64);
  const Value nearest = k - ((k + (period / 2)) / period * period);
  const Value half_turns = ir::cast(nearest, real) / (static_cast<double>(n) / -2);
  return {untyped::apply<CosPi>(half_turns), untyped::apply<SinPi>(half_turns)};
}

/// The radices of the stages: few and even, up to 8 unless they are prime. They ascend, because a late stage reads
/// short runs of its signal, and so gains from a long sum.
inline std::vector<std::int64_t> radices_of(std::int64_t n) {
  constexpr std::int64_t widest = 8;
  std::vector<std::int64_t> radices;
  while (n > 1) {
    std::int64_t radix = n == 2 * widest ? widest / 2 : std::min(n, widest);
    while (n % radix != 0) --radix;
    if (radix == 1) radix = widest;
    while (n % radix != 0) ++radix;
    radices.push_back(radix);
    n /= radix;
  }
  std::ranges::sort(radices);
  return radices;
}

inline bool has_large_prime(std::int64_t n) {
  constexpr std::int64_t largest = 128;  // a stage of this radix costs about as much as Bluestein's three transforms
  for (std::int64_t factor = 2; factor <= largest; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n > 1;
}

/// exp(-2 pi i j k / n), as [rows, columns, 1].
inline Complex powers_of_root(std::int64_t rows, std::int64_t columns, std::int64_t n, ElementType real) {
  return root_of_unity(with_axis(with_axis(counting(rows), 1) * counting(columns), 2), n, real);
}

/// Stockham's algorithm, which leaves its result in order. Each stage makes transforms `radix` times as long as those
/// that are `done`: it applies the twiddle factors, and then the butterflies as a sum of products.
inline Complex stockham(Complex z) {
  const Dims shape = z.re->shape();
  const ElementType real = z.re->element();
  const std::int64_t n = shape[1].number();
  for (std::int64_t done = 1; const std::int64_t radix : radices_of(n)) {
    const Size rest = shape[2] * (n / done / radix);
    z = each_part(z, [&](const Value& x) { return ir::reshape(x, {shape[0], done, radix, rest}); });
    if (done > 1) z = times(z, powers_of_root(done, radix, done * radix, real));
    const Complex spread = each_part(z, [&](const Value& x) { return repeated(x, 1, radix); });
    const Complex butterfly =
        each_part(powers_of_root(radix, radix, radix, real), [](const Value& w) { return with_axis(w, 1); });
    z = each_part(times(spread, butterfly),
                  [&](const Value& terms) { return ir::reshape(ir::reduce(ir::Reduction::sum, terms, {3}), shape); });
    done *= radix;
  }
  return z;
}

/// Bluestein's algorithm: the transform as a convolution with a chirp, which can be padded to a power of two.
inline Complex bluestein(const Complex& z) {
  const std::int64_t n = length_of(z.re, 1);
  const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>((2 * n) - 1)));
  const Value k = laid_along(counting(n), 1, 3);
  const Complex chirp = root_of_unity(k * k, 2 * n, z.re->element());
  const Complex filter = each_part(conjugate(chirp), [&](const Value& x) {
    const Value half = x / static_cast<double>(padded);
    return ir::concat({ir::pad(half, 1, 0, padded - (2 * n) + 1), ir::flip(ir::slice(half, 1, 1, n - 1), 1)}, 1);
  });
  const Complex signal = each_part(times(z, chirp), [&](const Value& x) { return ir::pad(x, 1, 0, padded - n); });
  const Complex circular = conjugate(stockham(conjugate(times(stockham(signal), stockham(filter)))));
  return times(each_part(circular, [&](const Value& x) { return ir::slice(x, 1, 0, n); }), chirp);
}

inline Complex transform(const Complex& z) { return has_large_prime(length_of(z.re, 1)) ? bluestein(z) : stockham(z); }

/// The frequencies up to n / 2 of a real signal. If n is even, they follow from a transform of half the length, whose
/// real and imaginary parts are the even and the odd samples.
inline Complex transform_real(const Complex& signal) {
  const Value& x = signal.re;
  const std::int64_t n = length_of(x, 1);
  const std::int64_t half = n / 2;
  if (n % 2 != 0 || n <= 16)
    return each_part(transform(signal), [&](const Value& part) { return ir::slice(part, 1, 0, half + 1); });
  const auto samples = [&](std::int64_t first) {
    return ir::merge_axes(ir::slice(split_axis(x, 1, {half, 2}), 2, first, 1), 1) / 2;
  };
  const Complex z = each_part(transform({samples(0), samples(1)}),
                              [](const Value& part) { return ir::concat({part, ir::slice(part, 1, 0, 1)}, 1); });
  const Complex mirror = each_part(z, [](const Value& part) { return ir::flip(part, 1); });
  const Complex odd =
      times({z.im + mirror.im, mirror.re - z.re}, root_of_unity(with_axis(counting(half + 1), 1), n, x->element()));
  return {z.re + mirror.re + odd.re, z.im - mirror.im + odd.im};
}

inline std::int64_t fixed_length(std::string_view operation, const Value& x, std::size_t axis) {
  const Size size = x->shape()[axis];
  require_layout(size.is_fixed() && size != 0, operation, x,
                 "of a fixed length of at least 1 on the axes to transform");
  return size.number();
}

inline Complex along(std::string_view operation, const Complex& z, std::size_t axis, bool inverse, FftNorm norm,
                     Complex (*algorithm)(const Complex&) = transform) {
  const std::int64_t n = fixed_length(operation, z.re, axis);
  const std::span<const Size> shape = z.re->shape();
  Complex result = algorithm(each_part(inverse ? conjugate(z) : z, [&](const Value& x) {
    return ir::reshape(x, {element_count(shape.first(axis)), n, element_count(shape.subspan(axis + 1))});
  }));
  if (!result.im) result.im = ir::constant_like(result.re, 0);
  const auto length = static_cast<double>(n);
  const double divisor = norm == FftNorm::ortho                   ? std::sqrt(length)
                         : (norm == FftNorm::backward) == inverse ? length
                                                                  : 1;
  return each_part(inverse ? conjugate(result) : result, [&](const Value& x) {
    return ir::reshape(divisor == 1 ? x : x / divisor, resized(z.re->shape(), axis, x->shape()[1]));
  });
}

inline std::vector<std::size_t> distinct_axes(std::string_view operation, const Complex& z, Numbers axes) {
  if (z.im) require_same_shape(operation, z.re, z.im);
  std::vector<std::size_t> indices = indices_of(operation, z.re, axes);
  for (const std::size_t axis : indices) {
    if (std::ranges::count(indices, axis) > 1)
      throw Error(ErrorCode::shape_mismatch, fmt::format("{}: the axes {} name one twice", operation, indices));
  }
  return indices;
}

}  // namespace fourier

FUSEGRAD_FUNC Complex fft(const Complex& z, Numbers axes, bool inverse, FftNorm norm) {
  const ir::OriginScope origin("fft");
  const std::string_view name = inverse ? "ifft" : "fft";
  Complex result = z;
  for (const std::size_t axis : fourier::distinct_axes(name, z, axes))
    result = fourier::along(name, result, axis, inverse, norm);
  return result;
}

FUSEGRAD_FUNC Complex rfft(const Value& x, Numbers axes, FftNorm norm) {
  const ir::OriginScope origin("fft");
  const std::vector<std::size_t> indices = fourier::distinct_axes("rfft", {x}, axes);
  Complex z = fourier::along("rfft", {x}, indices.back(), false, norm, fourier::transform_real);
  for (const std::size_t axis : std::span(indices).first(indices.size() - 1))
    z = fourier::along("rfft", z, axis, false, norm);
  return z;
}

FUSEGRAD_FUNC Value irfft(const Complex& z, Numbers axes, std::int64_t length, FftNorm norm) {
  const ir::OriginScope origin("fft");
  const std::vector<std::size_t> indices = fourier::distinct_axes("irfft", z, axes);
  const std::size_t last = indices.back();
  Complex half = z;
  for (const std::size_t axis : std::span(indices).first(indices.size() - 1))
    half = fourier::along("irfft", half, axis, true, norm);
  const std::int64_t given = fourier::fixed_length("irfft", z.re, last);
  const std::int64_t n = length != 0 ? length : 2 * (given - 1);
  require_option(n >= 1, "irfft: the length", static_cast<double>(n), "at least 1");
  // Each frequency also stands for its mirror image, which has the same real part, unless it is that image itself.
  const std::int64_t used = std::min(given, (n / 2) + 1);
  const Value k = laid_along(fourier::counting(used), last, z.re->rank());
  const Value has_image = both(0 < k, 2 * k < static_cast<double>(n));
  const Value re = ir::slice(half.re, last, 0, used);
  const Complex folded{where(has_image, 2 * re, re), where(has_image, 2 * ir::slice(half.im, last, 0, used), 0)};
  const Complex whole = fourier::each_part(folded, [&](const Value& x) { return ir::pad(x, last, 0, n - used); });
  return fourier::along("irfft", whole, last, true, norm).re;
}

FUSEGRAD_FUNC Complex stft(const Value& x, const Value& window, std::int64_t frame, const StftOptions& options) {
  const std::size_t last = index_of("stft", x, -1);
  const Value padded = options.center ? pad(x, -1, frame / 2, frame / 2, {.mode = options.pad_mode}) : x;
  Value frames = ir::window(padded, {last, hop_of(frame, options), 1}, frame);
  if (window) {
    if (window->rank() != 1 || !window->count().at_most(frame)) {
      throw Error(ErrorCode::shape_mismatch,
                  fmt::format("stft: the window must be a vector of at most {} elements, not {}", frame,
                              to_string(window->shape())));
    }
    const std::int64_t room = frame - window->count().number();
    frames = frames * ir::pad(window, 0, room / 2, room - (room / 2));
  }
  return fourier::each_part(rfft(frames, At<-1>::value, options.normalized ? FftNorm::ortho : FftNorm::backward),
                            [](const Value& part) { return ir::transpose(part); });
}

FUSEGRAD_FUNC Value hann_window(std::int64_t length, ElementType element) {
  if (length < 2) return ir::constant(1.0, {{length}, element});
  const Value sine = untyped::apply<fourier::SinPi>(ir::iota(length, element) / static_cast<double>(length));
  return sine * sine;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
