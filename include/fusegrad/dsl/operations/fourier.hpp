// Discrete Fourier transforms of any fixed length. A complex tensor is a `std::tuple` of its real and imaginary parts.
// The transforms take the given axes, or the last one.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/operations/views.hpp>
#include <tuple>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Which direction divides by the length. With `ortho`, both divide by its root.
enum class FftNorm : std::uint8_t { backward, forward, ortho };

struct FftOptions {
  FftNorm norm = FftNorm::backward;
};

/// A template argument, since it decides the shape of the result.
struct StftOptions {
  std::int64_t hop = 0;  ///< From one frame to the next. 0 stands for a quarter of a frame.
  bool center = true;    ///< Pads half a frame at both ends, so that frame t is centred on sample t * hop.
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< Divides by the root of the frame's length.
};

namespace detail {
namespace untyped {

/// Without a value for `im`, it is real.
struct Complex {
  ir::Value re;
  ir::Value im{};
};

FUSEGRAD_FUNC Complex fft(const Complex& z, Numbers axes, bool inverse, FftNorm norm);
FUSEGRAD_FUNC Complex rfft(const ir::Value& x, Numbers axes, FftNorm norm);
/// A `length` of 0 stands for the even one.
FUSEGRAD_FUNC ir::Value irfft(const Complex& z, Numbers axes, std::int64_t length, FftNorm norm);
/// `window` may have no value.
FUSEGRAD_FUNC Complex stft(const ir::Value& x, const ir::Value& window, std::int64_t frame, const StftOptions& options);
FUSEGRAD_FUNC ir::Value hann_window(std::int64_t length, ElementType element);

}  // namespace untyped

template <int... axes>
using AxesOrLast = std::conditional_t<sizeof...(axes) == 0, At<-1>, At<axes...>>;

constexpr std::int64_t hop_of(std::int64_t frame, const StftOptions& options) {
  return options.hop == 0 ? frame / 4 : options.hop;
}

namespace rule {

struct Fourier {
  static constexpr Extents of(const Extents& x, Numbers axes) {
    return Reduce<true>::of(x, axes).known ? x : unknown_extents;
  }
};

/// The last of the axes keeps the frequencies from 0 to half its length.
struct HalfSpectrum {
  static constexpr Extents of(Extents x, Numbers axes) {
    if (!Fourier::of(x, axes).known) return unknown_extents;
    Extent& last = x[axis_index(axes.back(), x.rank)];
    last = last.is_number() ? Extent{(last.size / 2) + 1} : any_extent;
    return x;
  }
};

template <std::int64_t length>
struct FromHalfSpectrum {
  static constexpr Extents of(Extents x, Numbers axes) {
    if (!Fourier::of(x, axes).known) return unknown_extents;
    Extent& last = x[axis_index(axes.back(), x.rank)];
    last = length != 0 ? Extent{length} : last.is_number() ? Extent{2 * (last.size - 1)} : any_extent;
    return last.is_number() && last.size < 1 ? unknown_extents : x;
  }
};

template <std::int64_t frame, StftOptions options>
struct Frames {
  static constexpr Extents of(const Extents& x) {
    if (x.rank == 0 || frame < 1 || hop_of(frame, options) < 1) return unknown_extents;
    const Extent& samples = x[x.rank - 1];
    const std::int64_t room = samples.size + (options.center ? frame / 2 * 2 : 0) - frame;
    if (samples.is_number() && room < 0) return unknown_extents;
    const Extent count = samples.is_number() ? Extent{(room / hop_of(frame, options)) + 1} : any_extent;
    return splice(x, x.rank - 1, x.rank, {{(frame / 2) + 1}, count});
  }
};

}  // namespace rule

template <ShapeType S, Element T>
std::tuple<Tensor<S, T>, Tensor<S, T>> typed(const untyped::Complex& z) {
  return {Tensor<S, T>(z.re), Tensor<S, T>(z.im)};
}

template <class Rule, RuleArgument Axes, Expression Re, Expression... Im>
constexpr void require_spectrum() {
  static_assert(Real<ElementOf<Re>>, "fft: the tensors must be float or double");
  require_same_elements<ElementOf<Re>, ElementOf<Im>...>();
  static_assert(fits<rule::Same, ShapeOf<Re>, ShapeOf<Im>...>, "fft: the real and imaginary parts differ in shape");
  static_assert(fits<Rule, ShapeOf<Re>, Axes>, "fft: an axis does not exist, is named twice, or is too short");
}

template <RuleArgument Axes, Expression Re, Expression Im>
auto fft(const std::tuple<Re, Im>& z, bool inverse, const FftOptions& options) {
  require_spectrum<rule::Fourier, Axes, Re, Im>();
  const auto& [re, im] = z;
  return typed<ShapeOf<Re>, ElementOf<Re>>(untyped::fft({re.value(), im.value()}, Axes::value, inverse, options.norm));
}

template <std::int64_t frame, StftOptions options, Expression X>
auto stft(const X& x, const ir::Value& window) {
  using Rule = rule::Frames<frame, options>;
  static_assert(Real<ElementOf<X>>, "stft: the signal must be float or double");
  static_assert(fits<Rule, ShapeOf<X>>, "stft: the last axis must have room for a frame, and the hop be at least 1");
  return typed<ShapeBy<Rule, ShapeOf<X>>, ElementOf<X>>(untyped::stft(x.value(), window, frame, options));
}

}  // namespace detail

template <int... axes, Expression Re, Expression Im>
auto fft(const std::tuple<Re, Im>& z, const FftOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::fft<detail::AxesOrLast<axes...>>(z, false, options);
}

template <int... axes, Expression Re, Expression Im>
auto ifft(const std::tuple<Re, Im>& z, const FftOptions& options = {}, FUSEGRAD_CALLER) {
  return detail::fft<detail::AxesOrLast<axes...>>(z, true, options);
}

/// Of a real tensor. If the last of the axes is n long, it keeps the first n / 2 + 1 frequencies.
template <int... axes, Expression X>
auto rfft(const X& x, const FftOptions& options = {}, FUSEGRAD_CALLER) {
  using Axes = detail::AxesOrLast<axes...>;
  detail::require_spectrum<detail::rule::HalfSpectrum, Axes, X>();
  return detail::typed<detail::ShapeBy<detail::rule::HalfSpectrum, ShapeOf<X>, Axes>, ElementOf<X>>(
      detail::untyped::rfft(x.value(), Axes::value, options.norm));
}

/// The inverse of `rfft`, for a last axis of this `length`. Frequencies are dropped, or zeros added, to suit that.
template <std::int64_t length, int... axes, Expression Re, Expression Im>
auto irfft_to(const std::tuple<Re, Im>& z, const FftOptions& options = {}, FUSEGRAD_CALLER) {
  using Axes = detail::AxesOrLast<axes...>;
  using Rule = detail::rule::FromHalfSpectrum<length>;
  detail::require_spectrum<Rule, Axes, Re, Im>();
  const auto& [re, im] = z;
  return detail::express<"irfft", detail::ShapeBy<Rule, ShapeOf<Re>, Axes>, ElementOf<Re>, Axes>(
      detail::untyped::irfft({re.value(), im.value()}, Axes::value, length, options.norm), re, im);
}

/// The same for an even length: m frequencies give 2 (m - 1) elements.
template <int... axes, Expression Re, Expression Im>
auto irfft(const std::tuple<Re, Im>& z, const FftOptions& options = {}, FUSEGRAD_CALLER) {
  return irfft_to<0, axes...>(z, options);
}

/// From [..., samples] to [..., frame / 2 + 1, frames]. A `window` that is shorter than the frame is centred in it.
template <std::int64_t frame, StftOptions options = StftOptions{}, Expression X, Expression Window>
auto stft(const X& x, const Window& window, FUSEGRAD_CALLER) {
  detail::require_same_elements<ElementOf<X>, ElementOf<Window>>();
  return detail::stft<frame, options>(x, window.value());
}

/// The same with a window of ones.
template <std::int64_t frame, StftOptions options = StftOptions{}, Expression X>
auto stft(const X& x, FUSEGRAD_CALLER) {
  return detail::stft<frame, options>(x, {});
}

/// The periodic form, which suits `stft`.
template <int length, Real T = float>
auto hann_window() {
  return detail::express<"hann_window", Shape<length>, T>(detail::untyped::hann_window(length, element_type_of<T>));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/operations/fourier-inl.hpp>
#endif
