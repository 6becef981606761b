// Convolutions and pools.
#pragma once

#include <fusegrad/nn/convolution.hpp>
#include <fusegrad/nn/pooling.hpp>
#include <fusegrad/onnx/operators/normalization.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

/// How the windows of a node slide over the positions of its first input.
class Geometry {
 public:
  Geometry(const Call& c, const Dims& kernel) : call_(&c), slides_(c.ranked(0, 3, 5)->rank() - 2) {
    if (kernel.size() != axes()) invalid(fmt::format("its kernel is {}", to_string(kernel)));
    const Integers strides = list("strides", axes(), 1);
    const Integers dilations = list("dilations", axes(), 1);
    const Integers pads = list("pads", 2 * axes(), 0);
    for (std::size_t i = 0; i < axes(); ++i) {
      require_in_range("kernel_shape", kernel[i].number(), 1);
      slides_[i] = {kernel[i].number(), strides[i], dilations[i], pads[i], pads[i + axes()]};
    }
  }

  [[nodiscard]] std::size_t axes() const { return slides_.size(); }
  [[nodiscard]] std::span<const Slide> slides() const { return slides_; }
  [[nodiscard]] Size length(std::size_t axis) const { return (*call_)[0]->shape()[2 + axis]; }
  [[nodiscard]] std::string_view auto_pad() const {
    return call_->choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  }

  /// An attribute of `count` numbers, whose least value is also their default.
  [[nodiscard]] Integers list(std::string_view name, std::size_t count, std::int64_t least) const {
    const Integers given = call_->integers(name);
    if (!given.empty() && given.size() != count)
      invalid(fmt::format("{} has {} numbers, and needs {}", name, given.size(), count));
    for (const std::int64_t value : given) require_in_range(name, value, least);
    return given.empty() ? Integers(count, least) : given;
  }

  /// The odd one goes to the far end for SAME_UPPER, and otherwise to the near one.
  void share_padding(std::size_t axis, std::int64_t total) {
    const std::int64_t half = floor_div(total, 2).number();
    slides_[axis].before = auto_pad() == "SAME_UPPER" ? half : total - half;
    slides_[axis].after = total - slides_[axis].before;
  }

  /// With the padding that `auto_pad` asks for.
  Geometry padded() && {
    for (std::size_t i = 0; i < axes() && auto_pad().starts_with("SAME"); ++i) {
      const std::int64_t stride = slides_[i].stride;
      const std::int64_t over = length(i).divisible_by(stride) ? stride : length(i).number() % stride;
      share_padding(i, std::max<std::int64_t>(slides_[i].span() - over, 0));
    }
    return std::move(*this);
  }

  [[nodiscard]] PerAxis each(std::int64_t Slide::* member) const {
    PerAxis numbers(slides_.back().*member);
    for (std::size_t i = 0; i < axes(); ++i) numbers.numbers.at(i) = slides_[i].*member;
    return numbers;
  }

  [[nodiscard]] ConvOptions convolution() const {
    return {.stride = each(&Slide::stride),
            .padding = each(&Slide::before),
            .padding_after = each(&Slide::after),
            .dilation = each(&Slide::dilation),
            .groups = call_->has("group") ? call_->positive("group") : 1};
  }

 private:
  static void require_in_range(std::string_view name, std::int64_t value, std::int64_t least) {
    constexpr std::int64_t most = 1 << 20;
    if (value < least || value > most)
      invalid(fmt::format("{} has {}, and must be from {} to {}", name, value, least, most));
  }

  const Call* call_;
  std::vector<Slide> slides_;
};

inline Geometry geometry_of_weights(const Call& c) {
  const Value& weights = c.ranked(1, 3, 5);
  if (weights->count() == 0) invalid("its weights are empty");
  return {c, sizes_between(weights, 2, weights->rank())};
}

inline Value conv(const Call& c) {
  const Geometry geometry = geometry_of_weights(c).padded();
  return untyped::convolve({geometry.axes(), false, geometry.convolution()}, c[0], c[1], c.optional(2));
}

inline Value conv_transpose(const Call& c) {
  Geometry geometry = geometry_of_weights(c);
  const Integers extra = geometry.list("output_padding", geometry.axes(), 0);
  const Integers wanted = c.integers("output_shape");
  if (!wanted.empty() && wanted.size() < geometry.axes()) invalid("its output_shape has too few sizes");
  for (std::size_t i = 0; i < geometry.axes(); ++i) {
    const Slide& slide = geometry.slides()[i];
    const Size whole = ((geometry.length(i) - 1) * slide.stride) + slide.span() + extra[i];
    if (!wanted.empty()) {
      geometry.share_padding(i, whole.number() - wanted[wanted.size() - geometry.axes() + i]);
    } else if (geometry.auto_pad().starts_with("SAME")) {
      geometry.share_padding(i, slide.span() + extra[i] - slide.stride);
    }
  }
  ConvKind kind{geometry.axes(), true, geometry.convolution()};
  bool is_plain = true;
  for (std::size_t i = 0; i < geometry.axes(); ++i) {
    const Slide& slide = geometry.slides()[i];
    kind.options.output_padding.numbers.at(i) = extra[i];
    is_plain = is_plain && slide.before >= 0 && slide.after >= 0 && extra[i] < slide.stride;
  }
  if (is_plain) return untyped::convolve(kind, c[0], c[1], c.optional(2));

  // The result reaches further than any window does.
  kind.options.padding = kind.options.padding_after = kind.options.output_padding = 0;
  Value y = untyped::convolve(kind, c[0], c[1], {});
  for (std::size_t i = 0; i < geometry.axes(); ++i)
    y = ir::pad(y, 2 + i, -geometry.slides()[i].before, extra[i] - geometry.slides()[i].after);
  return c.has(2) ? y + laid_along(c[2], 1, y->rank()) : y;
}

inline PoolKind pool_of(const Call& c, bool largest, bool count_padding) {
  const Integers kernel = c.integers("kernel_shape");
  const Geometry geometry = Geometry(c, {kernel.begin(), kernel.end()}).padded();
  for (const Slide& slide : geometry.slides()) {
    if (std::max(slide.before, slide.after) >= slide.span()) invalid("its padding is as wide as its kernel");
  }
  const ConvOptions how = geometry.convolution();
  const bool ceil_mode =
      c.flag("ceil_mode") && !geometry.auto_pad().starts_with("SAME") && geometry.auto_pad() != "VALID";
  return {geometry.axes(),
          largest,
          geometry.each(&Slide::taps),
          {how.stride, how.padding, how.padding_after, how.dilation, ceil_mode, count_padding}};
}

inline std::vector<Slide> slides_of(const PoolKind& kind) {
  std::vector<Slide> slides(kind.axes);
  for (std::size_t i = 0; i < kind.axes; ++i) slides[i] = kind.slide(i);
  return slides;
}

/// Where in the whole input each maximum lies.
inline Value positions_of_maxima(const Call& c, const PoolKind& kind, const Value& maxima) {
  const Value& x = c[0];
  std::vector<std::size_t> order = untyped::indices_of("pool", x, {});
  if (c.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Value stored = ir::reshape(ir::iota(x->count(), ElementType::int64), ir::transpose(x, order)->shape());
  const auto taps = [&](const Value& image, double padding) {
    return flattened_from(untyped::windows(image, 2, slides_of(kind), padding), x->rank());
  };
  const Value positions = taps(ir::transpose(stored, order), -1);
  const Value wins = both(equal(taps(x, 0), with_axis(maxima, x->rank())), -1 < positions);
  const Value first = untyped::position_of(ir::Reduction::max, ir::cast(wins, ElementType::int32), Integers{-1}, true);
  return ir::reshape(ir::gather(positions, first, x->rank()), maxima->shape());
}

inline Values max_pool(const Call& c) {
  const PoolKind kind = pool_of(c, true, false);
  const Value maxima = untyped::pool(kind, c[0]);
  return {maxima, c.wants(1) ? positions_of_maxima(c, kind, maxima) : Value()};
}

inline Value lp_pool(const Call& c) {
  const Value taps = untyped::windows(c[0], 2, slides_of(pool_of(c, false, true)));
  return untyped::norm(taps, axes_from(taps, c[0]->rank()), false, {.p = static_cast<double>(c.integer("p", 2))});
}

template <bool largest>
Value global_pool(const Call& c) {
  const Value pooled = untyped::global_pool(largest, c[0]);
  Dims shape = pooled->shape();
  shape.resize(c[0]->rank(), 1);
  return ir::reshape(pooled, std::move(shape));
}

inline Value global_lp_pool(const Call& c) {
  return untyped::norm(c[0], axes_from(c.ranked(0, 3), 2), true, {.p = static_cast<double>(c.integer("p", 2))});
}

inline Operators window_operators() {
  return {
      {"AveragePool", 1,
       [](const Call& c) { return untyped::pool(pool_of(c, false, c.flag("count_include_pad")), c[0]); }},
      {"Conv", 1, conv},
      {"ConvTranspose", 1, conv_transpose},
      {"GlobalAveragePool", 1, global_pool<false>},
      {"GlobalLpPool", 2, global_lp_pool},
      {"GlobalMaxPool", 1, global_pool<true>},
      {"LpPool", 2, lp_pool},
      {"MaxPool", 1, max_pool},
  };
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
