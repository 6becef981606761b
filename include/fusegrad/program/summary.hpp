// A model, and a step that uses it, as text for people.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

FUSEGRAD_FUNC std::string summarize(const std::vector<Member>& members);
FUSEGRAD_FUNC std::string summarize(const Executable& step, std::int64_t batch);

}  // namespace detail

/// A line for each parameter and statistic, with its shape and its count, and the totals.
template <Model M>
[[nodiscard]] std::string summary(const M& model) {
  return detail::summarize(detail::members_of(model));
}

/// The same, and the step's inputs, outputs, kernels and device memory. It builds the step for this batch.
template <Model M>
[[nodiscard]] std::string summary(const M& model, const Executable& step, std::int64_t batch = 128) {
  const std::string members = summary(model);
  return members + "\n" + detail::summarize(step, batch);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/summary-inl.hpp>
#endif
