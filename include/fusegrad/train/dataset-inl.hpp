#pragma once

#include <algorithm>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/batches.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

constexpr bool widens(ElementType from, ElementType to) {
  if (from == to || is_short_real(from) || is_short_real(to)) return from == to;  // those are copied as bits
  if (from == ElementType::boolean) return true;
  return bytes_of(from) < bytes_of(to) && (!is_real(from) || is_real(to));
}

/// The column that feeds an input.
inline AnyArray column_for(const plan::Port& input, std::span<const Dataset::Column> columns) {
  const auto column = std::ranges::find(columns, input.name, &Dataset::Column::name);
  if (column == columns.end()) {
    std::vector<std::string> names;
    for (const Dataset::Column& known : columns) names.push_back('"' + known.name + '"');
    throw Error(ErrorCode::bad_binding, fmt::format("the data have no column for input \"{}\"; the columns are [{}]",
                                                    input.name, fmt::join(names, ", ")));
  }
  const TensorType& type = column->values.type();
  const auto refuse = [&](ErrorCode code, std::string_view why) {
    throw Error(code, fmt::format("column \"{}\" is {} and its input {}: {}", input.name, to_string(type),
                                  to_string(input.type), why));
  };
  if (input.type.shape.empty() || input.type.shape.front() != Size::batch()) {
    refuse(ErrorCode::shape_mismatch, "the input's first axis must be the batch");
  }
  if (row_size(type.shape) != row_size(input.type.shape))
    refuse(ErrorCode::shape_mismatch, "their rows differ in size");
  if (!widens(type.element, input.type.element)) refuse(ErrorCode::type_mismatch, "convert the column first");
  return column->values;
}

}  // namespace detail

FUSEGRAD_FUNC Dataset& Dataset::add(std::string name, const AnyArray& values) {
  const auto refuse = [&](ErrorCode code, std::string_view why) {
    throw Error(code, fmt::format("column \"{}\" {}", name, why));
  };
  if (std::ranges::count(columns_, name, &Column::name) != 0) refuse(ErrorCode::bad_binding, "is added twice");
  if (values.device() != device_) refuse(ErrorCode::bad_binding, "lives in another context than the data set");
  if (values.shape().empty()) refuse(ErrorCode::shape_mismatch, "is a scalar, which has no rows");
  if (const std::int64_t count = values.shape()[0].factor(); !columns_.empty() && count != rows()) {
    refuse(ErrorCode::sample_count_mismatch,
           fmt::format("has {} rows, and column \"{}\" has {}", count, columns_[0].name, rows()));
  }
  columns_.push_back({std::move(name), values});
  return *this;
}

FUSEGRAD_FUNC Dataset& Dataset::add(std::string name, const HostArray& values) {
  return add(std::move(name), AnyArray(device_, {values.type.element, values.bytes}, values.type.shape));
}

FUSEGRAD_FUNC detail::Batches& Dataset::batches(std::span<const plan::Port> inputs, std::int64_t batch) const {
  std::vector<detail::Feed> feeds;
  for (const plan::Port& input : inputs) feeds.push_back({input, detail::column_for(input, columns_)});
  if (!batches_ || !batches_->serves(feeds, batch)) {
    batches_.reset();
    batches_ = std::make_shared<detail::Batches>(device_, std::move(feeds), rows(), batch);
  }
  return *batches_;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
