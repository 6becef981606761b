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
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/aggregate.hpp>
#include <fusegrad/dsl/state.hpp>
#include <iterator>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

class Generator;

/// What a layer such as dropout or batch norm does in the expressions that it builds. A member of this type is set by
/// `evaluating`.
enum class Mode : std::uint8_t { training, evaluation };

/// A member of a model, or a gradient in one, under its path: "hidden.weight", "blocks.0.bias".
struct NamedValue {
  std::string name;
  ir::Value value;
};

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

/// Unlike `may_hold_state`, it passes over a mutex or a `unique_ptr`.
template <class M>
constexpr bool is_part() {
  if constexpr (std::ranges::range<M>) {
    using Item = std::ranges::range_value_t<M>;
    if constexpr (!std::same_as<Item, M>) return is_part<Item>();
  }
  return StateLeaf<M> || WalkableStruct<M>;
}

template <class M>
struct IsPart : std::bool_constant<is_part<std::remove_cvref_t<M>>()> {};

template <class M, class... Listed>
inline constexpr bool lists_all_parts =
    count_if_more_than<M, IsPart, sizeof...(Listed)>() <= (std::size_t{IsPart<Listed>::value} + ... + 0);

struct Member {
  std::string path;
  Variable variable;
  bool trained;    ///< It is a parameter, though it may be frozen.
  bool generator;  ///< It is a random key, which is no part of what the model has learned.
};

inline std::string child_path(const std::string& parent, const std::string& name) {
  return parent.empty() ? name : parent + "." + name;
}

template <class M>
void collect(const M& model, const std::string& path, std::vector<Member>& members) {
  if constexpr (StateLeaf<M>) {
    members.push_back({path, model.variable(), decltype(detail::is_trained(model))::value, std::same_as<M, Generator>});
  } else if constexpr (WalkableStruct<M>) {
    boost::hana::unpack(boost::hana::accessors<M>(), [&](const auto&... member) {
      static_assert(lists_all_parts<M, decltype(boost::hana::second(member)(model))...>,
                    "a member of this model would not be trained or saved: list it in BOOST_HANA_ADAPT_STRUCT");
      // NOLINTNEXTLINE(readability-redundant-string-cstr): most names are Hana's strings
      (collect(boost::hana::second(member)(model), child_path(path, boost::hana::first(member).c_str()), members), ...);
    });
  } else if constexpr (std::ranges::range<M> && may_hold_state<M>()) {
    for (std::size_t i = 0; const auto& item : model) collect(item, child_path(path, std::to_string(i++)), members);
  } else {
    static_assert(!may_hold_state<M>(), "this part of the model cannot be walked: list it in BOOST_HANA_ADAPT_STRUCT");
  }
}

/// Keeps the first of tied members, and names those that have no name, as parts of `parent`.
FUSEGRAD_FUNC std::vector<Member> distinct(std::vector<Member> members, const std::string& parent = "");
FUSEGRAD_FUNC void redraw(const std::vector<Member>& members, std::uint64_t seed);
FUSEGRAD_FUNC void initialize(const std::vector<Member>& members, const Initializer& initial,
                              const std::function<bool(const NamedValue&)>& chosen);
/// Throws unless two models have the same members in the same shapes.
FUSEGRAD_FUNC void require_same_members(std::string_view operation, const std::vector<Member>& a,
                                        const std::vector<Member>& b);
FUSEGRAD_FUNC void copy_state(const std::vector<Member>& from, const std::vector<Member>& to);

/// With tied members repeated. It names nothing, so it suits a part of a model, whose paths are cut short.
template <class M>
std::vector<Member> all_members_of(const M& model) {
  std::vector<Member> members;
  collect(model, "", members);
  return members;
}

template <class M>
std::vector<Member> members_of(const M& model) {
  return distinct(all_members_of(model));
}

/// A model like `model`, with each variable replaced, and each mode too if one is given.
template <class M, std::invocable<Variable> Replace>
M rebuild(const M& model, const Replace& replace, std::optional<Mode> mode = {}) {
  if constexpr (StateLeaf<M>) {
    return M(replace(model.variable()));
  } else if constexpr (std::same_as<M, Mode>) {
    return mode.value_or(model);
  } else if constexpr (WalkableStruct<M>) {
    return boost::hana::unpack(boost::hana::accessors<M>(), [&](const auto&... member) {
      return M{rebuild(boost::hana::second(member)(model), replace, mode)...};
    });
  } else if constexpr (!may_hold_state<M>()) {
    return model;
  } else if constexpr (requires { std::tuple_size<M>::value; }) {
    return std::apply([&](const auto&... item) { return M{rebuild(item, replace, mode)...}; }, model);
  } else {
    M items;
    std::ranges::transform(model, std::back_inserter(items),
                           [&](const auto& item) { return rebuild(item, replace, mode); });
    return items;
  }
}

}  // namespace detail

/// A parameter or other state, a struct that Hana can walk, or a range of models.
template <class M>
concept Model = detail::may_hold_state<M>();

/// Those that are not frozen, in the order of the members. Tied ones appear once.
template <Model M>
std::vector<NamedValue> parameters(const M& model) {
  std::vector<NamedValue> found;
  for (const detail::Member& member : detail::members_of(model)) {
    if (member.trained && !member.variable.settings->frozen) found.push_back({member.path, member.variable.node});
  }
  return found;
}

/// Puts all of the model's state back to first values, with random ones drawn from `seed` alone.
template <Model M>
void reseed(const M& model, std::uint64_t seed) {
  detail::redraw(detail::members_of(model), seed);
}

namespace init {

/// Choices for `initialize`: parameters with two axes or more, and those whose name ends in "bias".
inline bool weights(const NamedValue& parameter) { return parameter.value->rank() >= 2; }
inline bool biases(const NamedValue& parameter) { return parameter.name.ends_with("bias"); }

}  // namespace init

/// Fills a parameter, or the `chosen` ones of a layer or a model. `reseed` goes by this recipe from then on.
template <Model M>
void initialize(const M& model, const Initializer& initial, const std::function<bool(const NamedValue&)>& chosen = {}) {
  detail::initialize(detail::all_members_of(model), initial, chosen);
}

/// Keeps parameters out of the training steps and gradient stores that are made from then on. Gradients still pass
/// through them to earlier layers.
template <Model M>
void freeze(const M& model) {
  for (const detail::Member& member : detail::all_members_of(model)) member.variable.settings->frozen = true;
}
template <Model M>
void unfreeze(const M& model) {
  for (const detail::Member& member : detail::all_members_of(model)) member.variable.settings->frozen = false;
}

/// Gives `to` the present parameters and statistics of `from`, by way of the host. Generators stay as they are.
template <Model M>
void copy_state(const M& from, const M& to) {
  detail::copy_state(detail::all_members_of(from), detail::all_members_of(to));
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
  return detail::rebuild(model, std::identity());
}

/// The model tied, with all its layers in evaluation mode: `fg::evaluating(net)(x)`.
template <Model M>
[[nodiscard]] M evaluating(const M& model) {
  return detail::rebuild(model, std::identity(), Mode::evaluation);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/model-inl.hpp>
#endif
