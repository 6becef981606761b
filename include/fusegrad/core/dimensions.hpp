// What can stand for a size in a `Shape`.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/name.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

struct NamedSize {
  std::string_view name;
  std::int64_t value;
};

struct Dyn {};
/// The batch: one size for each call of a program. It never broadcasts, even when it is 1.
inline constexpr Dyn dyn{};

/// `dyn * 4`: the batch folded together with other axes.
struct DynTimes {
  std::int64_t factor;
};
constexpr DynTimes operator*(Dyn, std::integral auto factor) { return {static_cast<std::int64_t>(factor)}; }
constexpr DynTimes operator*(std::integral auto factor, Dyn) { return {static_cast<std::int64_t>(factor)}; }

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

template <Name name>
struct DynDim {
  static_assert(detail::is_identifier(name.view()),
                "dyn_dim: the name must be made of letters, digits and underscores, and not start with a digit");

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): a keyword argument
  constexpr NamedSize operator=(std::integral auto value) const { return dim<name> = value; }
};
/// A size that each call of a program chooses, like `dyn`. Sizes of one name are the same size.
template <Name name>
inline constexpr DynDim<name> dyn_dim{};

struct AnyDim {};
/// A size that the type does not know, and that is checked while the graph is built. Arithmetic on sizes gives it. In
/// `reshape`, it stands for what the other axes leave.
inline constexpr AnyDim any_dim{};

/// `dyn_dim<"height"> * dyn_dim<"width">`. A quotient is rounded down.
template <char operation, std::copy_constructible Left, std::copy_constructible Right>
struct SizeFormula {
  Left left;
  Right right;
};

namespace detail {

template <class T>
inline constexpr bool is_formula = false;
template <char operation, class Left, class Right>
inline constexpr bool is_formula<SizeFormula<operation, Left, Right>> = true;

template <class T>
inline constexpr bool is_named = false;
template <Name name>
inline constexpr bool is_named<Dim<name>> = true;
template <Name name>
inline constexpr bool is_named<DynDim<name>> = true;

}  // namespace detail

template <class T>
concept SymbolicSize =
    std::same_as<T, Dyn> || std::same_as<T, DynTimes> || detail::is_named<T> || detail::is_formula<T>;

template <class T>
concept SizeArgument = SymbolicSize<T> || std::integral<T>;

template <class Left, class Right>
concept SizeOperands = SizeArgument<Left> && SizeArgument<Right> && (SymbolicSize<Left> || SymbolicSize<Right>);

template <SizeArgument Left, SizeOperands<Left> Right>
constexpr SizeFormula<'+', Left, Right> operator+(Left left, Right right) {
  return {left, right};
}
template <SizeArgument Left, SizeOperands<Left> Right>
constexpr SizeFormula<'-', Left, Right> operator-(Left left, Right right) {
  return {left, right};
}
template <SizeArgument Left, SizeOperands<Left> Right>
constexpr SizeFormula<'*', Left, Right> operator*(Left left, Right right) {
  return {left, right};
}
template <SymbolicSize Left, std::integral Right>
constexpr SizeFormula<'/', Left, Right> operator/(Left left, Right right) {
  return {left, right};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
