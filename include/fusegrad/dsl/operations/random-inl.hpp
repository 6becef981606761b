#pragma once

#include <bit>
#include <cmath>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/random.hpp>
#include <fusegrad/dsl/operations/scan.hpp>
#include <fusegrad/dsl/operations/sorting.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <memory>
#include <numbers>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC Fill seeded_key(std::uint64_t seed) {
  // Keys count the steps, so without the hash the next seed would be this one a step later.
  const auto key = static_cast<std::int64_t>(mix(seed, 0));
  return exactly(HostData::of<std::int64_t>(std::span(&key, 1)));
}

namespace untyped {

inline Value rotated(const Value& word, int bits) {
  static const auto function = std::make_shared<const ir::Elementwise>(
      ir::Elementwise{.name = "rotate",
                      .opencl_integer = "rotate({0}, {1})",
                      .host_integer = [](std::span<const std::int64_t> x) -> std::int64_t {
                        return std::rotl(static_cast<std::uint32_t>(x[0]), static_cast<int>(x[1]));
                      },
                      .cheap = true});
  return ir::map(function, {word, scalar(std::int64_t{bits}, ElementType::uint32)});
}

FUSEGRAD_FUNC Words threefry(const Words& key, const Words& counter) {
  constexpr std::array<int, 8> rotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr std::int64_t parity = 0x1BD11BDA;
  const std::array schedule{key[0], key[1], bit_xor(bit_xor(key[0], key[1]), scalar(parity, ElementType::uint32))};
  Value a = counter[0] + key[0];
  Value b = counter[1] + key[1];
  for (std::size_t round = 0; round < 20; ++round) {
    a = a + b;
    b = bit_xor(rotated(b, rotations.at(round % 8)), a);
    if (round % 4 == 3) {
      const std::size_t injection = (round + 1) / 4;
      a = a + schedule.at(injection % 3);
      b = b + schedule.at((injection + 1) % 3) + static_cast<double>(injection);
    }
  }
  return {a, b};
}

/// 64 bits for each element, from the key's next stream. A counter is the stream above 40 bits of index. In a loop,
/// each step has a key of its own.
inline Words random_words(const Value& key, const Dims& shape) {
  const auto split = [](const Value& wide) {
    return Words{ir::cast(wide, ElementType::uint32),
                 ir::cast(shift_right(wide, scalar(std::int64_t{32}, ElementType::int64)), ElementType::uint32)};
  };
  const Value index = ir::reshape(ir::iota(element_count(shape), ElementType::int64), shape);
  const Value stream = scalar(cell_of(key).streams++, ElementType::int64);
  Words own = split(key);
  for (const Value& step : open_steps()) own = threefry(own, {step, ir::constant(infinity, step->type)});
  return threefry(own, split(index + (stream * 0x1p40)));
}

/// Even steps in [0, 1), as fine as the type holds exactly.
inline Value unit_interval(const Words& words, ElementType real) {
  const auto top = [&](const Value& word, int bits) {
    return ir::cast(shift_right(word, scalar(std::int64_t{32 - bits}, ElementType::uint32)), real);
  };
  if (real == ElementType::float32) return top(words[0], 24) * 0x1p-24;
  return (top(words[0], 27) * 0x1p-27) + (top(words[1], 26) * 0x1p-53);
}

/// The largest value of the type that is below `bound`.
inline double just_below(double bound, ElementType real) {
  if (real == ElementType::float64) return std::nextafter(bound, -infinity);
  return std::nextafter(static_cast<float>(bound), -std::numeric_limits<float>::infinity());
}

FUSEGRAD_FUNC Value random_uniform(const Value& key, const TensorType& type, const UniformOptions& options) {
  const auto held = [&](double number) { return std::get<double>(ir::convert(number, type.element)); };
  const auto [low, high] = options;
  if (held(low) >= held(high) || !std::isfinite(held(held(high) - held(low)))) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("random_uniform: [{}, {}) is no finite range of {}", low, high, name_of(type.element)));
  }
  const Value unit = unit_interval(random_words(key, type.shape), type.element);
  return minimum(low + (unit * (high - low)), just_below(high, type.element));  // the sum may round up
}

/// The Box-Muller transform.
FUSEGRAD_FUNC Value random_normal(const Value& key, const TensorType& type, const NormalOptions& options) {
  const auto [mean, deviation] = options;
  require_option(std::isfinite(mean), "random_normal: mean", mean, "finite");
  require_option(deviation >= 0 && deviation < infinity, "random_normal: deviation", deviation,
                 "finite and at least 0");
  ir::require_value(mean, type.element, "random_normal: the mean {}");
  ir::require_value(deviation, type.element, "random_normal: the deviation {}");
  const Words first = random_words(key, type.shape);
  // A float needs one word, and leaves the other for the angle.
  const Words second = type.element == ElementType::float32 ? Words{first[1], first[0]} : random_words(key, type.shape);
  const Value radius = sqrt(-2 * log(1 - unit_interval(first, type.element)));
  const Value angle = ((2 * unit_interval(second, type.element)) - 1) * std::numbers::pi;
  return mean + (deviation * radius * untyped::apply<Cos>(angle));
}

FUSEGRAD_FUNC Value random_bernoulli(const Value& key, const Dims& shape, double probability) {
  require_option(probability >= 0 && probability <= 1, "random_bernoulli: the probability", probability, "in [0, 1]");
  return ir::cast(random_words(key, shape)[0], ElementType::int64) < probability * 0x1p32;
}

FUSEGRAD_FUNC Value random_bernoulli(const Value& key, const Value& probabilities) {
  const Value wide = widened(probabilities);
  return unit_interval(random_words(key, wide->shape()), wide->element()) < wide;
}

FUSEGRAD_FUNC Value tabulated_bernoulli(const Value& key, const Dims& shape, double probability) {
  const auto word = [](std::int64_t value) { return scalar(value, ElementType::uint32); };
  Dims rows = shape;
  rows.back() = 1;
  const Value of_row = random_words(key, rows)[0];
  // Each step is a bijection. Together they hide that the words of a rectangle's four corners cancel.
  const Value mixed = bit_xor(of_row, random_words(key, {shape.back()})[0]) * word(0x7FEB352D);
  const Value hash = bit_xor(mixed, shift_right(mixed, word(15))) * word(0x846CA68B);
  return ir::cast(hash, ElementType::int64) < probability * 0x1p32;
}

/// Inverts the distribution function. Its sums are of integers, which are exact and so never fall, or rise at a weight
/// of 0.
FUSEGRAD_FUNC Value random_categorical(const Value& key, const Value& weights, std::int64_t count) {
  constexpr ElementType wide = ElementType::int64;
  const Lines classes("random_categorical", weights, -1);
  const Value given = widened(weights);
  const Value peak = classes.peak(given);
  const Value is_valid =
      both(both(0 < peak, peak < infinity), combine(ir::Arithmetic::less_equal, classes.peak(-given), 0));
  const Value failed =
      ir::check(equal(is_valid, 0), 1, "random_categorical: the weights must be finite, at least 0, and not all 0");
  const Value shares = ir::cast(given / peak * (0x1p61 / ir::size_of(classes.length(), given->element())), wide);
  const Value total = classes.sum(shares);
  Dims shape = total->shape();
  shape.back() = count;
  // The total times a fraction of 31 bits, in two parts that cannot overflow.
  const Value fraction = ir::cast(random_words(key, shape)[0], wide) / 2;
  const Value high = total / 0x1p31;
  const Value drawn = (high * fraction) + ((total - (high * 0x1p31)) * fraction / 0x1p31);
  return where(failed, 0, searchsorted(ir::cumsum(shares, shares->rank() - 1), drawn, true));
}

}  // namespace untyped
}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
