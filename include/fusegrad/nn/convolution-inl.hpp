#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>
#include <fusegrad/nn/convolution.hpp>
#include <numeric>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// A convolution y of x with w, and its two adjoints. Each is one matmul of views, and has the other two as its
/// derivatives, so nothing is ever unfolded in memory, at any order.
///
/// Here channels come last, which makes the K axis of a matmul contiguous: x is [batch, positions..., inputs],
/// w [outputs, taps..., inputs / groups] and y [batch, windows..., outputs].
struct Convolution {
  std::vector<Slide> slides;
  Dims lengths;  ///< Of the positions of x.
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
    const Value product =
        is_depthwise(x, y->shape().back()) ? depthwise_weight_adjoint(x, y) : dense_weight_adjoint(x, y);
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
  /// For each group, a matrix with a row for each window. With few channels, the taps of a line are first merged with
  /// theirs, so that the compiler can pad those runs to whole vectors.
  [[nodiscard]] Value patches(const Value& x, std::span<const Slide> how) const {
    constexpr std::int64_t widest_vector = 8;
    if (groups > 1 || how.size() < 2 || x->shape().back().divisible_by(widest_vector))
      return as_rows(windows(by_group(x), 2, how));
    const std::size_t last = axes() + 1;
    Value cut = by_group(x);
    for (std::size_t i = 0; i + 1 < axes(); ++i) cut = ir::pad(cut, 2 + i, how[i].before, how[i].after);
    cut = ir::merge_axes(windows(cut, last, how.last(1)), last + 1);
    for (std::size_t i = 0; i + 1 < axes(); ++i)
      cut = move_axis(ir::window(cut, {2 + i, how[i].stride, how[i].dilation}, how[i].taps), 3 + i, last + 1 + i);
    return as_rows(cut);
  }

  /// For each group, a matrix with a row for each place in the batch.
  [[nodiscard]] Value as_rows(const Value& x) const {
    const std::span<const Size> shape = x->shape();
    return ir::reshape(x,
                       {groups, element_count(shape.subspan(1, axes() + 1)), element_count(shape.subspan(axes() + 2))});
  }

  /// With a few channels in each group there is no matrix to speak of, and plain sums can run along the channels.
  [[nodiscard]] bool is_depthwise(const Value& x, Size outputs) const {
    const Size depth = x->shape().back() / groups;
    return groups > 1 && (depth == 1 || (depth.at_most(8) && (depth * (outputs / groups)).at_most(256)));
  }
  /// [batch, windows..., taps, groups, inputs / groups]
  [[nodiscard]] Value depthwise_patches(const Value& x, std::span<const Slide> how) const {
    Value cut = windows(x, 1, how);
    for (std::size_t i = 1; i < axes(); ++i) cut = ir::merge_axes(cut, axes() + 1);
    return split_axis(cut, axes() + 2, {groups, x->shape().back() / groups});
  }

  [[nodiscard]] Value correlate_depthwise(const Value& x, const Value& w, std::span<const Slide> how) const {
    const Size outputs = w->shape()[0];
    const Size depth = x->shape().back() / groups;
    const Size taps = w->count() / outputs / depth;
    const Value lines = ir::transpose(ir::reshape(w, {outputs, taps, depth}), {2, 1, 0});
    const Value filters = ir::reshape(lines, {depth * taps, groups, outputs / groups});
    const Value terms = ir::merge_axes(move_axis(depthwise_patches(x, how), axes() + 3, axes() + 1), axes() + 1);
    const Value sums = ir::reduce(ir::Reduction::sum, with_axis(terms, axes() + 3) * filters, {axes() + 1});
    return ir::merge_axes(ir::merge_axes(sums, axes() + 1), axes() + 1);
  }

  /// [outputs, taps, inputs / groups]. Each of a few taps has a sum of its own, so that one pass over y serves them
  /// all.
  [[nodiscard]] Value depthwise_weight_adjoint(const Value& x, const Value& y) const {
    constexpr std::int64_t most_sums = 9;
    const Size outputs = y->shape().back();
    const Size depth = x->shape().back() / groups;
    // A long line is lengthened to whole runs of taps.
    std::vector<Slide> how = slides;
    Slide& line = how.back();
    const std::int64_t runs = (line.taps + most_sums - 1) / most_sums;
    const std::int64_t extra = (runs - (line.taps % runs)) % runs;
    line.taps += extra;
    line.after += extra * line.dilation;
    const std::int64_t taps = taps_of(how);
    const std::int64_t count = taps <= most_sums ? taps : line.taps / runs;
    const Value patches = with_axis(depthwise_patches(x, how), axes() + 4);
    const Value lines = split_axis(patches, axes() + 1, {taps / count, count});
    const Value seed = split_axis(y, axes() + 1, {1, 1, groups, 1, outputs / groups});
    std::vector<Value> sums;
    for (std::int64_t tap = 0; tap < count; ++tap) {
      const Value terms = ir::reshape(ir::slice(lines, axes() + 2, tap, 1) * seed,
                                      {y->count() / outputs, taps / count, depth * outputs});
      sums.push_back(ir::reshape(ir::reduce(ir::Reduction::sum, terms, {0}), {taps / count, 1, depth * outputs}));
    }
    const Value all =
        ir::reshape(ir::concat(std::move(sums), 1), {taps / line.taps, line.taps, groups, depth, outputs / groups});
    return ir::transpose(ir::slice(all, 1, 0, line.taps - extra), {2, 4, 0, 1, 3});
  }

  /// With few outputs, a matmul would mostly read the windows of x, each element once for every tap. So the taps of the
  /// last axes can count as outputs instead, which leaves the windows to the far smaller y. This gives the first such
  /// axis, or `axes()`.
  [[nodiscard]] std::size_t first_folded(const Value& x, Size outputs, std::span<const Slide> how) const {
    constexpr std::int64_t least_channels = 16;
    constexpr std::int64_t most_columns = 32;
    if (groups > 1 || !outputs.is_fixed() || !x->shape().back().is_fixed() ||
        x->shape().back().at_most(least_channels - 1))
      return axes();
    const std::int64_t most = std::min(most_columns, x->shape().back().number());
    const auto can_fold = [&](std::size_t i) {
      const Size length = x->shape()[1 + i];
      const std::int64_t cut = std::max<std::int64_t>(-how[i].before, 0) + std::max<std::int64_t>(-how[i].after, 0);
      return how[i].stride == 1 && length.is_fixed() && length.number() >= how[i].span() + cut;
    };
    std::size_t first = axes();
    std::int64_t columns = outputs.number();
    for (; first > 0 && can_fold(first - 1) && columns * how[first - 1].taps <= most; --first)
      columns *= how[first - 1].taps;
    return columns > 2 * outputs.number() ? first : axes();
  }

  static std::vector<Slide> unfolded(std::span<const Slide> how, std::size_t first) {
    std::vector<Slide> kept(how.size());
    std::ranges::copy(how.first(first), kept.begin());
    return kept;
  }
  static std::int64_t taps_of(std::span<const Slide> how) {
    return std::transform_reduce(how.begin(), how.end(), std::int64_t{1}, std::multiplies(), std::mem_fn(&Slide::taps));
  }

  /// Each folded tap gets its products at all positions, and those are then shifted into place and added.
  [[nodiscard]] Value correlate_folded(const Value& x, const Value& w, std::span<const Slide> how,
                                       std::size_t first) const {
    const Size outputs = w->shape()[0];
    const std::int64_t folded = taps_of(how.subspan(first));
    const Value filters =
        move_axis(ir::reshape(w, {outputs, taps_of(how.first(first)), folded, x->shape().back()}), 2, 0);
    const Value products = correlate_dense(x, ir::merge_axes(filters, 0), unfolded(how, first));
    Value y;
    for (std::int64_t tap = 0; tap < folded; ++tap) {
      Value term = ir::slice(products, axes() + 1, outputs * tap, outputs);
      for (const bool cuts : {true, false}) {  // pads fuse only with no slice between them
        const auto part = [&](std::int64_t width) { return (width < 0) == cuts ? width : 0; };
        for (std::size_t i = first; i < axes(); ++i) {
          const std::int64_t shift = tap / taps_of(how.subspan(i + 1)) % how[i].taps * how[i].dilation;
          term = ir::pad(term, 1 + i, part(how[i].before - shift), part(how[i].after + shift + 1 - how[i].span()));
        }
      }
      y = y ? y + term : term;
    }
    return y;
  }

  /// [outputs, taps..., inputs / groups], in any shape.
  [[nodiscard]] Value dense_weight_adjoint(const Value& x, const Value& y) const {
    const Size outputs = y->shape().back();
    const std::size_t first = first_folded(x, outputs, slides);
    if (first == axes()) return ir::matmul(ir::transpose(as_rows(by_group(y))), patches(x, slides));
    std::vector<Slide> back(axes());
    for (std::size_t i = first; i < axes(); ++i) {
      const Slide& own = slides[i];
      back[i] = {own.taps, 1, own.dilation, own.span() - 1 - own.before, own.span() - 1 - own.after};
    }
    const Value product = ir::matmul(ir::transpose(patches(x, unfolded(slides, first))), patches(y, back));
    const Dims shape{taps_of(std::span(slides).first(first)), x->shape().back(), taps_of(back), outputs};
    return ir::transpose(ir::flip(ir::reshape(product, shape), 2), {3, 0, 2, 1});
  }

  [[nodiscard]] Value correlate(const Value& x, const Value& w, std::span<const Slide> how) const {
    if (is_depthwise(x, w->shape()[0])) return correlate_depthwise(x, w, how);
    const std::size_t first = first_folded(x, w->shape()[0], how);
    return first < axes() ? correlate_folded(x, w, how, first) : correlate_dense(x, w, how);
  }

  [[nodiscard]] Value correlate_dense(const Value& x, const Value& w, std::span<const Slide> how) const {
    const Value rows = patches(x, how);
    const Value filters = ir::reshape(w, {groups, w->shape()[0] / groups, rows->shape()[2]});
    Dims shape{x->shape()[0]};
    for (std::size_t i = 0; i < axes(); ++i) shape.emplace_back(how[i].count(x->shape()[1 + i]));
    shape.push_back(w->shape()[0]);
    return ir::reshape(move_axis(ir::matmul(rows, ir::transpose(filters)), 0, 1), std::move(shape));
  }

  /// Each phase of x is a convolution of y with stride 1, and all phases together are one with more outputs. So no
  /// zeros are put between the elements of y.
  [[nodiscard]] Value correlate_back(const Value& y, const Value& w) const {
    // This becomes [groups, phases..., inputs / groups, taps..., outputs / groups].
    Value filters = split_axis(w, 0, {groups, w->shape()[0] / groups});
    filters = move_axis(move_axis(filters, 1, axes() + 2), axes() + 1, 1);
    std::vector<Phases> phases;
    std::vector<Slide> back;
    for (std::size_t i = 0; i < axes(); ++i) {
      const auto [taps, stride, dilation, before, after] = slides[i];
      const Phases& own = phases.emplace_back(slides[i], lengths[i]);
      const std::size_t axis = 2 + (2 * i);
      back.push_back(own.back);
      if (stride > 1)
        filters = ir::pad(ir::spread(filters, axis, dilation), axis, own.lead,
                          (own.back.taps * stride) - (taps * dilation) - own.lead);
      filters = move_axis(ir::flip(split_axis(filters, axis, {own.back.taps, stride}), axis), axis + 1, 1 + i);
    }
    const bool is_one_to_one = groups > 1 && y->shape().back() == groups && w->shape().back() == 1;
    const Value x = is_one_to_one ? depthwise_phases(y, filters, back) : dense_phases(y, filters, back);
    return interleave(x, 1, phases, lengths);
  }

  /// These two give [batch, (windows, phases)..., inputs].
  [[nodiscard]] Value dense_phases(const Value& y, const Value& filters, std::span<const Slide> back) const {
    const std::span<const Size> shape = filters->shape();
    const Dims channels(shape.begin(), std::next(shape.begin(), std::ssize(slides) + 2));
    const Value flat = ir::reshape(filters, {element_count(channels), filters->count() / element_count(channels)});
    Value x = split_axis(correlate(y, flat, back), axes() + 1, channels);
    for (std::size_t i = 0; i < axes(); ++i) x = move_axis(x, axes() + 2 + i, 2 + (2 * i));
    return ir::merge_axes(x, (2 * axes()) + 1);
  }

  [[nodiscard]] Value depthwise_phases(const Value& y, const Value& filters, std::span<const Slide> back) const {
    Value cut = windows(y, 1, back);
    Dims shape;
    for (std::size_t i = 0; i < axes(); ++i) {
      cut = with_axis(cut, 2 + (2 * i));
      shape.insert(shape.end(), {1, slides[i].stride});
    }
    std::vector<std::size_t> taps(axes());
    std::iota(taps.begin(), taps.end(), (2 * axes()) + 1);
    for (const Slide& slide : back) shape.emplace_back(slide.taps);
    shape.emplace_back(groups);
    const Value weights = ir::reshape(move_axis(filters, 0, filters->rank() - 1), std::move(shape));
    return without_axes(ir::reduce(ir::Reduction::sum, cut * weights, taps), taps);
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
    const Size given = x->shape()[2 + i];
    const Size length = convolution.lengths.emplace_back(kind.transposed ? slide.length(given) : given);
    if (length.at_most(0) || slide.count(length) == 0) throw refuse("there is no room for the kernel");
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
