// Refuses results for which one row of the batch is not enough. Only library bodies include this file.
#pragma once

#include <fusegrad/batch/dependence.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::batch {

/// The error names the first operation through which `result` sees other rows. `what` opens it.
inline void require_independent_rows(const Value& result, std::string_view what) {
  const Dependence dependence(ir::topological_order(std::span(&result, 1)), LocalNorms::per_rank);
  const auto sees_others = [&](const Value& x) {
    return dependence[x].pooled || dependence.is_local(x) || !dependence.is_separable(x);
  };
  if (!sees_others(result)) return;
  const ir::Node* cause = result.get();
  for (bool goes_on = true; goes_on;) {
    const std::span<const Value> operands = value_operands(*cause);
    const auto source = std::ranges::find_if(operands, sees_others);
    goes_on = source != operands.end();
    if (goes_on) cause = source->get();
  }
  const ir::Origin& origin = cause->origin;
  const std::string operation = cause->is<op::SizeOf>()    ? "the size of the batch"
                                : counts_positions(*cause) ? "the position in the batch"
                                                           : ir::name_of(cause->operation) + " along the batch";
  throw Error(ErrorCode::unsupported,
              fmt::format("{} must need only its own row, and the rows interact through {}{}{}", what, operation,
                          origin.operation != nullptr ? fmt::format(" in {}", origin.operation) : "",
                          origin.place ? " at " + origin.place.text() : ""));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::batch
