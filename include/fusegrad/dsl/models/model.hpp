// Models: plain structs of parameters, state, other models, and containers of those or pointers to them. A struct lists
// its members with BOOST_HANA_ADAPT_STRUCT or BOOST_HANA_DEFINE_STRUCT.
#pragma once

#include <boost/hana/adapt_struct.hpp>
#include <boost/hana/define_struct.hpp>
#include <cstdint>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model_copy.hpp>
#include <fusegrad/dsl/models/model_parts.hpp>
#include <fusegrad/dsl/models/model_walk.hpp>
#include <fusegrad/dsl/types/state.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// A member of a model, or a gradient in one, under its path: "hidden.weight", "blocks.0.bias".
struct NamedValue {
  std::string name;
  ir::Value value;
};

namespace detail {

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
  return ModelWalker::inventory_of(model).members;
}

template <class M>
std::vector<Member> members_of(const M& model) {
  return distinct(all_members_of(model));
}

}  // namespace detail

/// A parameter or other state, a listed struct, a container of models or a pointer to one.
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

/// Another model with the same present values. What is tied within `model` is tied within the clone.
template <Model M>
[[nodiscard]] M clone(const M& model) {
  return detail::ModelCopier::copy_of(model, detail::CopyKind::clone);
}

/// The very same parameters under another name: `net.out.weight = fg::tie(net.in.weight)`. Expressions that were built
/// before such an assignment keep the old parameter.
template <Model M>
[[nodiscard]] M tie(const M& model) {
  return detail::ModelCopier::copy_of(model, detail::CopyKind::tie);
}

/// The model tied, with all its layers in evaluation mode: `fg::evaluating(net)(x)`.
template <Model M>
[[nodiscard]] M evaluating(const M& model) {
  return detail::ModelCopier::copy_of(model, detail::CopyKind::evaluating);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/models/model-inl.hpp>
#endif
