// Makes outputs of a step's taps. Only library bodies include this file.
#pragma once

#include <algorithm>
#include <fusegrad/autodiff/reverse.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/operations/tap.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <map>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct Taps {
  struct Entry {
    std::size_t value;  ///< A position among the `outputs`.
    std::optional<std::size_t> gradient{};
  };

  std::map<std::string, Entry, std::less<>> entries;
  std::vector<ir::Value> outputs;
};

inline std::optional<std::string> tap_name(const ir::Value& value) {
  const auto* custom = value->as<ir::op::Custom>();
  if (custom == nullptr || !custom->name.starts_with(tap_prefix)) return std::nullopt;
  return custom->name.substr(tap_prefix.size());
}

/// A body has a value for each step, and only the loop's outputs keep those.
inline void require_no_taps_in(const ir::Body& body) {
  for (const ir::Value& value : ir::topological_order(body.results)) {
    if (value->body() != nullptr) require_no_taps_in(*value->body());
    if (const std::optional<std::string> name = tap_name(value)) {
      throw Error(
          ErrorCode::unsupported,
          fmt::format("tap \"{}\" is in the body of a loop: return the tensor as an output of scan, and tap that",
                      *name));
    }
  }
}

/// A gradient is that of the sum of the step's losses. The compiler merges its work with their own backward passes. A
/// name that is taken gains a number, in the order in which the taps were made: "hidden", "hidden#2".
inline Taps taps_of(const ir::Graph& step) {
  std::vector<ir::Value> nodes;
  for (const ir::Value& value : ir::topological_order(step)) {
    if (value->body() != nullptr) require_no_taps_in(*value->body());
    if (tap_name(value)) nodes.push_back(value);
  }
  std::ranges::sort(nodes, {}, [](const ir::Value& x) { return x->serial; });
  std::vector<ir::Value> reals = nodes;
  std::erase_if(reals, [](const ir::Value& x) { return !is_real(x->element()); });
  ir::NodeMap<ir::Value> gradients;
  for (const ir::Descent& descent : reals.empty() ? std::span<const ir::Descent>() : step.descents) {
    for (std::size_t i = 0; const ir::Value& term : autodiff::gradients(descent.loss, reals)) {
      ir::Value& total = gradients[reals[i++].get()];
      if (term) total = total ? total + term : term;
    }
  }

  Taps taps;
  for (const ir::Value& node : nodes) {
    const std::string stem = tap_name(node).value_or("");
    std::string name = stem;
    for (int number = 2; taps.entries.contains(name); ++number) name = fmt::format("{}#{}", stem, number);
    Taps::Entry& entry = taps.entries.emplace(name, Taps::Entry{taps.outputs.size()}).first->second;
    taps.outputs.push_back(node);
    if (!gradients.contains(node.get())) continue;
    entry.gradient = taps.outputs.size();
    taps.outputs.push_back(gradients.at(node.get()) ? gradients.at(node.get()) : ir::constant_like(node, 0));
  }
  return taps;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
