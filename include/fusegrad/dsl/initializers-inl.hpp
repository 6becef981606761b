#pragma once

#include <atomic>
#include <cmath>
#include <cstring>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/dsl/initializers.hpp>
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

inline std::vector<double> draws(Fill::Kind kind, const Dims& shape, std::uint64_t seed) {
  const std::vector<std::byte> bytes = generate({kind, 0, 1, seed}, {shape, ElementType::float64});
  std::vector<double> numbers(bytes.size() / sizeof(double));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(numbers)).begin());
  return numbers;
}

}  // namespace detail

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
    const std::vector<double> uniforms = detail::draws(Fill::Kind::uniform, type.shape, seed);
    const std::vector<double> normals = detail::draws(Fill::Kind::normal, type.shape, detail::mix(seed, 1));
    Fill fill{.kind = Fill::Kind::bytes};
    fill.bytes.resize(static_cast<std::size_t>(byte_count(type).factor()));
    detail::visit_element(type.element, [&]<Element T>(T) {
      for (std::size_t i = 0; i < uniforms.size(); ++i) {
        const double wanted = value_at({static_cast<std::int64_t>(i), type.shape, uniforms[i], normals[i]});
        const T value = std::visit([](auto held) { return static_cast<T>(held); }, ir::convert(wanted, type.element));
        std::memcpy(&fill.bytes[i * sizeof(T)], &value, sizeof(T));
      }
    });
    return fill;
  });
}

}  // namespace init
}  // namespace fusegrad::inline FUSEGRAD_ABI
