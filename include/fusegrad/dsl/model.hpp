// Models: plain structs of parameters, state, other models and arrays of those, made walkable by
// BOOST_HANA_ADAPT_STRUCT or BOOST_HANA_DEFINE_STRUCT. Members of other types are left alone.
#pragma once

#include <algorithm>
#include <array>
#include <boost/hana/accessors.hpp>
#include <boost/hana/adapt_struct.hpp>
#include <boost/hana/define_struct.hpp>
#include <boost/hana/first.hpp>
#include <boost/hana/second.hpp>
#include <boost/hana/unpack.hpp>
#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/state.hpp>
#include <iterator>
#include <ranges>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

template <ShapeType S, Element T>
std::false_type is_trained(const State<S, T>&);
template <ShapeType S, Real T>
std::true_type is_trained(const Parameter<S, T>&);

template <class M>
concept StateLeaf = requires(const M& member) { detail::is_trained(member); };

template <class M>
concept WalkableStruct = boost::hana::Struct<M>::value;

/// State cannot be copied, and so neither can whatever holds some.
template <class M>
constexpr bool may_hold_state() {
  if constexpr (WalkableStruct<M>) {
    return true;
  } else if constexpr (std::ranges::range<M>) {
    using Item = std::ranges::range_value_t<M>;
    if constexpr (!std::same_as<Item, M>) return may_hold_state<Item>();
  }
  return !std::is_copy_constructible_v<M>;
}

struct Member {
  std::string path;
  Variable variable;
  bool trained;
};

inline std::string child_path(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : parent + "." + name;
}

template <class M>
void collect(const M& model, const std::string& path, std::vector<Member>& members) {
  if constexpr (StateLeaf<M>) {
    members.push_back({path, model.variable(), decltype(detail::is_trained(model))::value});
  } else if constexpr (WalkableStruct<M>) {
    boost::hana::unpack(boost::hana::accessors<M>(), [&](const auto&... member) {
      (collect(boost::hana::second(member)(model), child_path(path, boost::hana::first(member).c_str()), members), ...);
    });
  } else if constexpr (std::ranges::range<M> && may_hold_state<M>()) {
    for (std::size_t i = 0; const auto& item : model) collect(item, child_path(path, std::to_string(i++)), members);
  } else {
    static_assert(!may_hold_state<M>(), "this part of the model cannot be walked: list it in BOOST_HANA_ADAPT_STRUCT");
  }
}

/// Keeps the first of tied members, and names those that have no name.
FUSEGRAD_FUNC std::vector<Member> distinct(std::vector<Member> members);
FUSEGRAD_FUNC void redraw(const std::vector<Member>& members, std::uint64_t seed);

template <class M>
std::vector<Member> members_of(const M& model) {
  std::vector<Member> members;
  collect(model, "", members);
  return distinct(std::move(members));
}

/// A model like `model`, with each variable replaced.
template <class M, std::invocable<Variable> Replace>
M rebuild(const M& model, const Replace& replace) {
  if constexpr (StateLeaf<M>) {
    return M(replace(model.variable()));
  } else if constexpr (WalkableStruct<M>) {
    return boost::hana::unpack(boost::hana::accessors<M>(), [&](const auto&... member) {
      return M{rebuild(boost::hana::second(member)(model), replace)...};
    });
  } else if constexpr (!may_hold_state<M>()) {
    return model;
  } else if constexpr (requires { std::tuple_size<M>::value; }) {
    return std::apply([&](const auto&... item) { return M{rebuild(item, replace)...}; }, model);
  } else {
    M items;
    std::ranges::transform(model, std::back_inserter(items), [&](const auto& item) { return rebuild(item, replace); });
    return items;
  }
}

}  // namespace detail

/// A parameter or other state, a struct that Hana can walk, or a range of models.
template <class M>
concept Model = detail::may_hold_state<M>();

/// A member of a model, or a gradient in one, under its path: "hidden.weight", "blocks.0.bias".
struct NamedValue {
  std::string name;
  ir::Value value;
};

/// In the order of the members. Tied ones appear once.
template <Model M>
std::vector<NamedValue> parameters(const M& model) {
  std::vector<NamedValue> found;
  for (const detail::Member& member : detail::members_of(model)) {
    if (member.trained) found.push_back({member.path, member.variable.node});
  }
  return found;
}

/// Puts all of the model's state back to first values, with random ones drawn from `seed` alone.
template <Model M>
void reseed(const M& model, std::uint64_t seed) {
  detail::redraw(detail::members_of(model), seed);
}

/// Another model with the same present values. What is tied within `model` is tied within the clone. As for `tie`,
/// each struct must be constructible from its listed members, as an aggregate is.
template <Model M>
[[nodiscard]] M clone(const M& model) {
  std::unordered_map<const ir::Node*, detail::Variable> clones;
  return detail::rebuild(model, [&](const detail::Variable& variable) {
    if (!clones.contains(variable.node.get())) clones.emplace(variable.node.get(), detail::duplicate(variable));
    return clones.at(variable.node.get());
  });
}

/// The very same parameters under another name: `net.out.weight = fg::tie(net.in.weight)`. Expressions that were built
/// before such an assignment keep the old parameter.
template <Model M>
[[nodiscard]] M tie(const M& model) {
  return detail::rebuild(model, [](detail::Variable variable) { return variable; });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/model-inl.hpp>
#endif
