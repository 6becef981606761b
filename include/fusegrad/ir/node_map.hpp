// Sets and maps of nodes. They iterate in the order of insertion, so no result depends on where a node was allocated.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <fusegrad/ir/node.hpp>
#include <initializer_list>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// An open-addressing hash table of positions in an array, which its owner keeps.
class HashIndex {
 public:
  static constexpr std::uint32_t absent = ~std::uint32_t{0};

  template <std::predicate<std::uint32_t> Matches>
  [[nodiscard]] std::uint32_t find(std::uint32_t hash, Matches matches) const {
    for (std::size_t probe = hash; !slots_.empty(); ++probe) {
      const Slot& slot = slots_[probe & (slots_.size() - 1)];
      if (slot.position == absent || (slot.hash == hash && matches(slot.position))) return slot.position;
    }
    return absent;
  }

  void insert(std::uint32_t hash, std::size_t position) {
    reserve(++used_);
    place({hash, static_cast<std::uint32_t>(position)});
  }

  void reserve(std::size_t count) {
    if (2 * count > slots_.size()) rehash(std::bit_ceil(std::max<std::size_t>(2 * count, 32)));
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t position = absent;
  };

  void place(Slot slot) {
    std::size_t probe = slot.hash;
    while (slots_[probe & (slots_.size() - 1)].position != absent) ++probe;
    slots_[probe & (slots_.size() - 1)] = slot;
  }

  void rehash(std::size_t size) {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(size))) {
      if (slot.position != absent) place(slot);
    }
  }

  std::vector<Slot> slots_;
  std::size_t used_ = 0;
};

/// It does not keep its nodes alive.
class NodeSet {
 public:
  NodeSet() = default;
  NodeSet(std::initializer_list<const Node*> nodes) {
    for (const Node* node : nodes) insert(node);
  }

  /// In the order of iteration, or `HashIndex::absent`.
  [[nodiscard]] std::uint32_t position(const Node* node) const {
    return index_.find(hash(node), [&](std::uint32_t at) { return at < nodes_.size() && nodes_[at] == node; });
  }
  [[nodiscard]] bool contains(const Node* node) const { return position(node) != HashIndex::absent; }
  [[nodiscard]] const Node* operator[](std::size_t position) const { return nodes_[position]; }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] bool empty() const { return nodes_.empty(); }
  [[nodiscard]] std::vector<const Node*>::const_iterator begin() const { return nodes_.begin(); }
  [[nodiscard]] std::vector<const Node*>::const_iterator end() const { return nodes_.end(); }

  /// Returns the node's position, and whether it is new.
  std::pair<std::size_t, bool> insert(const Node* node) {
    if (const std::uint32_t known = position(node); known != HashIndex::absent) return {known, false};
    if (nodes_.empty()) nodes_.reserve(16);
    index_.insert(hash(node), nodes_.size());
    nodes_.push_back(node);
    return {nodes_.size() - 1, true};
  }

  void reserve(std::size_t count) {
    index_.reserve(count);
    nodes_.reserve(count);
  }

  void merge(const NodeSet& other) {
    for (const Node* node : other) insert(node);
  }

  /// The last node takes its position. Stale entries stay in the index, where they match nothing.
  void erase(const Node* node) {
    const std::uint32_t at = position(node);
    if (at == HashIndex::absent) return;
    nodes_[at] = nodes_.back();
    index_.insert(hash(nodes_[at]), at);
    nodes_.pop_back();
  }

 private:
  /// Nodes of one memory page get nearby slots. They tend to be visited together, so this saves cache misses.
  static std::uint32_t hash(const Node* node) {
    const auto address = reinterpret_cast<std::uintptr_t>(node);
    return static_cast<std::uint32_t>((((address >> 12U) * 0x9E3779B97F4A7C15U) >> 32U) + ((address >> 7U) & 31U));
  }

  HashIndex index_;
  std::vector<const Node*> nodes_;
};

/// As with a vector, an insertion invalidates references to the values.
template <std::movable T>
class NodeMap {
 public:
  using Entry = std::pair<const Node*, T>;

  [[nodiscard]] const NodeSet& keys() const { return keys_; }
  [[nodiscard]] bool contains(const Node* node) const { return keys_.contains(node); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const Entry* begin() const { return entries_.data(); }
  [[nodiscard]] const Entry* end() const { return begin() + size(); }

  [[nodiscard]] const Entry* find(const Node* node) const {
    return begin() + std::min<std::size_t>(keys_.position(node), size());
  }
  /// Null if the node has no value.
  [[nodiscard]] const T* get(const Node* node) const {
    const Entry* entry = find(node);
    return entry == end() ? nullptr : &entry->second;
  }
  [[nodiscard]] const T& at(const Node* node) const { return entries_.at(keys_.position(node)).second; }
  T& at(const Node* node) { return entries_.at(keys_.position(node)).second; }
  T& operator[](const Node* node) { return try_emplace(node).first->second; }

  template <class... Arguments>
    requires std::constructible_from<T, Arguments...>
  std::pair<Entry*, bool> try_emplace(const Node* node, Arguments&&... arguments) {
    const auto [position, is_new] = keys_.insert(node);
    if (is_new) entries_.emplace_back(node, T(std::forward<Arguments>(arguments)...));
    return {&entries_[position], is_new};
  }
  std::pair<Entry*, bool> emplace(const Node* node, T value) { return try_emplace(node, std::move(value)); }

  void reserve(std::size_t count) {
    keys_.reserve(count);
    entries_.reserve(count);
  }

  template <std::predicate<const Node*, const T&> Test>
  void erase_if(Test test) {
    NodeMap rest;
    rest.reserve(size());
    for (auto& [node, value] : entries_) {
      if (!test(node, value)) rest.emplace(node, std::move(value));
    }
    *this = std::move(rest);
  }

 private:
  NodeSet keys_;
  std::vector<Entry> entries_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
