// The bytes of a struct that its listed members leave over. They are padding, or members that are not listed.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model_parts.hpp>
#include <memory>
#include <span>
#include <type_traits>
#include <typeindex>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

using ObjectBytes = std::span<const std::byte>;

template <class T>
ObjectBytes object_bytes(const T& object) {
  return std::as_bytes(std::span(std::addressof(object), 1));
}

/// Tells an object from its first member, which has the same address.
using TypedAddress = std::pair<const void*, std::type_index>;

template <class T>
TypedAddress typed_address(const T& object) {
  return {std::addressof(object), typeid(T)};
}

/// The stretches of `whole` that none of the `parts` covers.
FUSEGRAD_FUNC std::vector<ObjectBytes> gaps_between(ObjectBytes whole, std::vector<ObjectBytes> parts);
/// The values of the aligned words in `bytes`, any of which may be a pointer. Bytes without such a word own no memory
/// and are no `Mode`, so they can be copied as they are.
FUSEGRAD_FUNC std::vector<std::uintptr_t> words_in(ObjectBytes bytes);

inline std::uintptr_t address_of(const void* object) { return std::bit_cast<std::uintptr_t>(object); }
inline bool lies_in(std::uintptr_t address, ObjectBytes bytes) {
  return address - address_of(bytes.data()) < bytes.size();
}

/// The compiler puts `next` into the padding at the end of `object`, if there is any.
template <class M>
struct Followed {
  [[no_unique_address]] M object;
  std::byte next;
};

/// All of `model` but its pointer to virtual functions, and its last byte if that is known to be padding.
template <class M>
ObjectBytes data_bytes(const M& model) {
  const ObjectBytes data = detail::object_bytes(model).subspan(std::is_polymorphic_v<M> ? sizeof(void*) : 0);
  if constexpr (!std::is_abstract_v<M>) {
    if (sizeof(Followed<M>) == sizeof(M)) return data.first(data.size() - 1);
  }
  return data;
}

template <ListedStruct M>
std::vector<ObjectBytes> unlisted_bytes(const M& model) {
  // A class that holds a tuple says so if it lists everything, since it has no control over the tuple's padding.
  if (requires { requires std::same_as<typename M::FullyListed, M>; }) return {};
  return with_accessors<M>([&](const auto&... member) {
    return gaps_between(detail::data_bytes(model), {detail::object_bytes(boost::hana::second(member)(model))...});
  });
}

/// Those of a class that derives from `State`.
template <ShapeType S, Element T, Name label>
std::vector<ObjectBytes> unlisted_bytes(const State<S, T, label>& base, ObjectBytes whole) {
  return gaps_between(whole, {detail::object_bytes(base)});
}

template <StateLeaf M>
std::vector<ObjectBytes> unlisted_bytes(const M& state) {
  return detail::unlisted_bytes(state, detail::data_bytes(state));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/models/model_layout-inl.hpp>
#endif
