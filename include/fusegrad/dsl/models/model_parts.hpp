// What a model is made of, by type: state, listed structs, and the standard containers and pointers around those.
#pragma once

#include <boost/hana/accessors.hpp>
#include <boost/hana/concept/struct.hpp>
#include <boost/hana/first.hpp>
#include <boost/hana/second.hpp>
#include <boost/hana/unpack.hpp>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/aggregate.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

namespace fusegrad::inline FUSEGRAD_ABI {

/// What a layer such as dropout or batch norm does in the expressions that it builds. A member of this type is set by
/// `evaluating`. It is as wide as a pointer so that an unlisted one cannot be taken for padding.
enum class Mode : std::uintptr_t { training, evaluation };  // NOLINT(performance-enum-size)

namespace detail {

template <ShapeType S, Element T, Name label>
std::false_type is_trained(const State<S, T, label>&);
template <ShapeType S, Real T, Name label>
std::true_type is_trained(const Parameter<S, T, label>&);

template <class M>
concept StateLeaf = requires(const M& member) { detail::is_trained(member); };

template <class M>
concept ListedStruct = boost::hana::Struct<M>::value;

/// Calls `visit` with the name and the accessor of each listed member, as Hana's pairs.
template <ListedStruct M>
auto with_accessors(const auto& visit) {
  return boost::hana::unpack(boost::hana::accessors<M>(), visit);
}

template <class M, class Accessor>
using ListedType = decltype(boost::hana::second(std::declval<const Accessor&>())(std::declval<const M&>()));

template <class M, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class M>
concept SmartPointer = is_a<M, std::unique_ptr> || is_a<M, std::shared_ptr>;

template <class M>
using Pointee = std::remove_cvref_t<decltype(*std::declval<const M&>())>;

/// It holds one object of a complete type, or none.
template <class M>
concept Nullable =
    (std::is_pointer_v<M> || SmartPointer<M> || is_a<M, std::optional>) && requires { sizeof(Pointee<M>); };

template <class M>
concept Tuple = is_a<M, std::tuple> || is_a<M, std::pair>;

template <class M>
concept ItemRange = std::ranges::forward_range<const M> && !std::same_as<std::ranges::range_value_t<const M>, M>;

template <class M>
concept Dictionary = ItemRange<M> && requires { typename M::mapped_type; };

template <class M>
concept Container = Nullable<M> || Tuple<M> || ItemRange<M> || is_a<M, std::variant> || is_a<M, std::reference_wrapper>;

/// It refers to what something else owns.
template <class M>
inline constexpr bool borrows = std::is_pointer_v<M> || is_a<M, std::reference_wrapper> || std::ranges::view<M>;
template <class... Items>
inline constexpr bool borrows<std::tuple<Items...>> = (std::is_reference_v<Items> || ...);

template <class M, TypeSet Wanted, int depth>
constexpr bool holds_within();

template <TypeSet Wanted, int depth>
struct HoldersOf {
  template <class T>
  static constexpr bool contains = holds_within<std::remove_cvref_t<T>, Wanted, depth>();
};

template <TypeSet Wanted, template <class...> class Template, class... Arguments>
constexpr bool has_argument(std::type_identity<Template<Arguments...>>) {
  return (Wanted::template contains<Arguments> || ...);
}

template <class M, TypeSet Wanted, int depth>
constexpr bool holds_within() {
  using Inner = HoldersOf<Wanted, depth - 1>;
  if constexpr (Wanted::template contains<M> || StateLeaf<M> || ListedStruct<M> || std::is_empty_v<M> || depth == 0) {
    return Wanted::template contains<M>;
  } else if constexpr (Nullable<M>) {
    return Inner::template contains<Pointee<M>>;
  } else if constexpr (Dictionary<M>) {
    return Inner::template contains<typename M::mapped_type>;
  } else if constexpr (ItemRange<M>) {
    return Inner::template contains<std::ranges::range_value_t<const M>>;
  } else if constexpr (Container<M>) {
    return has_argument<Inner>(std::type_identity<M>());
  } else {
    return has_member<M, Inner>();
  }
}

/// Whether `M` is one of the `Wanted`, or has one within containers and unlisted aggregates. The depth is bounded
/// because a type may contain itself.
template <class M, TypeSet Wanted>
inline constexpr bool holds = HoldersOf<Wanted, 8>::template contains<M>;

struct Parts {
  template <class T>
  static constexpr bool contains = StateLeaf<T> || ListedStruct<T>;
};

/// What cannot be copied may hold state, since state cannot be copied either. So may whatever a base class stands for.
template <class M>
constexpr bool may_hold_state() {
  if constexpr (holds<M, Parts>) {
    return true;
  } else if constexpr (ItemRange<M>) {
    return may_hold_state<std::ranges::range_value_t<const M>>();
  } else if constexpr (Nullable<M> && !is_a<M, std::optional>) {
    return !std::is_copy_constructible_v<M> || std::is_polymorphic_v<Pointee<M>>;
  } else {
    return !std::is_copy_constructible_v<M>;
  }
}

template <class Key>
std::string key_name(const Key& key) {
  if constexpr (std::constructible_from<std::string, Key>) {
    return std::string(key);
  } else {
    static_assert(std::integral<Key> || std::is_enum_v<Key>,
                  "the keys of a map name its layers in files, so they must be strings, integers or enumerators");
    return std::to_string(static_cast<std::int64_t>(key));
  }
}

/// Calls `visit` with the name and the value of each item. What holds at most one item gives it no name.
template <Container M>
void for_each_item(const M& container, const auto& visit) {
  if constexpr (Nullable<M>) {
    if (container) visit("", *container);
  } else if constexpr (is_a<M, std::reference_wrapper>) {
    visit("", container.get());
  } else if constexpr (is_a<M, std::variant>) {
    std::visit([&](const auto& item) { visit("", item); }, container);
  } else if constexpr (Tuple<M>) {
    std::size_t place = 0;
    std::apply([&](const auto&... item) { (visit(std::to_string(place++), item), ...); }, container);
  } else if constexpr (Dictionary<M> && holds<M, Parts>) {
    // Equal hash tables may differ in their order, which `reseed` and `copy_state` go by.
    std::multimap<std::string, const typename M::mapped_type*> items;
    for (const auto& [key, item] : container) items.emplace(detail::key_name(key), &item);
    for (const auto& [name, item] : items) visit(name, *item);
  } else {
    for (std::size_t place = 0; const auto& item : container) visit(std::to_string(place++), item);
  }
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
