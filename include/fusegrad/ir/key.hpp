// Hash-consing: whatever has a structure is flattened into a Key, and equal keys get one number.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/ir/node_map.hpp>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// A sequence of words. Whoever adds a list of varying length adds that length first.
class Key {
 public:
  Key() { words_.reserve(96); }

  template <class... Parts>
  Key& add(const Parts&... parts) {
    (append(parts), ...);
    return *this;
  }
  Key& clear() {
    words_.clear();
    return *this;
  }
  [[nodiscard]] std::span<const std::uint64_t> words() const { return words_; }

  friend bool operator==(const Key&, const Key&) = default;

 private:
  void push(std::uint64_t word) { words_.push_back(word); }

  template <class Number>
    requires std::integral<Number> || std::is_enum_v<Number>
  void append(Number number) {
    push(static_cast<std::uint64_t>(number));
  }
  void append(const void* address) { push(reinterpret_cast<std::uintptr_t>(address)); }
  void append(Size size) { add(size.factor(), size.is_fixed() ? 0 : size.symbol()->hash); }
  void append(const std::string& text) {
    add(text.size());
    for (const char c : text) add(static_cast<unsigned char>(c));
  }
  void append(const TensorType& type) {
    add(type.element, type.shape.size());
    for (const Size size : type.shape) add(size);
  }
  /// By its bits, so that -0 differs from 0, and a NaN equals itself.
  void append(const op::Constant& constant) {
    const double* real = std::get_if<double>(&constant.value);
    add(real != nullptr ? std::bit_cast<std::int64_t>(*real) : std::get<std::int64_t>(constant.value));
  }
  /// Custom and Track are told apart by their names alone.
  void append(const Operation& operation) {
    add(operation.index());
    std::visit(detail::Overloaded{
                   [&](const op::Input& op) { add(op.name); },
                   [&](const op::State& op) { add(op.cell.get()); },
                   [&](const op::Constant& op) { add(op); },
                   [&](const op::SizeOf& op) { add(op.size); },
                   [&](const op::Map& op) { add(op.function.get()); },
                   [&](const op::Transpose& op) {
                     add(op.order.size());
                     for (const std::size_t axis : op.order) add(axis);
                   },
                   [&](const op::Slice& op) { add(op.axis, op.start); },
                   [&](const op::Flip& op) { add(op.axis); },
                   [&](const op::Window& op) { add(op.axis, op.stride, op.dilation); },
                   [&](const op::Concat& op) { add(op.axis); },
                   [&](const op::Reduce& op) { add(op.kind, op.first, op.last, op.splits, op.in_matmul); },
                   [&](const op::Matmul& op) { add(op.splits); },
                   [&](const op::Cumsum& op) { add(op.axis, op.splits); },
                   [&](const op::Gather& op) { add(op.axis, op.grain); },
                   [&](const op::Scatter& op) { add(op.kind, op.axis, op.grain, op.assigns, op.permutes); },
                   [&](const op::Check& op) { add(op.what, op.limit, op.place); },
                   [&](const op::Custom& op) { add(op.name); },
                   [&](const op::Track& op) { add(op.state->as<op::State>()->cell->name); },
                   [&](const op::Loop& op) { add(op.body.get()); },
                   [&](const op::ReverseLoop& op) { add(op.body.get()); },
                   [&](const op::Kernel& op) { add(op.definition.get()); },
                   [&](const op::Result& op) { add(op.index); },
                   []<class Op>(const Op&) { static_assert(std::is_empty_v<Op>, "add its attributes to the key"); },
               },
               operation);
  }

  std::vector<std::uint64_t> words_;
};

/// Numbers distinct keys from 0, in the order in which they first appear.
class Interner {
 public:
  /// Returns the key's number, and whether it is new.
  std::pair<std::size_t, bool> intern(const Key& key) {
    const std::span<const std::uint64_t> words = key.words();
    std::uint64_t mixed = 0;
    for (const std::uint64_t word : words) mixed = (std::rotl(mixed, 23) + word + 1) * 0x9E3779B97F4A7C15U;
    const auto hash = static_cast<std::uint32_t>(mixed >> 32U);
    const std::uint32_t known = index_.find(hash, [&](std::uint32_t number) {
      return std::equal(words.begin(), words.end(), pool_.data() + starts_[number], pool_.data() + starts_[number + 1]);
    });
    if (known != HashIndex::absent) return {known, false};
    index_.insert(hash, starts_.size() - 1);
    pool_.insert(pool_.end(), words.begin(), words.end());
    starts_.push_back(pool_.size());
    return {starts_.size() - 2, true};
  }

 private:
  HashIndex index_;
  std::vector<std::uint64_t> pool_;     ///< The words of all keys.
  std::vector<std::size_t> starts_{0};  ///< Of each key in the pool, and then the pool's end.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir
