#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/models/model_walk.hpp>
#include <iterator>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<Capture> captures_of(const std::string& path, const ir::Value& result,
                                               const ir::Value& argument) {
  std::vector<Capture> captures;
  std::unordered_set<const ir::Node*> seen{argument.get()};
  for (std::vector<ir::Value> pending{result}; !pending.empty();) {
    const ir::Value node = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(node.get()).second) continue;
    if (node->is<ir::op::State>()) captures.push_back({path, node});
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  return captures;
}

FUSEGRAD_FUNC void ModelWalker::add_blind_spots(const std::string& path, const std::vector<ObjectBytes>& stretches,
                                                BlindSpot::Kind kind) {
  for (const ObjectBytes bytes : stretches) {
    if (!words_in(bytes).empty()) found_.blind_spots.push_back({path, bytes, kind});
  }
}

FUSEGRAD_FUNC std::string describe_part(const std::string& path) {
  return path.empty() ? "the model" : '"' + path + '"';
}

FUSEGRAD_FUNC void refuse_derived_type(const std::string& path) {
  throw Error(ErrorCode::unsupported,
              fmt::format("{} is reached through a base class, so its own members would be neither trained nor saved: "
                          "hold it by its own type, or in a std::variant",
                          describe_part(path)));
}

/// The memory to which blind spots seem to point. Only the start of each object is known, and a word may be no pointer
/// at all, so each claim is kept narrow.
class PointedTo {
 public:
  explicit PointedTo(const std::vector<BlindSpot>& spots) {
    for (const BlindSpot& spot : spots) {
      if (spot.kind != BlindSpot::Kind::inline_only) add(spot);
    }
  }

  /// Null if there is none.
  [[nodiscard]] const BlindSpot* spot_for(const void* object) const {
    const std::uintptr_t address = address_of(object);
    const auto after = claims_.upper_bound(address);
    return after != claims_.begin() && address < std::prev(after)->second.end ? std::prev(after)->second.spot : nullptr;
  }

 private:
  struct Claim {
    std::uintptr_t end;
    const BlindSpot* spot;
  };

  /// How far into a vector its first state is looked for.
  static constexpr std::uintptr_t vector_reach = 256;

  /// A model cannot own the variables of the functions that are running, though it may refer to them.
  static bool is_on_stack(std::uintptr_t address) {
    constexpr std::uintptr_t stack_bytes = 1U << 20U;
    return address - address_of(&address) < stack_bytes;
  }

  void add(const BlindSpot& spot) {
    const std::vector<std::uintptr_t> words = words_in(spot.bytes);
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::uintptr_t begin = words[i];
      if (spot.kind != BlindSpot::Kind::closure && is_on_stack(begin)) continue;
      // A vector is three pointers: to its begin, to its end, and to the end of its capacity.
      const bool is_vector =
          i + 2 < words.size() && begin >= vector_reach && begin < words[i + 1] && words[i + 1] <= words[i + 2];
      claims_.emplace(begin, Claim{is_vector ? std::min(words[i + 1], begin + vector_reach) : begin + 1, &spot});
      if (is_vector) i += 2;
    }
  }

  std::map<std::uintptr_t, Claim> claims_;
};

FUSEGRAD_FUNC void require_all_listed(const Inventory& model) {
  if (model.blind_spots.empty() && model.captures.empty()) return;
  std::unordered_set<const ir::Node*> listed;
  for (const Member& member : model.members) listed.insert(member.variable.node.get());
  const PointedTo pointed_to(model.blind_spots);
  std::unordered_map<const ir::Node*, const std::string*> readers;
  for (const Capture& capture : model.captures) readers.emplace(capture.state.get(), &capture.path);

  RegisteredVariable::for_each([&](const void* owner, const Variable& variable) {
    if (listed.contains(variable.node.get())) return;
    for (const BlindSpot& spot : model.blind_spots) {
      if (!lies_in(address_of(owner), spot.bytes)) continue;
      throw Error(ErrorCode::invalid_option,
                  fmt::format("{} holds state of {} that is not listed, and would be neither trained nor saved: make "
                              "its layer a member that BOOST_HANA_ADAPT_STRUCT lists, or a layer of the Sequential",
                              describe_part(spot.path), to_string(variable.node->type)));
    }
    // What is only referred to may be a constant, or belong to a model that is not meant to learn.
    const BlindSpot* pointer = pointed_to.spot_for(owner);
    const std::string* path = pointer != nullptr ? &pointer->path : nullptr;
    if (readers.contains(variable.node.get())) path = readers.at(variable.node.get());
    if (path == nullptr || !variable.settings->parameter || variable.settings->frozen) return;
    throw Error(ErrorCode::invalid_option,
                fmt::format("{} uses a parameter of {} that is not listed, and would be neither trained nor saved: "
                            "make its layer a member that BOOST_HANA_ADAPT_STRUCT lists, or a layer of the Sequential. "
                            "If it belongs to another model, freeze that one or call it outside this one",
                            describe_part(*path), to_string(variable.node->type)));
  });
}

FUSEGRAD_FUNC void require_not_emptied(const Inventory& model) {
  if (!model.has_vacancy || !model.members.empty()) return;
  throw Error(ErrorCode::not_initialized,
              "this model has none of its layers, as if it had been moved from: give it some, or use the one that it "
              "was moved to");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
