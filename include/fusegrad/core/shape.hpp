// Shapes as types. Each one also has a constexpr value, so that the rules between shapes are ordinary functions.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/dimensions.hpp>
#include <fusegrad/core/size.hpp>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

class Sizes;

namespace detail {

/// What a type says about one axis.
struct Extent {
  enum class Kind : std::uint8_t { number, batch, dim, dyn_dim, any };

  std::int64_t size = 0;  ///< The number, or the factor before the batch.
  Kind kind = Kind::number;
  std::string_view name{};
  Size (*formula)(const Sizes&) = nullptr;  ///< For `any`, if a user has spelled the size out.

  [[nodiscard]] constexpr bool is_number() const { return kind == Kind::number; }
  [[nodiscard]] constexpr bool is(std::int64_t number) const { return is_number() && size == number; }

  /// Whether they can be equal. `any` can be every size.
  friend constexpr bool operator==(const Extent& a, const Extent& b) {
    return a.kind == Kind::any || b.kind == Kind::any || (a.kind == b.kind && a.size == b.size && a.name == b.name);
  }
};

inline constexpr Extent any_extent{.kind = Extent::Kind::any};

constexpr Extent extent_of(std::integral auto size) { return {static_cast<std::int64_t>(size)}; }
constexpr Extent extent_of(Dyn) { return {1, Extent::Kind::batch}; }
constexpr Extent extent_of(DynTimes size) {
  return size.factor == 0 ? Extent{} : Extent{size.factor, Extent::Kind::batch};
}
constexpr Extent extent_of(AnyDim) { return any_extent; }
template <Name name>
constexpr Extent extent_of(Dim<name>) {
  return {1, Extent::Kind::dim, name.view()};
}
template <Name name>
constexpr Extent extent_of(DynDim<name>) {
  return name.view() == "batch" ? extent_of(dyn) : Extent{1, Extent::Kind::dyn_dim, name.view()};
}
template <char operation, class Left, class Right>
constexpr Extent extent_of(SizeFormula<operation, Left, Right>) {
  return any_extent;
}

/// Throws if a name has no value.
FUSEGRAD_FUNC Size resolve(const Extent& extent, const Sizes& sizes);
FUSEGRAD_FUNC Size apply_to_sizes(char operation, Size left, Size right);

Size size_of(const SizeArgument auto& size, const Sizes& sizes) { return resolve(extent_of(size), sizes); }
template <char operation, class Left, class Right>
Size size_of(const SizeFormula<operation, Left, Right>& formula, const Sizes& sizes) {
  return apply_to_sizes(operation, size_of(formula.left, sizes), size_of(formula.right, sizes));
}

template <auto size>
constexpr Extent extent_with_formula() {
  Extent extent = extent_of(size);
  if constexpr (is_formula<std::remove_cv_t<decltype(size)>>)
    extent.formula = [](const Sizes& sizes) { return size_of(size, sizes); };
  return extent;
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
  [[nodiscard]] constexpr bool has(Extent::Kind kind) const {
    return std::ranges::count(*this, kind, &Extent::kind) != 0;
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

/// Each size is a number, `dyn`, a `dim`, a `dyn_dim`, or arithmetic on those.
template <auto... sizes>
struct Shape {
  static_assert(sizeof...(sizes) <= detail::Extents::max_rank, "Shape: there are more than 10 axes");
  static_assert(((detail::extent_of(sizes).size >= 0) && ...), "Shape: a size is negative");

  static constexpr detail::Extents value{detail::extent_with_formula<sizes>()...};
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

  [[nodiscard]] const std::vector<NamedSize>& all() const { return sizes_; }

 private:
  std::vector<NamedSize> sizes_;
};

namespace detail {

/// Throws unless `type` is what a C++ type with these extents and this element type promises.
FUSEGRAD_FUNC void require_type(const TensorType& type, const Extents& extents, ElementType element);

template <const Extents& extents, std::size_t axis>
constexpr auto size_argument() {
  constexpr Extent extent = extents[axis];
  if constexpr (extent.kind == Extent::Kind::dim) {
    return Dim<Name<extent.name.size() + 1>(extent.name)>{};
  } else if constexpr (extent.kind == Extent::Kind::dyn_dim) {
    return DynDim<Name<extent.name.size() + 1>(extent.name)>{};
  } else if constexpr (extent.kind == Extent::Kind::any) {
    return AnyDim{};
  } else if constexpr (extent.kind == Extent::Kind::batch && extent.size == 1) {
    return Dyn{};
  } else if constexpr (extent.kind == Extent::Kind::batch) {
    return DynTimes{extent.size};
  } else if constexpr (extent.size <= std::numeric_limits<int>::max()) {
    return static_cast<int>(extent.size);
  } else {
    return extent.size;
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
