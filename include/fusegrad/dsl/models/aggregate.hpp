// The members of an aggregate. The initializer lists that it accepts tell their number, and a structured binding then
// reaches them.
#pragma once

#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/enum_params.hpp>
#include <boost/preprocessor/repetition/repeat_from_to.hpp>
#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <fusegrad/core/config.hpp>
#include <type_traits>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A set of types, given by a variable template `contains`.
template <class Set>
concept TypeSet = requires { Set::template contains<int>; };

struct NoTypes {
  template <class T>
  static constexpr bool contains = false;
};

template <class Derived>
struct BasesOf {
  template <class T>
  static constexpr bool contains = std::is_base_of_v<T, Derived> && !std::same_as<T, Derived>;
};

/// An initializer for a member of any type but the `Refused` ones. It is never evaluated.
template <TypeSet Refused = NoTypes>
class Placeholder {
  // NOLINTBEGIN(*-explicit-*, modernize-use-equals-delete)
 public:
  template <class T>
    requires(!Refused::template contains<T>)
  operator T() const&& {
    std::abort();
  }

 private:
  // If this were deleted, clang would go on to initialize the members of `T` one by one.
  template <class T>
    requires(Refused::template contains<T>)
  operator T() const&&;
  // NOLINTEND(*-explicit-*, modernize-use-equals-delete)
};

template <std::size_t, TypeSet Refused = NoTypes>
Placeholder<Refused> placeholder() {
  return {};
}

template <class M, TypeSet Refused, std::size_t... i>
constexpr bool accepts(std::index_sequence<i...>) {
  return requires { M{placeholder<i, Refused>()...}; };
}

/// Empty braces initialize a whole member, whereas a placeholder initializes one element of a C array.
template <class M, std::size_t... before, std::size_t... after>
constexpr bool accepts_around_braces(std::index_sequence<before...>, std::index_sequence<after...>) {
  return requires { M{placeholder<before>()..., {}, placeholder<after>()...}; };
}

inline constexpr std::size_t most_initializers = 64;

/// The length of the longest list that `M` accepts, or 0 if that is unknown.
template <class M, std::size_t count = 1>
constexpr std::size_t count_initializers() {
  if constexpr (!std::is_aggregate_v<M> || !std::is_class_v<M> || count > most_initializers) {
    return 0;
  } else if constexpr (accepts<M, NoTypes>(std::make_index_sequence<count>()) &&
                       !accepts<M, NoTypes>(std::make_index_sequence<count + 1>())) {
    // Another member may follow that no placeholder fits.
    return accepts_around_braces<M>(std::make_index_sequence<count>(), std::index_sequence<>()) ? 0 : count;
  } else {
    return count_initializers<M, count + 1>();
  }
}

/// Whether `M` is an aggregate with a base or a member that is one of the `Wanted`.
template <class M, TypeSet Wanted>
constexpr bool has_member() {
  constexpr std::size_t count = count_initializers<M>();
  if constexpr (count == 0) {
    return false;
  } else {
    return !accepts<M, Wanted>(std::make_index_sequence<count>());
  }
}

/// How many initializers the member takes whose first one is at `place`. It is 1 unless the member is a C array.
template <class M, std::size_t place, std::size_t extent = 1>
constexpr std::size_t extent_at() {
  constexpr std::size_t left = count_initializers<M>() - place;
  if constexpr (accepts_around_braces<M>(std::make_index_sequence<place>(),
                                         std::make_index_sequence<left - extent>())) {
    return extent;
  } else if constexpr (extent < left) {
    return extent_at<M, place, extent + 1>();
  } else {
    return 1;  // the member has no default
  }
}

template <class M, std::size_t place = 0>
constexpr std::size_t count_members() {
  if constexpr (place == count_initializers<M>()) {
    return 0;
  } else {
    return 1 + count_members<M, place + extent_at<M, place>()>();
  }
}

/// An aggregate whose members `with_fields` can reach.
template <class M>
concept Decomposable =
    count_initializers<M>() > 0 && !has_member<M, BasesOf<M>>() && !requires { std::tuple_size<M>::value; };

/// A member, with its declared type.
template <class Declared>
struct Field {
  const std::remove_reference_t<Declared>& value;
};

template <std::size_t count>
struct Decomposition;

// A structured binding cannot be a pack, so there is one for each number of members.
#define FUSEGRAD_FIELD(z, i, unused) \
  Field<decltype(member##i)> { member##i }
#define FUSEGRAD_DECOMPOSITION(z, count, unused)                          \
  template <>                                                             \
  struct Decomposition<count> {                                           \
    static auto apply(const auto& aggregate, const auto& visit) {         \
      const auto& [BOOST_PP_ENUM_PARAMS_Z(z, count, member)] = aggregate; \
      return visit(BOOST_PP_ENUM_##z(count, FUSEGRAD_FIELD, unused));     \
    }                                                                     \
  };
BOOST_PP_REPEAT_FROM_TO(1, 65, FUSEGRAD_DECOMPOSITION, ~)
#undef FUSEGRAD_DECOMPOSITION
#undef FUSEGRAD_FIELD

/// Calls `visit` with a `Field` for each member, in the order of their declarations.
template <Decomposable M>
auto with_fields(const M& aggregate, const auto& visit) {
  return Decomposition<count_members<M>()>::apply(aggregate, visit);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
