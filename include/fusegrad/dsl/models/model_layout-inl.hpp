#pragma once

#include <algorithm>
#include <fusegrad/dsl/models/model_layout.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<ObjectBytes> gaps_between(ObjectBytes whole, std::vector<ObjectBytes> parts) {
  std::erase_if(parts, [&](ObjectBytes part) { return !lies_in(address_of(part.data()), whole); });
  std::ranges::sort(parts, {}, [](ObjectBytes part) { return part.data(); });
  parts.push_back(whole.last(0));
  std::vector<ObjectBytes> gaps;
  const std::byte* covered = whole.data();
  for (const ObjectBytes part : parts) {
    if (covered < part.data()) gaps.emplace_back(covered, part.data());
    covered = std::max(covered, part.data() + part.size());
  }
  return gaps;
}

FUSEGRAD_FUNC std::vector<std::uintptr_t> words_in(ObjectBytes bytes) {
  constexpr std::size_t word = sizeof(std::uintptr_t);
  const ObjectBytes aligned = bytes.subspan(std::min(bytes.size(), (word - (address_of(bytes.data()) % word)) % word));
  std::vector<std::uintptr_t> words(aligned.size() / word);
  std::ranges::copy(aligned.first(words.size() * word), std::as_writable_bytes(std::span(words)).begin());
  return words;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
