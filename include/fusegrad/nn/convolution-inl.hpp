#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// A convolution y of x with w, and its two adjoints. Each is one matmul of views, and has the other two as its
/// derivatives, so nothing is ever unfolded in memory, at any order.
///
/// Here channels come last, which makes the K axis of a matmul contiguous: x is [batch, positions..., inputs],
/// w [outputs, taps..., inputs / groups] and y [batch, windows..., outputs].
struct Convolution {
  std::vector<Slide> slides;
  std::vector<std::int64_t> lengths;  ///< Of the positions of x.
  std::int64_t groups;

  [[nodiscard]] Value output(const Value& x, const Value& w) const {
    const auto rule = [self = *this](const ir::Chain& c) {
      return std::vector{self.input_adjoint(c.seed, c.operands[1]), self.weight_adjoint(c.operands[0], c.seed)};
    };
    return ir::custom({"convolution", rule}, correlate(x, w, slides), {x, w});
  }

  [[nodiscard]] Value input_adjoint(const Value& y, const Value& w) const {
    const auto rule = [self = *this](const ir::Chain& c) {
      return std::vector{self.output(c.seed, c.operands[1]), self.weight_adjoint(c.seed, c.operands[0])};
    };
    return ir::custom({"convolution_input_adjoint", rule}, correlate_back(y, w), {y, w});
  }

  [[nodiscard]] Value weight_adjoint(const Value& x, const Value& y) const {
    const auto rule = [self = *this](const ir::Chain& c) {
      return std::vector{self.input_adjoint(c.operands[1], c.seed), self.output(c.operands[0], c.seed)};
    };
    const Value product = is_depthwise(x)
                              ? depthwise_weight_adjoint(x, y)
                              : ir::matmul(ir::transpose(as_rows(by_group(y))), as_rows(patches(x, slides)));
    Dims shape{y->shape().back()};
    for (const Slide& slide : slides) shape.emplace_back(slide.taps);
    shape.push_back(x->shape().back() / groups);
    return ir::custom({"convolution_weight_adjoint", rule}, ir::reshape(product, std::move(shape)), {x, y});
  }

 private:
  [[nodiscard]] std::size_t axes() const { return slides.size(); }

  /// [groups, batch, positions..., channels / groups]
  [[nodiscard]] Value by_group(const Value& x) const {
    return move_axis(split_axis(x, axes() + 1, {groups, x->shape().back() / groups}), axes() + 1, 0);
  }
  /// [groups, batch, windows..., taps..., channels / groups]
  [[nodiscard]] Value patches(const Value& x, std::span<const Slide> how) const { return windows(by_group(x), 2, how); }
  /// For each group, a matrix with a row for each place in the batch.
  [[nodiscard]] Value as_rows(const Value& x) const {
    const std::span<const Size> shape = x->shape();
    return ir::reshape(x,
                       {groups, element_count(shape.subspan(1, axes() + 1)), element_count(shape.subspan(axes() + 2))});
  }

  /// With one channel in each group there is no matrix to speak of, and plain sums can run along the channels.
  [[nodiscard]] bool is_depthwise(const Value& x) const { return groups > 1 && x->shape().back() == groups; }
  /// [batch, windows..., taps, groups, 1]
  [[nodiscard]] Value depthwise_patches(const Value& x, std::span<const Slide> how) const {
    Value cut = windows(x, 1, how);
    for (std::size_t i = 1; i < axes(); ++i) cut = ir::merge_axes(cut, axes() + 1);
    return with_axis(cut, cut->rank());
  }

  [[nodiscard]] Value correlate_depthwise(const Value& x, const Value& w, std::span<const Slide> how) const {
    const Size outputs = w->shape()[0];
    const Size taps = w->count() / outputs;
    const Value filters = ir::reshape(ir::transpose(ir::reshape(w, {outputs, taps})), {taps, groups, outputs / groups});
    const Value sums = ir::reduce(ir::Reduction::sum, depthwise_patches(x, how) * filters, {axes() + 1});
    return ir::merge_axes(ir::merge_axes(sums, axes() + 1), axes() + 1);
  }

  /// [outputs, taps]
  [[nodiscard]] Value depthwise_weight_adjoint(const Value& x, const Value& y) const {
    const Size outputs = y->shape().back();
    const Value terms = depthwise_patches(x, slides) * split_axis(y, axes() + 1, {1, groups, outputs / groups});
    const Size taps = terms->shape()[axes() + 1];
    const Value sums = ir::reduce(ir::Reduction::sum, ir::reshape(terms, {y->count() / outputs, taps, outputs}), {0});
    return ir::transpose(ir::reshape(sums, {taps, outputs}));
  }

  [[nodiscard]] Value correlate(const Value& x, const Value& w, std::span<const Slide> how) const {
    if (is_depthwise(x)) return correlate_depthwise(x, w, how);
    const Value cut = patches(x, how);
    const Value rows = as_rows(cut);
    const Value filters = ir::reshape(w, {groups, w->shape()[0] / groups, rows->shape()[2]});
    Dims shape(&cut->shape()[1], &cut->shape()[axes() + 2]);
    shape.push_back(w->shape()[0]);
    return ir::reshape(move_axis(ir::matmul(rows, ir::transpose(filters)), 0, 1), std::move(shape));
  }

  /// The positions of x that lie a stride apart, a phase, all meet the same taps. So each phase is a convolution of y
  /// with stride 1, all phases together are one with more outputs, and no zeros are put between the elements of y.
  [[nodiscard]] Value correlate_back(const Value& y, const Value& w) const {
    // This becomes [groups, inputs / groups, phases..., taps..., outputs / groups].
    Value filters = split_axis(w, 0, {groups, w->shape()[0] / groups});
    filters = move_axis(move_axis(filters, 1, axes() + 2), axes() + 1, 1);
    std::vector<Slide> back;
    for (std::size_t i = 0; i < axes(); ++i) {
      const auto [taps, stride, dilation, before, after] = slides[i];
      Slide& slide = back.emplace_back(Slide{.taps = taps, .dilation = dilation});
      const std::size_t axis = 2 + (2 * i);
      if (stride > 1) {
        slide = {.taps = (slides[i].span() + stride - 1) / stride};
        filters = ir::pad(ir::spread(filters, axis, dilation), axis, 0, (slide.taps * stride) - (taps * dilation));
      }
      filters = move_axis(ir::flip(split_axis(filters, axis, {slide.taps, stride}), axis), axis + 1, 2 + i);
      slide.before = slide.span() - 1 - (before / stride);
      slide.after = ((before + lengths[i] - 1) / stride) + 1 - length_of(y, 1 + i);
    }
    const std::span<const Size> shape = filters->shape();
    const Value flat =
        ir::reshape(filters, {element_count(shape.first(axes() + 2)), element_count(shape.subspan(axes() + 2))});

    Dims channels{shape[0] * shape[1]};
    channels.insert(channels.end(), &shape[2], &shape[axes() + 2]);
    Value x = split_axis(correlate(y, flat, back), axes() + 1, channels);
    for (std::size_t i = 0; i < axes(); ++i) x = move_axis(x, axes() + 2 + i, 2 + (2 * i));
    Dims woven{y->shape()[0]};
    for (std::size_t i = 0; i < axes(); ++i) woven.push_back(x->shape()[1 + (2 * i)] * slides[i].stride);
    woven.push_back(channels[0]);
    x = ir::reshape(x, std::move(woven));
    for (std::size_t i = 0; i < axes(); ++i) x = ir::slice(x, 1 + i, slides[i].before % slides[i].stride, lengths[i]);
    return x;
  }
};

FUSEGRAD_FUNC Value convolve(const ConvKind& kind, const Value& x, const Value& weight, const Value& bias) {
  const std::string name = fmt::format("conv{}{}d", kind.transposed ? "_transpose" : "", kind.axes);
  const auto refuse = [&](std::string_view why) {
    return Error(ErrorCode::shape_mismatch, fmt::format("{}: {}: the input is {} and the weight {}", name, why,
                                                        to_string(x->shape()), to_string(weight->shape())));
  };
  require_positions(name, x, kind.axes);
  const Dims& filters = weight->shape();
  Convolution convolution{{}, {}, kind.options.groups};
  if (filters.size() != x->rank() || !filters[0].divisible_by(convolution.groups) ||
      x->shape()[1] != (kind.transposed ? filters[0] : filters[1] * convolution.groups)) {
    throw refuse("the channels do not match");
  }
  for (std::size_t i = 0; i < kind.axes; ++i) {
    const Slide& slide = convolution.slides.emplace_back(kind.slide(i, length_of(weight, 2 + i)));
    const std::int64_t given = length_of(x, 2 + i);
    const std::int64_t length = convolution.lengths.emplace_back(kind.transposed ? slide.length(given) : given);
    if (length < 1 || slide.count(length) < 1) throw refuse("there is no room for the kernel");
  }

  const std::size_t last = x->rank() - 1;
  const Value from = move_axis(widened(x), 1, last);
  const Value w = move_axis(widened(weight), 1, last);
  Value y = kind.transposed ? convolution.input_adjoint(from, w) : convolution.output(from, w);
  if (bias) {
    require_shape(name + ": the bias", bias, {y->shape().back()});
    y = y + widened(bias);
  }
  return move_axis(converted(y, x->element()), last, 1);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
