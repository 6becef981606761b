#pragma once

#include <cstdint>
#include <fusegrad/dsl/operations/integers.hpp>
#include <fusegrad/dsl/operations/untyped.hpp>
#include <memory>
#include <span>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

/// `host` works on 64 bits, into which narrower types are extended.
inline std::shared_ptr<const ir::Elementwise> on_bits(std::string name, std::string opencl,
                                                      std::uint64_t (*host)(std::uint64_t, std::uint64_t)) {
  const auto on_signed = [host](std::span<const std::int64_t> x) {
    return static_cast<std::int64_t>(host(static_cast<std::uint64_t>(x[0]), static_cast<std::uint64_t>(x[1])));
  };
  return std::make_shared<const ir::Elementwise>(ir::Elementwise{
      .name = std::move(name), .opencl_integer = std::move(opencl), .host_integer = on_signed, .cheap = true});
}

/// OpenCL would take a count modulo the width of a lane.
inline std::string unless_too_far(std::string_view shifted, std::string_view otherwise) {
  return fmt::format("as_{{U}}({{1}}) < ({{U}})(8 * sizeof({{T}}) / vec_step({{T}})) ? {} : {}", shifted, otherwise);
}

FUSEGRAD_FUNC Value remainder(const Value& a, const Value& b) { return a - (a / b * b); }

FUSEGRAD_FUNC Value shift_left(const Value& a, const Value& b) {
  static const auto function = on_bits("shift_left", unless_too_far("as_{T}(as_{U}({0}) << as_{U}({1}))", "({T})0"),
                                       [](std::uint64_t x, std::uint64_t n) { return n < 64 ? x << n : 0; });
  return ir::map(function, {a, b});
}

FUSEGRAD_FUNC Value shift_right(const Value& a, const Value& b) {
  static const auto function = on_bits("shift_right", unless_too_far("{0} >> {1}", "{0} < ({T})0 ? ({T})-1 : ({T})0"),
                                       [](std::uint64_t x, std::uint64_t n) {
                                         const std::uint64_t sign = 0 - (x >> 63U);
                                         return n < 64 ? ((x ^ sign) >> n) ^ sign : sign;
                                       });
  return ir::map(function, {a, b});
}

FUSEGRAD_FUNC Value bit_and(const Value& a, const Value& b) {
  static const auto function = on_bits("bit_and", "{0} & {1}", [](std::uint64_t x, std::uint64_t y) { return x & y; });
  return ir::map(function, {a, b});
}

FUSEGRAD_FUNC Value bit_or(const Value& a, const Value& b) {
  static const auto function = on_bits("bit_or", "{0} | {1}", [](std::uint64_t x, std::uint64_t y) { return x | y; });
  return ir::map(function, {a, b});
}

FUSEGRAD_FUNC Value bit_xor(const Value& a, const Value& b) {
  static const auto function = on_bits("bit_xor", "{0} ^ {1}", [](std::uint64_t x, std::uint64_t y) { return x ^ y; });
  return ir::map(function, {a, b});
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
