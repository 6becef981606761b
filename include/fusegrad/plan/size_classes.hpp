// Which run-time sizes the kernels of a call are tuned for. Calls with one answer form a size class, and share a plan.
// The answer never depends on earlier calls, so neither do the results.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/plan/target.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::plan {

/// What to tune for when no call and no option says.
inline constexpr std::int64_t usual_batch = 128;

/// Rounds up to a power of two. That keeps a call within the indices of its kernels, and its running sums no longer
/// than they were planned.
constexpr std::int64_t size_class_of(std::int64_t batch) {
  constexpr std::int64_t largest = std::int64_t{1} << 62;
  return static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(batch, 1, largest))));
}

/// What the options say about a run-time size.
inline std::optional<std::int64_t> option_for(Size name, const CompileOptions& options) {
  if (name == Size::batch()) return options.batch;
  const auto given = std::ranges::find(options.sizes.all(), name.symbol()->text, &NamedSize::name);
  return given != options.sizes.all().end() ? std::optional(given->value) : std::nullopt;
}

/// The sizes of the options, for a step with these `names`. Throws if they name another.
inline SizeValues usual_sizes(std::span<const Size> names, const CompileOptions& options) {
  SizeValues sizes;
  for (const Size name : names)
    sizes.set(name, std::max<std::int64_t>(option_for(name, options).value_or(usual_batch), 1));
  for (const auto& [name, value] : options.sizes.all()) {
    if (name == "batch" || sizes.find(Size::named(name)) == nullptr)
      throw Error(ErrorCode::invalid_option,
                  "the option sizes names " + std::string(name) + ", which is no dyn_dim of the step's inputs");
  }
  return sizes;
}

/// The same options, to tune for these sizes.
inline CompileOptions tuned_for(const SizeValues& sizes, CompileOptions options) {
  options.sizes = {};
  for (const auto& [name, value] : sizes.entries())
    name == Size::batch() ? void(options.batch = value) : options.sizes.add({name.symbol()->text, value});
  return options;
}

/// A size in the options is a class of its own, which reaches down to a quarter of it. Other sizes than the batch round
/// up to a power of four, since the classes of several multiply.
inline SizeValues size_class_of(SizeValues sizes, const CompileOptions& options) {
  constexpr std::int64_t least = 64;
  for (const auto& [name, given] : sizes.entries()) {
    const std::optional<std::int64_t> asked = option_for(name, options);
    const std::int64_t value = std::max<std::int64_t>(given, 1);
    std::int64_t own = size_class_of(value);
    if (name != Size::batch())
      own = std::max(std::countr_zero(static_cast<std::uint64_t>(own)) % 2 == 0 ? own : 2 * own, least);
    const bool is_near = asked && value <= *asked && value >= *asked / 4;
    sizes.set(name, is_near || !options.size_classes ? std::max<std::int64_t>(asked.value_or(usual_batch), 1) : own);
  }
  return sizes;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::plan
