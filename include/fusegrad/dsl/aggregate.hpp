// What the members of an aggregate are, told from the lists in braces that it accepts.
#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

template <class T>
struct Never : std::false_type {};

/// Converts to any type but those that are `Refused`. It is never made.
template <template <class> class Refused>
struct Probe {
  // NOLINTBEGIN(*-explicit-*)
  template <class T>
    requires(!Refused<T>::value)
  operator T() const;
  template <class T>
    requires Refused<T>::value
  operator T() const = delete;
  // NOLINTEND(*-explicit-*)
};

template <class M, template <class> class Refused, std::size_t Place, std::size_t... I>
constexpr bool accepts(std::index_sequence<I...>) {
  return requires {
    requires std::is_aggregate_v<M>;
    M{std::declval<std::conditional_t<I == Place, Probe<Refused>, Probe<Never>>>()...};
  };
}

/// How many members are `Wanted`, if `M` is an aggregate of more than `Count`. Otherwise 0.
template <class M, template <class> class Wanted, std::size_t Count>
constexpr std::size_t count_if_more_than() {
  using OneMore = std::make_index_sequence<Count + 1>;
  using TwoMore = std::make_index_sequence<Count + 2>;
  if constexpr (!accepts<M, Never, 0>(OneMore())) {
    return 0;
  } else if constexpr (accepts<M, Never, 0>(TwoMore())) {  // NOLINT(*-branch-clone): discarded branches look alike
    return count_if_more_than<M, Wanted, Count + 1>();
  } else {
    return []<std::size_t... I>(std::index_sequence<I...> all) {
      return (std::size_t{!accepts<M, Wanted, I>(decltype(all)())} + ...);
    }(OneMore());
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
