#pragma once

#include <algorithm>
#include <cstring>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/flat_view.hpp>
#include <unordered_map>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

/// `bytes` hold floats or doubles, one for each place in `to`.
inline void widen_into(std::span<double> to, std::span<const std::byte> bytes) {
  if (to.empty()) return;
  if (bytes.size() == to.size_bytes()) {
    std::memcpy(to.data(), bytes.data(), bytes.size());
    return;
  }
  std::vector<float> narrow(to.size());
  std::memcpy(narrow.data(), bytes.data(), bytes.size());
  std::ranges::copy(narrow, to.begin());
}

}  // namespace detail

FUSEGRAD_FUNC std::vector<FlatView::Segment> FlatView::lay_out(const std::vector<NamedValue>& parameters) {
  std::vector<Segment> segments;
  segments.reserve(parameters.size());
  for (std::size_t first = 0; const NamedValue& parameter : parameters) {
    segments.push_back({parameter, first, static_cast<std::size_t>(parameter.value->count().factor())});
    first += segments.back().count;
  }
  return segments;
}

FUSEGRAD_FUNC std::vector<double> FlatView::read() const {
  std::vector<double> values(size());
  for (const auto& [parameter, first, count] : segments_) {
    detail::widen_into(std::span(values).subspan(first, count), detail::read(detail::cell_of(parameter.value)));
  }
  return values;
}

FUSEGRAD_FUNC std::vector<double> FlatView::read(const GradientArrays& gradients) const {
  std::unordered_map<const ir::Node*, Download> downloads;  // all are under way before the first is waited for
  for (const auto& [variable, gradient] : gradients.entries()) downloads.emplace(variable.get(), gradient.download());
  std::vector<double> values(size());
  for (const auto& [parameter, first, count] : segments_) {
    const auto found = downloads.find(parameter.value.get());
    if (found != downloads.end()) detail::widen_into(std::span(values).subspan(first, count), found->second.bytes());
  }
  return values;
}

FUSEGRAD_FUNC void FlatView::write(std::span<const double> values) const {
  if (values.size() != size()) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("flat view: the model has {} numbers, and was given {}", size(), values.size()));
  }
  for (const auto& [parameter, first, count] : segments_) {
    const std::span own = values.subspan(first, count);
    const bool wide = parameter.value->element() == ElementType::float64;
    detail::write(detail::cell_of(parameter.value),
                  detail::exactly(wide ? HostData::of<double>(own) : HostData::of<float>(own)));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
