// The types of the kernel IR: OpenCL's scalars and vectors, and pointers to them.
#pragma once

#include <array>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::kir {

/// In the order of C's usual arithmetic conversions. `idx` is a signed integer that is as wide as the module needs.
enum class Scalar : std::uint8_t { none, boolean, u8, u16, i32, u32, idx, i64, u64, f16, f32, f64 };

enum class Space : std::uint8_t { thread, local, global };

/// What a tree is printed as.
enum class Language : std::uint8_t { opencl, cpp };

struct Type {
  Scalar scalar = Scalar::none;
  std::uint8_t lanes = 1;
  std::uint8_t rank = 0;        ///< 0 for a value, 1 for a pointer or an array, and 2 for an array of arrays.
  Space space = Space::thread;  ///< This and the qualifiers describe what a pointer points to.
  bool is_const = false;
  bool is_volatile = false;

  [[nodiscard]] constexpr bool is_pointer() const { return rank > 0; }
  [[nodiscard]] constexpr bool is_real() const { return rank == 0 && scalar >= Scalar::f16; }
  [[nodiscard]] constexpr bool is_wide() const {
    return scalar == Scalar::i64 || scalar == Scalar::u64 || scalar == Scalar::f64;
  }

  /// A vector of this scalar, or a pointer to one.
  [[nodiscard]] constexpr Type x(std::int64_t count) const {
    return {scalar, static_cast<std::uint8_t>(count), rank, space, is_const, is_volatile};
  }
  [[nodiscard]] constexpr Type pointer(Space to, bool read_only = false) const {
    return {scalar, lanes, 1, to, read_only, is_volatile};
  }
  [[nodiscard]] constexpr Type as_unsigned() const { return {is_wide() ? Scalar::u64 : Scalar::u32, lanes}; }
  [[nodiscard]] constexpr Type as_volatile() const { return {scalar, lanes, rank, space, is_const, true}; }
  [[nodiscard]] constexpr Type pointee() const { return rank > 1 ? Type{scalar, lanes, 1} : Type{scalar, lanes}; }

  friend bool operator==(const Type&, const Type&) = default;
};

inline constexpr Type none{};
inline constexpr Type boolean{Scalar::boolean};
inline constexpr Type u8{Scalar::u8};
inline constexpr Type u16{Scalar::u16};
inline constexpr Type i32{Scalar::i32};
inline constexpr Type u32{Scalar::u32};
inline constexpr Type idx{Scalar::idx};
inline constexpr Type i64{Scalar::i64};
inline constexpr Type u64{Scalar::u64};
inline constexpr Type f16{Scalar::f16};
inline constexpr Type f32{Scalar::f32};
inline constexpr Type f64{Scalar::f64};

/// OpenCL names vectors, and the functions on them, by a suffix: "vload4". A scalar has none.
inline std::string with_lanes(std::string_view stem, std::int64_t lanes) {
  return lanes == 1 ? std::string(stem) : std::string(stem) + std::to_string(lanes);
}

/// "float4", also for a pointer to one.
inline std::string name_of(Type type) {
  constexpr std::array<std::string_view, 12> names{"void",  "bool", "uchar", "ushort", "int",   "uint",
                                                   "Index", "long", "ulong", "half",   "float", "double"};
  return with_lanes(names.at(static_cast<std::size_t>(type.scalar)), type.lanes);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::kir
