// Gives each tensor a buffer. Intermediate tensors whose live ranges do not overlap share a scratch buffer.
#pragma once

#include <bit>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/module.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// From the first kernel that uses a tensor to the last.
struct LiveRange {
  std::size_t first;
  std::size_t last;
};

/// The live ranges of the tensors that are not `excluded`, in order of first use.
inline NodeMap<LiveRange> live_ranges(std::span<const Kernel> kernels, const NodeSet& excluded) {
  NodeMap<LiveRange> ranges;
  for (std::size_t now = 0; now < kernels.size(); ++now) {
    for (const Tensor tensor : kernels[now].tensors) {
      if (!excluded.contains(tensor)) ranges.emplace(tensor, {now, now}).first->second.last = now;
    }
  }
  return ranges;
}

/// The tensors that the first `prologue` kernels leave for the others. They live from call to call.
inline NodeSet persistent_tensors(const NodeMap<LiveRange>& ranges, std::size_t prologue) {
  NodeSet persistent;
  for (const auto& [tensor, range] : ranges) {
    if (range.first < prologue && range.last >= prologue) persistent.insert(tensor);
  }
  return persistent;
}

/// Finds the first buffer that is free throughout a live range. Two ranges overlap if one starts inside the other, so
/// two segment trees over the kernels, with a set of buffers at each node, give the occupied buffers 64 at a time.
class BufferCalendar {
 public:
  explicit BufferCalendar(std::size_t kernels) : kernels_(kernels), covering_(2 * kernels), starting_(2 * kernels) {}

  std::size_t reserve(LiveRange range) {
    std::vector<std::size_t> inside;  // the tree's nodes that together make up the range
    for (std::size_t low = kernels_ + range.first, high = kernels_ + range.last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) inside.push_back(low++);
      if (high % 2 == 1) inside.push_back(--high);
    }
    Bits occupied;
    for (const std::size_t node : inside) unite(occupied, starting_[node]);
    for (std::size_t node = kernels_ + range.first; node > 0; node /= 2) unite(occupied, covering_[node]);

    occupied.push_back(0);
    const auto word = std::ranges::find_if(occupied, [](std::uint64_t bits) { return ~bits != 0; });
    const auto buffer = static_cast<std::size_t>((64 * (word - occupied.begin())) + std::countr_one(*word));
    for (const std::size_t node : inside) insert(covering_[node], buffer);
    for (std::size_t node = kernels_ + range.first; node > 0; node /= 2) insert(starting_[node], buffer);
    return buffer;
  }

 private:
  using Bits = std::vector<std::uint64_t>;

  static void insert(Bits& set, std::size_t buffer) {
    set.resize(std::max(set.size(), (buffer / 64) + 1));
    set[buffer / 64] |= std::uint64_t{1} << (buffer % 64);
  }
  static void unite(Bits& set, const Bits& other) {
    set.resize(std::max(set.size(), other.size()));
    for (std::size_t word = 0; word < other.size(); ++word) set[word] |= other[word];
  }

  std::size_t kernels_;
  std::vector<Bits> covering_;  ///< The buffers with a live range that covers all of a node's kernels.
  std::vector<Bits> starting_;  ///< Those with a live range that starts at one of them.
};

/// Numbers a buffer for each tensor that has none yet. The largest tensors go first, so no buffer has to grow, and no
/// small tensor keeps a large one out. The first tensor with a number is thus its largest.
inline NodeMap<std::size_t> share_buffers(const Module& module, const SizeValues& sizes) {
  NodeMap<LiveRange> ranges = live_ranges(module.kernels, module.buffers.keys());
  for (const Tensor tensor : persistent_tensors(ranges, module.prologue().size()))
    ranges.at(tensor) = {0, module.kernels.size() - 1};
  NodeMap<Tensor> owners;  // for each result in place, the tensor that had its buffer first
  std::vector<std::pair<std::int64_t, std::size_t>> largest_first;
  for (const auto& [tensor, range] : ranges) {
    const Tensor successor = module.kernels[range.last].successor_of(tensor);
    const Tensor owner = owners.contains(tensor) ? owners.at(tensor) : tensor;
    if (successor != tensor) owners[successor] = owner;
    largest_first.emplace_back(-byte_count(tensor->type).at(sizes), largest_first.size());
  }
  for (const auto& [tensor, owner] : owners) ranges.at(owner).last = ranges.at(tensor).last;
  std::ranges::sort(largest_first);

  NodeMap<std::size_t> numbers;
  BufferCalendar calendar(module.kernels.size());
  for (const auto& entry : largest_first) {
    const Tensor tensor = ranges.keys()[entry.second];
    numbers.emplace(tensor, owners.contains(tensor) ? std::size_t{numbers.at(owners.at(tensor))}
                                                    : calendar.reserve(ranges.at(tensor)));
  }
  return numbers;
}

/// What `assign_scratch` would take.
inline std::int64_t scratch_bytes(const Module& module, const SizeValues& sizes) {
  std::int64_t bytes = 0;
  for (std::size_t next = 0; const auto& [tensor, number] : share_buffers(module, sizes)) {
    if (number != next) continue;
    bytes += byte_count(tensor->type).at(sizes);
    ++next;
  }
  return bytes;
}

inline void assign_scratch(Module& module, const SizeValues& sizes) {
  const NodeSet persistent =
      persistent_tensors(live_ranges(module.kernels, module.buffers.keys()), module.prologue().size());
  const std::size_t arenas = module.scratch.size();
  for (const auto& [tensor, number] : share_buffers(module, sizes)) {
    const std::size_t index = arenas + number;
    module.buffers[tensor] = {plan::Argument::Role::scratch, index};
    if (index == module.scratch.size())
      module.scratch.push_back(
          {{}, ir::name_of(tensor->operation) + ", " + to_string(tensor->type), persistent.contains(tensor)});
    std::vector<Size>& known = module.scratch[index].tensor_bytes;
    // A size that grows with the batch does not cover a fixed one, because the batch may be empty.
    const Size bytes = byte_count(tensor->type);
    const auto covers = [&](Size other) { return bytes.at_most(other) && bytes.is_fixed() == other.is_fixed(); };
    if (std::ranges::none_of(known, covers)) known.push_back(bytes);
  }
}

/// Numbers the inputs and states as the `source` graph has them, and assigns their buffers and those of the outputs.
inline void assign_ports(Module& module, const AnalyzedGraph& source, const AnalyzedGraph& graph) {
  using Role = plan::Argument::Role;
  std::unordered_map<std::string_view, std::size_t> inputs;
  std::unordered_map<const detail::Cell*, std::size_t> states;
  const auto port_of = [&](const ir::Value& leaf) -> plan::Argument {
    if (const auto* input = leaf->as<ir::op::Input>()) {
      if (inputs.try_emplace(input->name, inputs.size()).second) module.inputs.push_back(leaf);
      return {Role::input, inputs.at(input->name)};
    }
    const detail::Cell* cell = leaf->as<ir::op::State>()->cell.get();
    if (states.try_emplace(cell, states.size()).second) module.states.push_back(leaf);
    return {Role::state, states.at(cell)};
  };
  for (const ir::Value& value : source.order()) {
    if (is_given(*value)) port_of(value);
  }
  for (const ir::Value& value : graph.order()) {
    if (is_given(*value)) module.buffers[value.get()] = port_of(value);
  }
  for (std::size_t i = 0; i < graph->outputs.size(); ++i) module.buffers[graph->outputs[i].get()] = {Role::output, i};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
