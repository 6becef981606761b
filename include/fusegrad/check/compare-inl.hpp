#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/check/compare.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/ir/build.hpp>
#include <limits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace check {
namespace host {

/// Goes through the elements of one comparison after another, and keeps the worst.
class Judge {
 public:
  explicit Judge(const Tolerance& tolerance) : tolerance_(tolerance) {
    for (const auto& [name, value] : {std::pair("relative", tolerance.relative), {"absolute", tolerance.absolute}}) {
      if (value.value_or(0) >= 0) continue;
      throw Error(ErrorCode::invalid_option,
                  fmt::format("the {} tolerance is {}, and must not be negative", name, value.value_or(0)));
    }
  }

  void add(std::size_t output, const Comparison& pair) {
    const Reals device = to_reals(pair.device.elements);
    const Reals host = to_reals(pair.host.elements);
    if (pair.device.type != pair.host.type || device.size() != host.size()) {
      add_mismatch(output, pair);
      return;
    }

    const ElementType element = pair.host.type.element;
    const auto [relative, absolute] = limits_for(pair, host);
    for (std::size_t i = 0; i < host.size(); ++i, ++found_.compared) {
      if (std::isnan(device[i]) && std::isnan(host[i])) {
        if (found_.nans++ == 0) first_nan_ = fmt::format("{} is NaN on both sides at index {}", pair.name, i);
        continue;
      }
      const double error = is_real(element) ? distance(device[i], host[i], element) : distance(pair, i);
      const double magnitude = std::isfinite(host[i]) ? std::abs(host[i]) : 0;
      found_.max_abs = std::max(found_.max_abs, error);
      note(error / (magnitude + 1e-6), output, pair.name, i, device[i], host[i]);

      const double doubt = i < pair.doubt.size() ? pair.doubt[i] : 0;
      const double allowed = absolute + (relative * magnitude) + doubt;
      if (error <= allowed && std::isfinite(error)) continue;
      ++found_.mismatches;
      if (!is_worst(allowed > 0 && std::isfinite(error) ? error / allowed : infinity)) continue;
      found_.reason = fmt::format("{} at index {} is {:.9g} and should be {:.9g}, within {:.3g}", pair.name, i,
                                  device[i], host[i], allowed);
    }
  }

  [[nodiscard]] Divergence verdict() const {
    Divergence verdict = found_;
    if (verdict.reason.empty() && !tolerance_.allow_nan) verdict.reason = first_nan_;
    verdict.suspect = !verdict.reason.empty();
    if (verdict.compared == 0 && !verdict.suspect) {
      throw Error(ErrorCode::invalid_option, "there is nothing to compare: no result has an element");
    }
    return verdict;
  }

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  /// A reference beyond the range of the element type agrees with the infinity that it rounds to.
  static double distance(double device, double host, ElementType element) {
    if (std::isinf(device) && device == std::get<double>(ir::convert(host, element))) return 0;
    const double error = std::abs(device - host);
    return std::isnan(error) ? infinity : error;
  }
  /// Of integers, which a double cannot all tell apart.
  static double distance(const Comparison& pair, std::size_t i) {
    const auto [low, high] =
        std::minmax(std::get<Integers>(pair.device.elements)[i], std::get<Integers>(pair.host.elements)[i]);
    return static_cast<double>(static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low));
  }

  [[nodiscard]] std::pair<double, double> limits_for(const Comparison& pair, const Reals& host) const {
    if (!is_real(pair.host.type.element)) return {0, 0};
    const double rounding = std::max(pair.rounding, tolerance_for(pair.host.type.element));
    const double relative = tolerance_.relative.value_or(rounding);
    const double floor = rounding < tolerance_for(ElementType::float32) ? 1e-12 : 1e-6;
    return {relative, tolerance_.absolute ? *tolerance_.absolute : floor + (relative * typical_magnitude(host))};
  }

  void add_mismatch(std::size_t output, const Comparison& pair) {
    constexpr double nothing = std::numeric_limits<double>::quiet_NaN();
    found_.max_abs = infinity;
    note(infinity, output, pair.name, 0, nothing, nothing);
    found_.mismatches += std::max<std::int64_t>(element_count(pair.host.type.shape).factor(), 1);
    if (!is_worst(infinity)) return;
    found_.reason =
        fmt::format("{} is {} and should be {}", pair.name, to_string(pair.device.type), to_string(pair.host.type));
  }

  /// Of equals, these two keep the first.
  void note(double rel, std::size_t output, const std::string& name, std::size_t i, double device, double host) {
    if (std::exchange(noted_, true) && rel <= found_.max_rel) return;
    found_.max_rel = rel;
    found_.worst_output = output;
    found_.worst_name = name;
    found_.worst_index = static_cast<std::int64_t>(i);
    found_.device_value = device;
    found_.host_value = host;
  }
  bool is_worst(double excess) { return std::exchange(excess_, std::max(excess_, excess)) < excess; }

  Tolerance tolerance_;
  Divergence found_;
  std::string first_nan_;
  double excess_ = 0;  // the largest error so far that is past its tolerance, in units of that
  bool noted_ = false;
};

}  // namespace host

FUSEGRAD_FUNC double tolerance_for(ElementType element) {
  switch (element) {
    case ElementType::float64: return 1e-10;
    case ElementType::float32: return 1e-4;
    case ElementType::float16: return 1e-2;
    case ElementType::bfloat16: return 8e-2;
    default: return 0;
  }
}

FUSEGRAD_FUNC double typical_magnitude(Reals values) {
  std::erase_if(values, [](double x) { return x == 0 || !std::isfinite(x); });
  if (values.empty()) return 0;
  const auto middle = values.begin() + ((std::ssize(values) - 1) / 2);
  std::ranges::nth_element(values, middle, {}, [](double x) { return std::abs(x); });
  return std::abs(*middle);
}

FUSEGRAD_FUNC Divergence compare(std::span<const Comparison> results, const Tolerance& tolerance) {
  host::Judge judge(tolerance);
  for (std::size_t i = 0; i < results.size(); ++i) judge.add(i, results[i]);
  return judge.verdict();
}

}  // namespace check

FUSEGRAD_FUNC std::string to_string(const Divergence& divergence) {
  std::string text = divergence.suspect ? "SUSPECT: " + divergence.reason : "agrees";
  if (!divergence.worst_name.empty()) {
    text += fmt::format("\n  max_abs {:.3g}, max_rel {:.3g} in {} at index {}: {:.9g} against {:.9g}",
                        divergence.max_abs, divergence.max_rel, divergence.worst_name, divergence.worst_index,
                        divergence.device_value, divergence.host_value);
  }
  if (divergence.compared == 0) return text;
  return text + fmt::format("\n  of {} elements, {} are past the tolerance and {} are NaN on both sides",
                            divergence.compared, divergence.mismatches, divergence.nans);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
