#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/dsl/models/model_copy.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC void require_copyable(const Inventory& model, CopyKind kind) {
  const auto refuse = [&](const std::string& path, std::string_view why) {
    const char* operation = kind == CopyKind::clone ? "clone" : kind == CopyKind::tie ? "tie" : "evaluating";
    throw Error(ErrorCode::unsupported, fmt::format("{}: {} {}", operation, describe_part(path), why));
  };
  for (const BlindSpot& spot : model.blind_spots) {
    if (spot.kind == BlindSpot::Kind::unlisted) {
      refuse(spot.path,
             "has a constructor or a base class, so a member that is not listed cannot be copied: list all of its "
             "members in BOOST_HANA_ADAPT_STRUCT, plain ones and modes too");
    }
    const auto points_to_model = [&](std::uintptr_t address) {
      return !lies_in(address, spot.bytes) &&
             std::ranges::any_of(model.structs, [&](ObjectBytes bytes) { return lies_in(address, bytes); });
    };
    if (spot.kind == BlindSpot::Kind::closure && std::ranges::any_of(words_in(spot.bytes), points_to_model)) {
      refuse(spot.path,
             "has captured the model by reference, so its copy would use the original: use a member function");
    }
  }
  for (const Capture& capture : model.captures) {
    const auto is_captured = [&](const Member& member) { return member.variable.node == capture.state; };
    if (kind == CopyKind::clone && std::ranges::any_of(model.members, is_captured)) {
      refuse(capture.path,
             "has captured state of the model, so its copy would use the original: use a member function");
    }
    if (kind == CopyKind::evaluating && cell_of(capture.state).streams > 0) {
      refuse(capture.path,
             "draws random numbers by way of a capture, which cannot be switched off: make what it has "
             "captured a layer of the model");
    }
  }
}

FUSEGRAD_FUNC void copy_stretches(const std::vector<ObjectBytes>& stretches, const void* from, void* to) {
  for (const ObjectBytes bytes : stretches) {
    std::ranges::copy(bytes, static_cast<std::byte*>(to) + (bytes.data() - static_cast<const std::byte*>(from)));
  }
}

FUSEGRAD_FUNC void refuse_cycle() {
  throw Error(ErrorCode::unsupported,
              "a model whose pointers form a cycle cannot be copied: remove the one that leads back");
}

FUSEGRAD_FUNC Variable ModelCopier::copy_variable(const Variable& variable) {
  if (kind_ == CopyKind::scratch) return make_variable(variable.node->type, init::constant(0));
  if (kind_ != CopyKind::clone) return variable;
  if (!clones_.contains(variable.node.get())) clones_.emplace(variable.node.get(), map_(variable));
  return clones_.at(variable.node.get());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
