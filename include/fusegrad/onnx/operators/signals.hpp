// Fourier transforms and their windows. A last axis of 2 holds the parts of a complex number, and one of 1 a real.
#pragma once

#include <fusegrad/dsl/operations/fourier.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <fusegrad/onnx/call.hpp>
#include <numbers>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

/// The transform of `x` along one of the axes before its last.
inline Value transformed(const Value& x, std::size_t axis, bool inverse, bool onesided) {
  const Size parts = x->shape().back();
  if (axis + 1 >= x->rank() || (parts != 1 && parts != 2) || !is_real(x->element()) || x->shape()[axis] == 0)
    invalid(fmt::format("{} is no signal along axis {}", to_string(x->type), axis));
  const untyped::Complex z{untyped::select(x, -1, 0), parts == 2 ? untyped::select(x, -1, 1) : Value()};
  const Integers axes{static_cast<std::int64_t>(axis)};
  if (onesided && (inverse || z.im)) invalid("a one-sided transform takes a real signal");
  const untyped::Complex spectrum =
      onesided ? untyped::rfft(z.re, axes, FftNorm::backward)
               : untyped::fft({z.re, z.im ? z.im : ir::constant_like(z.re, 0)}, axes, inverse, FftNorm::backward);
  return untyped::stack({spectrum.re, spectrum.im}, -1);
}

inline Value dft(const Call& c) {
  const Value& x = c[0];
  const std::size_t axis = c.opset() < 20 ? c.axis(1) : index_of("axis", x, c.has(2) ? c.size(2).number() : -2);
  if (c.flag("inverse") && c.flag("onesided")) {
    const std::int64_t length = (c.has(1) ? c.size(1) : 2 * (x->shape()[axis] - 1)).number();
    if (axis + 1 == x->rank() || x->shape().back() != 2 || length < 1) invalid("its input is not half a spectrum");
    const untyped::Complex half{untyped::select(x, -1, 0), untyped::select(x, -1, 1)};
    return with_axis(untyped::irfft(half, Integers{static_cast<std::int64_t>(axis)}, length, FftNorm::backward),
                     x->rank() - 1);
  }
  const Value signal = c.has(1) ? ir::pad(x, axis, 0, c.size(1) - x->shape()[axis]) : x;
  require_within_limits(signal->shape());
  return transformed(signal, axis, c.flag("inverse"), c.flag("onesided"));
}

inline Value stft(const Call& c) {
  const Value signal = c.ranked(0, 2, 3)->rank() == 2 ? with_axis(c[0], 2) : c[0];  // PyTorch leaves the last axis out
  const Size frame = c.has(3) ? c.size(3) : c.ranked(2, 1, 1)->count();
  const Value frames = ir::window(signal, {1, c.size(1).number(), 1}, frame.number());
  return transformed(c.has(2) ? frames * laid_along(c[2], 2, 4) : frames, 2, false, c.flag("onesided", true));
}

/// a0 - a1 cos(t) + a2 cos(2 t) over one turn.
inline Value cosine_window(const Call& c, double a0, double a1, double a2) {
  const Size length = c.size(0);
  require_within_limits({length});
  const ElementType element = c.element("output_datatype", ElementType::float32);
  const ElementType real = element == ElementType::float64 ? element : ElementType::float32;
  const Value turn = maximum(ir::size_of(c.flag("periodic", true) ? length : length - 1, real), 1);
  const Value angles = ir::iota(length, real) * (2 * std::numbers::pi) / turn;
  return converted(a0 - (a1 * untyped::apply<Cos>(angles)) + (a2 * untyped::apply<Cos>(2 * angles)), element);
}

inline Operators signal_operators() {
  return {
      {"BlackmanWindow", 17, [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", 17, dft},
      {"HammingWindow", 17, [](const Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }},
      {"HannWindow", 17, [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"STFT", 17, stft},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
