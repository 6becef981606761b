#pragma once

#include <fusegrad/dsl/operations/open_loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {
namespace untyped {

/// The most steps that a loop over these can take.
inline Size shared_length(const Values& sequences) {
  if (sequences.empty()) return unbounded;
  for (const Value& sequence : sequences) {
    require_layout(sequence->rank() > 0, "scan", sequence, "[steps, ...]");
    if (sequence->shape()[0] == sequences[0]->shape()[0]) continue;
    throw Error(ErrorCode::shape_mismatch, fmt::format("scan: the inputs differ in their first axis: {} and {}",
                                                       to_string(sequences[0]->shape()), to_string(sequence->shape())));
  }
  return sequences[0]->shape()[0];
}

}  // namespace untyped

FUSEGRAD_FUNC ir::Value at_most(const ir::Value& x, Size most, const std::string& what) {
  return ir::cast(ir::check(x, most + 1, what), ElementType::int32);
}

FUSEGRAD_FUNC std::span<const ir::Value> open_steps() { return untyped::OpenStep::all(); }

FUSEGRAD_FUNC Scanned scan(const Values& states, const Values& sequences, const ir::Value& count,
                           const std::function<Scanned(const Values&, const Values&)>& body,
                           const ScanOptions& options) {
  const Size length = untyped::shared_length(sequences);
  return untyped::make_loop({.length = length, .checkpoint = options.checkpoint, .budget = options.budget_bytes},
                            untyped::checked_count("scan: the count", count, length), states, sequences, body);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
