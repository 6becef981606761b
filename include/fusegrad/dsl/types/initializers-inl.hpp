#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/dsl/types/initializers.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC Initializer::Initializer(detail::Fill fill)
    : random_(fill.kind == detail::Fill::Kind::uniform || fill.kind == detail::Fill::Kind::normal) {
  recipe_ = [fill = std::move(fill)](const TensorType&, std::uint64_t seed) {
    detail::Fill seeded = fill;
    seeded.seed = seed;
    return seeded;
  };
}

FUSEGRAD_FUNC detail::Fill Initializer::fill(const TensorType& type) const {
  static std::atomic<std::uint64_t> next_seed = 0;
  return fill(type, random_ ? next_seed++ : 0);
}

namespace detail {

/// Centred on zero, with a deviation of gain / sqrt(fan). `share_in` says how much of that fan is the fan in.
inline Initializer scaled_to_fan(std::string_view name, Fill::Kind kind, double gain, double share_in) {
  if (!std::isfinite(gain) || gain < 0) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("{}: the gain must be finite and at least 0, not {}", name, gain));
  }
  return Initializer([=](const TensorType& type, std::uint64_t seed) {
    if (type.shape.size() < 2) {
      throw Error(ErrorCode::shape_mismatch,
                  fmt::format("{}: weights have two axes or more, unlike {}", name, to_string(type.shape)));
    }
    const auto count = [](Size size) { return static_cast<double>(size.factor()); };
    const double fan = count(element_count(std::span(type.shape).subspan(2))) *
                       std::lerp(count(type.shape[0]), count(type.shape[1]), share_in);
    const double deviation = fan > 0 ? gain / std::sqrt(fan) : 0;
    const double bound = std::numbers::sqrt3 * deviation;
    return (kind == Fill::Kind::normal ? init::normal(0, deviation) : init::uniform(-bound, bound)).fill(type, seed);
  });
}

inline std::vector<double> draws(const Fill& fill, const Dims& shape) {
  const std::vector<std::byte> bytes = generate(fill, {shape, ElementType::float64});
  std::vector<double> numbers(bytes.size() / sizeof(double));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(numbers)).begin());
  return numbers;
}

/// A fill with the element that `value_at` gives for each index. `what` is as for `ir::require_value`.
inline Fill tabulated(const TensorType& type, std::string_view what,
                      const std::function<ir::Scalar(std::size_t)>& value_at) {
  Fill fill{.kind = Fill::Kind::bytes};
  fill.bytes.resize(static_cast<std::size_t>(byte_count(type).factor()));
  visit_element(type.element, [&]<Element T>(T) {
    for (std::size_t i = 0; i < fill.bytes.size() / sizeof(T); ++i) {
      const ir::Scalar wanted = value_at(i);
      ir::require_value(wanted, type.element, what);
      const T value = std::visit([](auto number) { return static_cast<T>(number); }, wanted);
      std::memcpy(&fill.bytes[i * sizeof(T)], &value, sizeof(T));
    }
  });
  return fill;
}

/// Integers take their draws rounded towards zero.
inline void require_draws_fit(const Fill& fill, const TensorType& type) {
  constexpr double any_real_holds = 1000;  // as a mean and a deviation, so that ordinary weights are drawn only once
  if (is_real(type.element) && std::max(std::abs(fill.first), std::abs(fill.second)) <= any_real_holds) return;
  for (const double draw : draws(fill, type.shape)) {
    ir::require_value(std::trunc(draw), type.element, "a random initializer drew {}, which");
  }
}

FUSEGRAD_FUNC Initializer for_each_slice(const Initializer& initial) {
  return Initializer([initial](const TensorType& type, std::uint64_t seed) {
    const TensorType slice{{type.shape.begin() + 1, type.shape.end()}, type.element};
    Fill all{.kind = Fill::Kind::bytes};
    for (std::uint64_t i = 0; std::cmp_less(i, type.shape[0].number()); ++i)
      std::ranges::copy(generate(initial.fill(slice, mix(seed, i)), slice), std::back_inserter(all.bytes));
    return all;
  });
}

FUSEGRAD_FUNC Initializer integer_constant(std::int64_t value) {
  const auto real = static_cast<double>(value);
  if (is_value_of<std::int64_t>(real) && static_cast<std::int64_t>(real) == value) return init::constant(real);
  return Initializer([value](const TensorType& type, std::uint64_t /*seed*/) {
    return tabulated(type, "init::constant: {}", [value](std::size_t) { return value; });
  });
}

}  // namespace detail

FUSEGRAD_FUNC detail::Fill Initializer::fill(const TensorType& type, std::uint64_t seed) const {
  using Kind = detail::Fill::Kind;
  detail::Fill fill = recipe_(type, seed);
  if (fill.kind == Kind::constant) ir::require_value(fill.first, type.element, "init::constant: {}");
  if (fill.kind == Kind::uniform || fill.kind == Kind::normal) detail::require_draws_fit(fill, type);
  return fill;
}

namespace init {

FUSEGRAD_FUNC Initializer constant(double value) { return detail::Fill{detail::Fill::Kind::constant, value}; }

FUSEGRAD_FUNC Initializer uniform(double low, double high) {
  if (!std::isfinite(high - low) || low > high) {
    throw Error(ErrorCode::invalid_option, fmt::format("init::uniform: {} to {} is no finite range", low, high));
  }
  return detail::Fill{detail::Fill::Kind::uniform, low, high};
}

FUSEGRAD_FUNC Initializer normal(double mean, double deviation) {
  if (!std::isfinite(mean) || !std::isfinite(deviation) || deviation < 0) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("init::normal: no distribution has the mean {} and the deviation {}", mean, deviation));
  }
  return detail::Fill{detail::Fill::Kind::normal, mean, deviation};
}

FUSEGRAD_FUNC Initializer fan_in(std::int64_t inputs) {
  const double bound = inputs > 0 ? 1 / std::sqrt(static_cast<double>(inputs)) : 0;
  return uniform(-bound, bound);
}

FUSEGRAD_FUNC Initializer glorot_uniform(double gain) {
  return detail::scaled_to_fan("init::glorot_uniform", detail::Fill::Kind::uniform, gain, 0.5);
}

FUSEGRAD_FUNC Initializer glorot_normal(double gain) {
  return detail::scaled_to_fan("init::glorot_normal", detail::Fill::Kind::normal, gain, 0.5);
}

FUSEGRAD_FUNC Initializer kaiming_uniform(const KaimingOptions& options) {
  return detail::scaled_to_fan("init::kaiming_uniform", detail::Fill::Kind::uniform, options.gain,
                               options.fan == Fan::in ? 1 : 0);
}

FUSEGRAD_FUNC Initializer kaiming_normal(const KaimingOptions& options) {
  return detail::scaled_to_fan("init::kaiming_normal", detail::Fill::Kind::normal, options.gain,
                               options.fan == Fan::in ? 1 : 0);
}

FUSEGRAD_FUNC Initializer function(std::function<double(const Site&)> value_at) {
  using detail::Fill;
  return Initializer([value_at = std::move(value_at)](const TensorType& type, std::uint64_t seed) {
    const std::vector<double> uniforms = detail::draws({Fill::Kind::uniform, 0, 1, seed}, type.shape);
    const std::vector<double> normals = detail::draws({Fill::Kind::normal, 0, 1, detail::mix(seed, 1)}, type.shape);
    return detail::tabulated(type, "init::function gave {}, which", [&](std::size_t i) {
      const double value = value_at({static_cast<std::int64_t>(i), type.shape, uniforms[i], normals[i]});
      return is_real(type.element) || type.element == ElementType::boolean ? value : std::trunc(value);
    });
  });
}

}  // namespace init
}  // namespace fusegrad::inline FUSEGRAD_ABI
