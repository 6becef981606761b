// Shapes as types. Each one also has a constexpr value, so that the rules between shapes are ordinary functions.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/name.hpp>
#include <fusegrad/core/size.hpp>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct Dyn {};
/// The batch: one size for each call of a program. It never broadcasts, even when it is 1.
inline constexpr Dyn dyn{};

/// `dyn * 4`: the batch folded together with other axes.
struct DynTimes {
  std::int64_t factor;
};
constexpr DynTimes operator*(Dyn, std::int64_t factor) { return {factor}; }
constexpr DynTimes operator*(std::int64_t factor, Dyn) { return {factor}; }

struct NamedSize {
  std::string_view name;
  std::int64_t value;
};

template <Name name>
struct Dim {
  // NOLINTNEXTLINE(misc-unconventional-assign-operator): a keyword argument
  constexpr NamedSize operator=(std::integral auto value) const {
    return {name.view(), static_cast<std::int64_t>(value)};
  }
};
/// A size that types know by name. Its value goes to the constructor of a leaf or a layer: `dim<"features"> = 13`.
template <Name name>
inline constexpr Dim<name> dim{};

namespace detail {

/// What a type says about one axis.
struct Extent {
  Size size{};
  std::string_view name{};  ///< If set, it stands in place of the size.

  [[nodiscard]] constexpr bool is_number() const { return name.empty() && size.is_fixed(); }
  friend constexpr bool operator==(const Extent&, const Extent&) = default;
};

constexpr Extent extent_of(std::integral auto size) { return {static_cast<std::int64_t>(size)}; }
constexpr Extent extent_of(Dyn) { return {Size::batch()}; }
constexpr Extent extent_of(DynTimes size) { return {Size(size.factor, 1)}; }
template <Name name>
constexpr Extent extent_of(Dim<name>) {
  return {.name = name.view()};
}

/// What a type says about a shape.
struct Extents {
  static constexpr std::size_t max_rank = 10;

  constexpr Extents(std::initializer_list<Extent> extents = {}) {
    axes.fill({});  // g++ 12 cannot read an element that was only value-initialized
    for (const Extent& extent : extents) push_back(extent);
  }

  constexpr void push_back(Extent extent) { axes.at(rank++) = extent; }
  constexpr Extent& operator[](std::size_t axis) { return axes.at(axis); }
  constexpr const Extent& operator[](std::size_t axis) const { return axes.at(axis); }
  [[nodiscard]] constexpr const Extent* begin() const { return axes.data(); }
  [[nodiscard]] constexpr const Extent* end() const { return axes.data() + rank; }
  [[nodiscard]] constexpr bool has_batch() const {
    return std::ranges::any_of(axes, [](const Extent& axis) { return !axis.size.is_fixed(); });
  }
  friend constexpr bool operator==(const Extents&, const Extents&) = default;

  std::array<Extent, max_rank> axes;
  std::size_t rank = 0;
  bool known = true;
};

inline constexpr Extents unknown_extents = [] {
  Extents extents;
  extents.known = false;
  return extents;
}();

}  // namespace detail

/// Each size is a number, `dyn`, a multiple of `dyn` or a `dim`.
template <auto... sizes>
struct Shape {
  static_assert(sizeof...(sizes) <= detail::Extents::max_rank, "Shape: there are more than 10 axes");
  static_assert(((detail::extent_of(sizes).size.factor() >= 0) && ...), "Shape: a size is negative");

  static constexpr detail::Extents value{detail::extent_of(sizes)...};
};

/// A shape that is checked at run time only. A wrong expression has it too, so that one mistake gives one error.
struct AnyShape {
  static constexpr detail::Extents value = detail::unknown_extents;
};

template <class S>
concept ShapeType = std::same_as<decltype(S::value), const detail::Extents>;

/// The values of named sizes.
class Sizes {
 public:
  Sizes() = default;
  template <std::same_as<NamedSize>... More>
  Sizes(NamedSize first, More... more) {  // NOLINT(*-explicit-*): `dim<"n"> = 3` is a list of one
    add(first);
    (add(more), ...);
  }

  /// These throw if a name would have two values.
  FUSEGRAD_FUNC void add(NamedSize size);
  FUSEGRAD_FUNC void learn(const detail::Extents& extents, const Dims& shape);

  /// Throws if a name has no value.
  [[nodiscard]] FUSEGRAD_FUNC Dims resolve(const detail::Extents& extents) const;

 private:
  std::vector<NamedSize> sizes_;
};

namespace detail {

/// Throws unless `type` is what a C++ type with these extents and this element type promises.
FUSEGRAD_FUNC void require_type(const TensorType& type, const Extents& extents, ElementType element);

template <const Extents& extents, std::size_t axis>
constexpr auto size_argument() {
  constexpr Extent extent = extents[axis];
  if constexpr (!extent.name.empty()) {
    return Dim<Name<extent.name.size() + 1>(extent.name)>{};
  } else if constexpr (extent.size == Size::batch()) {
    return Dyn{};
  } else if constexpr (!extent.size.is_fixed()) {
    return DynTimes{extent.size.factor()};
  } else if constexpr (extent.size.factor() <= std::numeric_limits<int>::max()) {
    return static_cast<int>(extent.size.factor());
  } else {
    return extent.size.factor();
  }
}

/// The way back from a value to a type. Sizes come out as `int`, so `Shape<3>` and `Shape<3UL>` meet in one type.
template <const Extents& extents, class Axes = std::make_index_sequence<extents.rank>>
struct Reify;
template <const Extents& extents, std::size_t... axes>
struct Reify<extents, std::index_sequence<axes...>> {
  using Type = std::conditional_t<extents.known, Shape<size_argument<extents, axes>()...>, AnyShape>;
};

template <ShapeType S>
using Canonical = typename Reify<S::value>::Type;

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/shape-inl.hpp>
#endif
