// Resizing and sampling. A new element's place among the old is a fraction of integers, so that no device rounds it to
// the wrong side of an old one.
#pragma once

#include <fusegrad/nn/resampling.hpp>
#include <fusegrad/onnx/call.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op {

struct Fraction {
  Size over;
  Size under = 1;
};

/// The first convergent of the float's continued fraction that rounds to it: 3/5 for 0.6.
inline Fraction simplest_fraction(double value) {
  constexpr double largest = 1 << 20;
  if (std::isnan(value) || std::abs(value) > largest) invalid(fmt::format("a scale or a bound is {}", value));
  std::array<double, 2> over{1, std::floor(value)};
  std::array<double, 2> under{0, 1};
  for (double rest = value - over[1];
       rest > 0 && static_cast<float>(over[1] / under[1]) != static_cast<float>(value);) {
    const double term = std::floor(1 / rest);
    if ((term * under[1]) + under[0] > largest) break;
    over = {over[1], (term * over[1]) + over[0]};
    under = {under[1], (term * under[1]) + under[0]};
    rest = (1 / rest) - term;
  }
  return {static_cast<std::int64_t>(over[1]), static_cast<std::int64_t>(under[1])};
}

/// What a Resize does to one axis.
struct Stretch {
  std::size_t axis;
  Size from;
  Size to{};
  Fraction scale{};
  Fraction start{0};  ///< Of the region that is cropped.
  Fraction end{1};
};

class Resizer {
 public:
  /// Before opset 11 there is one way to place and to round.
  explicit Resizer(const Call& c)
      : call_(&c),
        mode_(c.choice("mode", {"nearest", "linear", "cubic"})),
        placement_(c.opset() < 11
                       ? "asymmetric"
                       : c.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(c.opset() < 11
                      ? "floor"
                      : c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {}

  [[nodiscard]] Value run() const {
    Value y = mode_ == "nearest" ? (*call_)[0] : widened((*call_)[0]);
    if (!is_real(y->element()) && mode_ != "nearest") y = ir::cast(y, ElementType::float32);
    const std::vector<Stretch> all = stretches();
    for (const Stretch& stretch : std::views::reverse(all)) y = resample(y, stretch);
    return converted(y, (*call_)[0]->element());
  }

 private:
  [[nodiscard]] bool crops() const { return placement_ == "tf_crop_and_resize"; }

  [[nodiscard]] std::vector<Stretch> stretches() const {
    const Call& c = *call_;
    std::vector<Stretch> all;
    for (const std::size_t axis : untyped::indices_of("axes", c[0], c.integers("axes")))
      all.push_back({axis, c[0]->shape()[axis]});
    const bool has_sizes = c.has(3) && c[3]->count() != 0;
    if (c.ranked(0, all.size()) && (has_sizes ? c[3] : c[c.opset() < 11 ? 1 : 2])->count() != std::ssize(all))
      invalid(fmt::format("it needs a scale or a size for each of {} axes", all.size()));
    has_sizes ? take_sizes(all) : take_scales(all);
    if (!crops()) return all;
    const std::vector<double> region = c.reals(1);
    if (region.size() != 2 * all.size()) invalid("its roi needs a start and an end for each axis");
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].start = simplest_fraction(region[i]);
      all[i].end = simplest_fraction(region[i + all.size()]);
    }
    return all;
  }

  void take_scales(std::vector<Stretch>& all) const {
    if (crops()) lacking("a crop with scales in the place of sizes");
    const std::vector<double> scales = call_->reals(call_->opset() < 11 ? 1 : 2);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Fraction scale = all[i].scale = simplest_fraction(scales[i]);
      if (scale.over.factor() < 1) invalid(fmt::format("a scale is {}", scales[i]));
      all[i].to = floor_div(all[i].from * scale.over, scale.under.number());
    }
  }

  void take_sizes(std::vector<Stretch>& all) const {
    const Dims sizes = call_->shape(3);
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].to = sizes[i];
      all[i].scale =
          sizes[i].divisible_by(all[i].from) ? Fraction{sizes[i] / all[i].from} : Fraction{sizes[i], all[i].from};
    }
    const std::string_view policy = call_->choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch" || all.empty()) return;
    const auto factor = [](const Stretch& x) {
      if (x.from == 0) invalid("an axis is empty");
      return static_cast<double>(x.to.number()) / static_cast<double>(x.from.number());
    };
    const Fraction scale =
        (policy == "not_larger" ? std::ranges::min(all, {}, factor) : std::ranges::max(all, {}, factor)).scale;
    for (Stretch& stretch : all) {
      stretch.scale = scale;
      stretch.to = floor_div((2 * stretch.from * scale.over) + scale.under, 2 * scale.under.number());
    }
  }

  /// The place of new element i among the old ones is (i * step + first) / under.
  struct Places {
    Size step;
    Size first;
    Size under;
  };

  [[nodiscard]] Places places_of(const Stretch& stretch) const {
    const auto& [axis, from, to, scale, start, end] = stretch;
    const auto [p, q] = scale;
    if (placement_ == "asymmetric") return {q, 0, p};
    if (placement_ == "tf_half_pixel_for_nn") return {2 * q, q, 2 * p};
    if (placement_ == "half_pixel_symmetric") return {2 * q, ((1 - to) * q) + ((from - 1) * p), 2 * p};
    if (crops()) {
      const Size low = start.over * end.under * (from - 1);
      const Size high = end.over * start.under * (from - 1);
      const Size under = start.under * end.under;
      return to == 1 ? Places{0, low + high, 2 * under} : Places{high - low, low * (to - 1), under * (to - 1)};
    }
    if (placement_ != "align_corners") return {2 * q, q - p, 2 * p};
    // The standard's cases for the older opsets align the end of a length that may have a fraction. PyTorch never has.
    return call_->opset() >= 18 || call_->trace().model->is_from_pytorch() ? Places{from - 1, 0, to - 1}
                                                                           : Places{(from - 1) * q, 0, (from * p) - q};
  }

  static Value floor_quotient(const Value& a, const Value& b) { return where(a < 0, a - b + 1, a) / b; }

  [[nodiscard]] Value nearest(const Value& over, const Value& under) const {
    if (rounding_ == "floor") return floor_quotient(over, under);
    if (rounding_ == "ceil") return floor_quotient(over + under - 1, under);
    return floor_quotient((2 * over) + under - (rounding_ == "round_prefer_floor" ? 1 : 0), 2 * under);
  }

  /// The weights of the elements at these offsets from the one before the place, which lies `t` beyond it.
  [[nodiscard]] std::map<int, Value> weights(const Value& t) const {
    if (mode_ == "linear") return {{0, 1 - t}, {1, t}};
    const double a = call_->real("cubic_coeff_a", -0.75);
    const Value u = 1 - t;
    const auto inner = [a](const Value& d) { return 1 + (d * d * (((a + 2) * d) - (a + 3))); };
    return {{-1, a * t * u * u}, {0, inner(t)}, {1, inner(u)}, {2, a * u * t * t}};
  }

  /// Whether each old element is only repeated, which is a view.
  [[nodiscard]] bool repeats(const Stretch& stretch) const {
    if (stretch.scale.under != 1 || stretch.to != stretch.from * stretch.scale.over || crops()) return false;
    if (stretch.scale.over == 1 && placement_ != "tf_half_pixel_for_nn") return true;
    const bool is_centred = placement_.ends_with("half_pixel") && rounding_.starts_with("round");
    return mode_ == "nearest" && (is_centred || (placement_ == "asymmetric" && rounding_ == "floor"));
  }

  [[nodiscard]] Value resample(const Value& x, const Stretch& stretch) const {
    const std::size_t axis = stretch.axis;
    if (repeats(stretch)) return ir::merge_axes(untyped::repeated(x, axis + 1, stretch.scale.over), axis);
    if (call_->flag("antialias") && mode_ != "nearest" && !stretch.from.never_exceeds(stretch.to)) lacking("antialias");
    const auto [step, first, whole] = places_of(stretch);
    Value over =
        (laid_along(ir::iota(stretch.to, ElementType::int64), axis, x->rank()) * int64_of(step)) + int64_of(first);
    if (placement_ == "pytorch_half_pixel") over = where(1 < int64_of(stretch.to), over, 0);
    const Value under = maximum(int64_of(whole), 1);
    const Value last = int64_of(stretch.from - 1);
    const auto read = [&](const Value& source) {
      const Value inside = ir::cast(minimum(maximum(source, 0), last), ElementType::int32);
      return ir::gather(x, ir::broadcast(inside, resized(x->shape(), axis, stretch.to)), axis);
    };
    const Value y =
        mode_ == "nearest" ? read(nearest(over, under)) : interpolate(read, over, under, last, x->element());
    return crops() ? where(maximum(over < 0, last * under < over), call_->real("extrapolation_value", 0), y) : y;
  }

  [[nodiscard]] Value interpolate(const std::function<Value(const Value&)>& read, const Value& over, const Value& under,
                                  const Value& last, ElementType real) const {
    const Value before = floor_quotient(over, under);
    const bool excludes = call_->flag("exclude_outside");
    Value total;
    Value total_weight;
    for (auto [offset, weight] : weights(ir::cast(over - (before * under), real) / ir::cast(under, real))) {
      const Value source = before + offset;
      if (excludes) weight = where(maximum(source < 0, last < source), 0, weight);
      total = total ? total + (read(source) * weight) : read(source) * weight;
      total_weight = total_weight ? total_weight + weight : weight;
    }
    return excludes ? total / total_weight : total;
  }

  const Call* call_;
  std::string_view mode_;
  std::string_view placement_;
  std::string_view rounding_;
};

inline Value resize(const Call& c) { return Resizer(c).run(); }

inline Value grid_sample(const Call& c) {
  const std::string_view mode = c.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  return untyped::grid_sample(c[0], c[1],
                              {.mode = mode == "nearest"         ? Interpolation::nearest
                                       : mode.ends_with("cubic") ? Interpolation::cubic
                                                                 : Interpolation::linear,
                               .padding = padding == "zeros"    ? GridPadding::zeros
                                          : padding == "border" ? GridPadding::border
                                                                : GridPadding::reflection,
                               .align_corners = c.flag("align_corners")});
}

inline Value affine_grid(const Call& c) {
  const Dims image = c.shape(1);
  if (image.size() != 4 && image.size() != 5) invalid(fmt::format("its size is {}", to_string(image)));
  return untyped::affine_grid(c[0], {image.begin() + 2, image.end()}, c.flag("align_corners"));
}

inline Operators resampling_operators() {
  return {{"AffineGrid", 20, affine_grid},
          {"GridSample", 16, grid_sample},
          {"Resize", 10, resize},
          {"Upsample", 9, resize}};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx::op
