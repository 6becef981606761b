// The types that a tensor's elements can have.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/half.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

enum class ElementType : std::uint8_t { boolean, uint8, int32, uint32, int64, float32, float64, float16, bfloat16 };

/// The types that are only stored.
template <class T>
concept ShortReal = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, std::int32_t> ||
                  std::same_as<T, std::uint32_t> || std::same_as<T, std::int64_t> || std::same_as<T, float> ||
                  std::same_as<T, double> || ShortReal<T>;

template <Element T>
inline constexpr ElementType element_type_of = std::same_as<T, bool>            ? ElementType::boolean
                                               : std::same_as<T, std::uint8_t>  ? ElementType::uint8
                                               : std::same_as<T, std::int32_t>  ? ElementType::int32
                                               : std::same_as<T, std::uint32_t> ? ElementType::uint32
                                               : std::same_as<T, std::int64_t>  ? ElementType::int64
                                               : std::same_as<T, float>         ? ElementType::float32
                                               : std::same_as<T, Float16>       ? ElementType::float16
                                               : std::same_as<T, BFloat16>      ? ElementType::bfloat16
                                                                                : ElementType::float64;

namespace detail {

struct ElementFacts {
  std::string_view name;
  std::int64_t bytes;
  bool real;
};

inline constexpr std::array<ElementFacts, 9> element_facts{{{"bool", 1, false},
                                                            {"uint8", 1, false},
                                                            {"int32", 4, false},
                                                            {"uint32", 4, false},
                                                            {"int64", 8, false},
                                                            {"float32", 4, true},
                                                            {"float64", 8, true},
                                                            {"float16", 2, true},
                                                            {"bfloat16", 2, true}}};

constexpr const ElementFacts& facts_of(ElementType type) { return element_facts.at(static_cast<std::size_t>(type)); }

}  // namespace detail

/// The enumerator's name, but "bool" for `boolean`.
constexpr std::string_view name_of(ElementType type) { return detail::facts_of(type).name; }
constexpr std::int64_t bytes_of(ElementType type) { return detail::facts_of(type).bytes; }
constexpr bool is_real(ElementType type) { return detail::facts_of(type).real; }
constexpr bool is_short_real(ElementType type) { return is_real(type) && bytes_of(type) == 2; }

}  // namespace fusegrad::inline FUSEGRAD_ABI
