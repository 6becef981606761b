// Gives each intermediate tensor a scratch buffer. Tensors whose lives do not overlap share one.
#pragma once

#include <fusegrad/compiler/passes/pack.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using Homes = NodeMap<plan::Argument>;

/// From the first kernel that uses a tensor to the last.
struct Life {
  Tensor tensor;
  std::size_t first;
  std::size_t last;
};

inline std::vector<Life> lives_of(std::span<const Kernel> kernels, const Homes& homes) {
  std::vector<Life> lives;
  NodeMap<std::size_t> places;
  for (std::size_t now = 0; now < kernels.size(); ++now) {
    for (const Tensor tensor : kernels[now].tensors) {
      if (homes.contains(tensor)) continue;
      const auto [place, fresh] = places.try_emplace(tensor, lives.size());
      if (fresh) lives.push_back({tensor, now, now});
      lives[place->second].last = now;
    }
  }
  return lives;
}

/// Adds a home for each tensor that has none, and returns the buffers. The largest tensors go first, so no buffer has
/// to grow, and no small tensor keeps a large one out.
inline std::vector<plan::Scratch> assign_scratch(std::span<const Kernel> kernels, std::int64_t batch, Homes& homes) {
  std::multimap<std::int64_t, Life, std::greater<>> largest_first;
  for (const Life& life : lives_of(kernels, homes))
    largest_first.emplace(byte_count(life.tensor->type).at(batch), life);

  using Bookings = std::map<std::size_t, std::size_t>;  // the first kernel of a life, by its last
  std::vector<Bookings> booked;
  std::vector<plan::Scratch> buffers;
  for (const auto& entry : largest_first) {
    const Life& life = entry.second;
    const auto is_vacant = [&](const Bookings& bookings) {
      const auto next = bookings.lower_bound(life.first);
      return next == bookings.end() || next->second > life.last;
    };
    const auto index = static_cast<std::size_t>(std::ranges::find_if(booked, is_vacant) - booked.begin());
    booked.resize(std::max(booked.size(), index + 1));
    buffers.resize(booked.size());
    booked[index][life.last] = life.first;
    homes[life.tensor] = {plan::Argument::Role::scratch, index};
    const Size bytes = byte_count(life.tensor->type);
    auto& [tenants, largest] = buffers[index];
    if (tenants.empty()) largest = ir::name_of(life.tensor->operation) + ", " + to_string(life.tensor->type);
    // What grows with the batch makes no room for anything else when that is empty.
    const auto covers = [&](Size other) { return bytes.at_most(other) && bytes.is_fixed() == other.is_fixed(); };
    if (std::ranges::none_of(tenants, covers)) tenants.push_back(bytes);
  }
  return buffers;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
