#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/size_solver.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/batches.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

constexpr bool widens(ElementType from, ElementType to) {
  if (from == to || is_short_real(from) || is_short_real(to)) return from == to;  // those are copied as bits
  if (from == ElementType::boolean) return true;
  return bytes_of(from) < bytes_of(to) && (!is_real(from) || is_real(to));
}

/// The sizes of a row's axes, without those of 1, which have no bearing on the order of its elements.
inline std::vector<std::int64_t> row_axes(const Dims& shape) {
  std::vector<std::int64_t> sizes;
  for (const Size size : std::span(shape).subspan(1)) {
    if (size != 1) sizes.push_back(size.factor());
  }
  return sizes;
}

/// Whether rows of equally many elements differ only in that neighbouring axes are merged or split.
inline bool only_regroups(const Dims& from, const Dims& to) {
  std::vector<std::int64_t> a = row_axes(from);
  std::vector<std::int64_t> b = row_axes(to);
  // [8, 8, 64] could become [64, 8, 8] by a merge and a split, but is far more likely an image with its channels last.
  if (std::ranges::is_permutation(a, b)) return a == b;
  while (!a.empty() && !b.empty()) {
    // The larger of the two last axes must be the product of the other row's last few.
    if (a.back() < b.back()) std::swap(a, b);
    std::int64_t merged = 1;
    for (; merged < a.back() && !b.empty(); b.pop_back()) merged *= b.back();
    if (merged != a.back()) return false;
    a.pop_back();
  }
  return true;
}

/// The column that feeds an input.
inline Dataset::Column column_for(const plan::Port& input, std::span<const Dataset::Column> columns) {
  const auto column = std::ranges::find(columns, input.name, &Dataset::Column::name);
  if (column == columns.end()) {
    std::vector<std::string> names;
    for (const Dataset::Column& known : columns) names.push_back('"' + known.name + '"');
    throw Error(ErrorCode::bad_binding, fmt::format("the data have no column for input \"{}\"; the columns are [{}]",
                                                    input.name, fmt::join(names, ", ")));
  }
  const TensorType& type = column->type();
  const auto refuse = [&](ErrorCode code, std::string_view why) {
    throw Error(code, fmt::format("column \"{}\" is {} and its input {}: {}", input.name, to_string(type),
                                  to_string(input.type), why));
  };
  if (input.type.shape.empty() || input.type.shape.front() != Size::batch()) {
    refuse(ErrorCode::shape_mismatch, "the input's first axis must be the batch");
  }
  if (row_size(type.shape) != row_size(input.type.shape))
    refuse(ErrorCode::shape_mismatch, "their rows differ in size");
  if (!only_regroups(type.shape, input.type.shape)) {
    refuse(ErrorCode::shape_mismatch,
           "their axes differ by more than merging or splitting neighbours, which would scramble each row. Give the "
           "input the column's shape, and then transpose or reshape it");
  }
  if (!widens(type.element, input.type.element)) refuse(ErrorCode::type_mismatch, "convert the column first");
  return *column;
}

}  // namespace detail

FUSEGRAD_FUNC std::shared_ptr<const HostArray> Dataset::Column::on_host() const {
  if (!array) return host;
  HostArray copy{type(), std::vector<std::byte>(static_cast<std::size_t>(byte_count(type()).factor()))};
  array->read(copy.bytes);
  return std::make_shared<const HostArray>(std::move(copy));
}

FUSEGRAD_FUNC Dims Dataset::shape_of_column(const std::string& name, std::int64_t count, Dims row) {
  const Size each = element_count(row);
  if (!each.is_fixed() || each.factor() <= 0 || count % each.factor() != 0) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("column \"{}\": {} values do not make rows of {}", name, count, to_string(row)));
  }
  row.insert(row.begin(), count / each.factor());
  return row;
}

FUSEGRAD_FUNC void Dataset::require_addable(const std::string& name, const TensorType& type) const {
  const auto refuse = [&](ErrorCode code, std::string_view why) {
    throw Error(code, fmt::format("column \"{}\" {}", name, why));
  };
  if (std::ranges::count(columns_, name, &Column::name) != 0) refuse(ErrorCode::bad_binding, "is added twice");
  if (type.shape.empty()) refuse(ErrorCode::shape_mismatch, "is a scalar, which has no rows");
  if (const std::int64_t count = type.shape[0].factor(); !columns_.empty() && count != rows()) {
    refuse(ErrorCode::sample_count_mismatch,
           fmt::format("has {} rows, and column \"{}\" has {}", count, columns_[0].name, rows()));
  }
}

FUSEGRAD_FUNC bool Dataset::has_room_for(std::int64_t bytes) const {
  const DeviceMemory memory = device_.memory();
  if (bytes > memory.largest_array) return false;
  if (!options_.device_bytes) return device_.usage().bytes + bytes <= memory.total / 2;
  for (const Column& column : columns_) bytes += column.array ? byte_count(column.type()).factor() : 0;
  return bytes <= *options_.device_bytes;
}

FUSEGRAD_FUNC Dataset& Dataset::add(std::string name, const AnyArray& values) {
  require_addable(name, values.type());
  if (values.device() != device_) {
    throw Error(ErrorCode::bad_binding, fmt::format("column \"{}\" lives in another context than the data set", name));
  }
  columns_.push_back({.name = std::move(name), .array = values});
  return *this;
}

FUSEGRAD_FUNC Dataset& Dataset::add(std::string name, HostArray values) {
  require_addable(name, values.type);
  if (byte_count(values.type) != std::ssize(values.bytes)) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("column \"{}\" has {} bytes, which make no {}", name,
                                                       values.bytes.size(), to_string(values.type)));
  }
  if (has_room_for(std::ssize(values.bytes))) {
    return add(std::move(name), AnyArray(device_, {values.type.element, values.bytes}, values.type.shape));
  }
  columns_.push_back({.name = std::move(name), .host = std::make_shared<const HostArray>(std::move(values))});
  return *this;
}

FUSEGRAD_FUNC Dataset Dataset::subset(std::span<const std::int64_t> rows) const {
  for (const std::int64_t row : rows) {
    if (row >= 0 && row < this->rows()) continue;
    throw Error(ErrorCode::out_of_range, fmt::format("subset: row {} is outside the range [0, {})", row, this->rows()));
  }
  Dataset part(device_, options_);
  for (const Column& column : columns_) {
    HostArray picked{column.type(), {}};
    picked.type.shape.front() = std::ssize(rows);
    const auto row_at = [&](std::int64_t i) { return rows[static_cast<std::size_t>(i)]; };
    detail::pick_rows(*column.on_host(), std::ssize(rows), row_at, picked.bytes);
    part.add(column.name, std::move(picked));
  }
  return part;
}

FUSEGRAD_FUNC std::pair<Dataset, Dataset> Dataset::split(double share, const SplitOptions& options) const {
  const std::int64_t held = share > 0 && share < 1 ? std::llround(share * static_cast<double>(rows())) : 0;
  if (held == 0 || held == rows()) {
    throw Error(ErrorCode::invalid_option,
                fmt::format("split: a share of {} of {} rows leaves one part without any", share, rows()));
  }
  const detail::Shuffle order(rows(),
                              options.shuffle ? std::optional(detail::shuffle_key(options.seed, 0)) : std::nullopt);
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held_out;
  for (std::int64_t row = 0; row < rows(); ++row) (order(row) < rows() - held ? kept : held_out).push_back(row);
  return {subset(kept), subset(held_out)};
}

FUSEGRAD_FUNC SizeValues Dataset::sizes_for(std::span<const plan::Port> inputs, std::int64_t batch) const {
  std::vector<detail::GivenShape> given;
  for (const plan::Port& input : inputs) {
    const auto column = std::ranges::find(columns_, input.name, &Column::name);
    if (column == columns_.end() ||
        std::ranges::count(plan::names_in({&input, 1}), Size::batch()) == std::ssize(plan::names_in({&input, 1})))
      continue;
    given.push_back({input.name, &input.type, &column->type().shape, element_count(column->type().shape).number()});
  }
  SizeValues sizes = detail::SizeSolver().solve(given);
  sizes.set(Size::batch(), batch);
  return sizes;
}

FUSEGRAD_FUNC std::shared_ptr<detail::Batches> Dataset::batches(std::span<const plan::Port> inputs, std::int64_t batch,
                                                                detail::Shard shard) const {
  // The columns fix all sizes but the batch.
  const SizeValues sizes = sizes_for(inputs, batch);
  std::vector fixed(inputs.begin(), inputs.end());
  for (plan::Port& input : fixed) {
    for (Size& size : input.type.shape) {
      if (!size.has_batch() &&
          std::ranges::all_of(size.names(), [&](Size name) { return sizes.find(name) != nullptr; }))
        size = size.at(sizes);
    }
  }
  if (!batches_ || !batches_->serves(fixed, batch, shard)) {
    std::vector<detail::Feed> feeds;
    feeds.reserve(fixed.size());
    for (const plan::Port& input : fixed) feeds.push_back({input, detail::column_for(input, columns_)});
    batches_.reset();  // first, so that both need not fit
    batches_ = std::make_shared<detail::Batches>(device_, std::move(feeds), rows(), batch, shard);
  }
  return batches_;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
