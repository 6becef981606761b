// Line charts as SVG. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/escape.hpp>
#include <fusegrad/io/plot.hpp>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

namespace chart {

inline constexpr int width = 480;
inline constexpr int height = 320;
inline constexpr double left = 64;
inline constexpr double right = width - 24;
inline constexpr double top = 40;
inline constexpr double bottom = height - 48;

/// A range, in the logarithms if it is `logarithmic`, with a tick at each multiple of `step`.
struct Axis {
  double low;
  double high;
  double step;
  bool logarithmic = false;

  /// From 0 at the low end to 1 at the high one.
  [[nodiscard]] double share(double value) const {
    return ((logarithmic ? std::log10(value) : value) - low) / (high - low);
  }
  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> ticks;
    const double first = std::ceil((low / step) - 1e-6);
    for (int i = 0; first + i <= (high / step) + 1e-6; ++i) {
      ticks.push_back(logarithmic ? std::pow(10, (first + i) * step) : (first + i) * step);
    }
    return ticks;
  }
};

/// 1, 2 or 5 times a power of ten, for about five ticks.
inline double round_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 5)));
  const double ratio = range / 5 / power;
  return power * (ratio < 1.5 ? 1 : ratio < 3.5 ? 2 : ratio < 7.5 ? 5 : 10);
}

/// Beyond this and its reciprocal, the arithmetic of an axis would overflow.
inline constexpr double huge = 1e200;
inline bool is_drawn(double value) { return std::abs(value) < huge; }

/// Logarithmic for positive values that span more than two decades.
inline Axis axis_for(std::span<const Curve> curves) {
  double low = std::numeric_limits<double>::infinity();
  double high = -low;
  for (const Curve& curve : curves) {
    for (const double value : curve.values) {
      if (!is_drawn(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  if (low > high) low = high = 0;
  const bool logarithmic = low > 1 / huge && high > 100 * low;
  if (logarithmic) {
    low = std::log10(low);
    high = std::log10(high);
  } else if (high - low <= (1e-4 * std::abs(high)) + (1 / huge)) {
    const double margin = std::abs(high) < 1e4 / huge ? 1 : std::abs(high) / 10;
    low -= margin;
    high += margin;
  }
  const double step = std::max(round_step(high - low), logarithmic ? 1.0 : 0.0);
  return {std::floor(low / step) * step, std::ceil(high / step) * step, step, logarithmic};
}

inline std::string label(double x, double y, std::string_view anchor, std::string_view text,
                         std::string_view style = "") {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\"{}>{}</text>\n", x, y, anchor, style,
                     xml_text(text));
}

inline std::string line(double x1, double y1, double x2, double y2) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"#ddd\"/>\n", x1, y1, x2, y2);
}

inline std::string draw(const Chart& chart) {
  double count = 2;
  for (const Curve& curve : chart.curves) count = std::max(count, static_cast<double>(curve.values.size()));
  const Axis across{1, count, std::max(1.0, round_step(count - 1))};
  const Axis up = axis_for(chart.curves);
  const auto x = [&](double value) { return std::lerp(left, right, across.share(value)); };
  const auto y = [&](double value) { return std::lerp(bottom, top, up.share(value)); };

  std::string svg = label(left, top - 14, "start", chart.name, R"( font-size="14" font-weight="bold")") +
                    label((left + right) / 2, bottom + 36, "middle", chart.across);
  for (const double tick : up.ticks()) {
    svg += line(left, y(tick), right, y(tick)) + label(left - 6, y(tick) + 4, "end", fmt::format("{:g}", tick + 0));
  }
  for (const double tick : across.ticks()) {
    svg += line(x(tick), top, x(tick), bottom) + label(x(tick), bottom + 18, "middle", fmt::format("{:.0f}", tick));
  }

  constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7"};  // told apart by the colour-blind too
  for (std::size_t i = 0; i < chart.curves.size(); ++i) {
    const auto& [name, values] = chart.curves[i];
    if (values.empty()) continue;
    std::string path;
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (!is_drawn(values[at])) continue;
      const std::string point = fmt::format("{:.1f} {:.1f}", x(static_cast<double>(at + 1)), y(values[at]));
      if (at == 0 || !is_drawn(values[at - 1])) path += 'M' + point;  // with the line to itself, a dot
      path += 'L' + point;
    }
    const char* const colour = colours.at(i % colours.size());
    svg += fmt::format(R"(<path d="{}" stroke="{}" stroke-width="2" stroke-linecap="round" fill="none"/>)"
                       "\n",
                       path, colour);
    svg += label(right - (80 * static_cast<double>(chart.curves.size() - 1 - i)), top - 14, "end", name,
                 fmt::format(R"( fill="{}")", colour));
  }
  return svg;
}

}  // namespace chart

/// The charts in rows of two, under a title unless that is empty.
inline std::string svg_of(std::span<const Chart> charts, std::string_view title) {
  const int heading = title.empty() ? 0 : 32;
  const int count = static_cast<int>(charts.size());
  const int width = std::clamp(count, 1, 2) * chart::width;
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif" font-size="12">
<rect width="{0}" height="{1}" fill="white"/>
)",
      width, heading + ((count + 1) / 2 * chart::height));
  if (!title.empty()) svg += chart::label(width / 2.0, 26, "middle", title, R"( font-size="16")");
  for (int i = 0; const Chart& one : charts) {
    svg += fmt::format("<g transform=\"translate({} {})\">\n{}</g>\n", i % 2 * chart::width,
                       heading + (i / 2 * chart::height), chart::draw(one));
    ++i;
  }
  return svg + "</svg>\n";
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
