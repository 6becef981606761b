// A data set as a sequence of bindings. One launch stages dozens of batches, each at an offset where it can be an
// array of its own, so that a step costs no more than it does on data that lie ready.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/runtime/executable.hpp>
#include <fusegrad/train/dataset.hpp>
#include <fusegrad/train/detail/gather.hpp>
#include <fusegrad/train/detail/stream.hpp>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A step's input, and the column that it reads.
struct Feed {
  plan::Port input;
  Dataset::Column column;
};

class Batches : Pinned {  // a binding views window_
 public:
  Batches(const Device& device, std::vector<Feed> feeds, std::int64_t rows, std::int64_t batch, Shard shard)
      : feeds_(std::move(feeds)),
        rows_(rows),
        batch_(batch),
        shard_(shard),
        room_(shard.room_for(batch)),
        slots_(std::min(batches_to_stage(feeds_, room_), pieces_of(rows, batch))),
        gather_(device, gather_plan(device.target(), connect(device), room_, slots_)) {
    sources_.emplace_back("window", window_);
    for (const plan::Port& output : gather_.outputs()) staged_.push_back(AnyArray::zeros(device, output.type));
    for (std::int64_t slot = 0; slot < slots_; ++slot) whole_.push_back(bind(slot, shard.rows_of(batch)));
    partial_ = bind(rows / batch % slots_, shard.rows_of(rows % batch));
  }

  /// Columns are never replaced, so their names stand for them. A pass that a callback starts within another gets
  /// batches of its own, or it would overwrite the rows that are staged.
  [[nodiscard]] bool serves(std::span<const plan::Port> inputs, std::int64_t batch, Shard shard) const {
    return walk_.expired() && batch == batch_ && shard == shard_ &&
           std::ranges::equal(inputs, feeds_, [](const plan::Port& input, const Feed& feed) {
             return input.name == feed.input.name && input.type == feed.input.type;
           });
  }

  /// Calls `visit` with the shard's bindings and the whole size of each batch, for as long as it returns true. The
  /// order is the one that `key` picks, or else as stored, from the place `first` on, which is where a batch starts.
  template <std::predicate<std::span<const Binding>, std::int64_t> Visit>
  void for_each(std::optional<std::uint64_t> key, std::int64_t first, const Visit& visit) {
    const auto walk = std::make_shared<Walk>();
    walk_ = walk;
    const std::int64_t span = slots_ * batch_;
    const auto window_at = [&](std::int64_t place) {
      const std::int64_t start = place / span * span;
      const std::int64_t rows = std::min(span, rows_ - start);
      const std::int64_t count = (rows / batch_ * shard_.rows_of(batch_)) + shard_.rows_of(rows % batch_);
      return Window{start + shard_.rank, count, Shuffle(rows_, key), room_, batch_, shard_.ranks};
    };
    std::future<void> landed = stream_ ? stream_->send(window_at(first)) : std::future<void>();
    for (std::int64_t place = first; place < rows_;) {
      const std::int64_t end = std::min((place / span * span) + span, rows_);
      if (stream_) landed.get();
      window_ = window_at(place).words();
      gather_.run(sources_, staged_);
      if (stream_ && end < rows_) landed = stream_->send(window_at(end));
      for (; place < end; place += batch_) {
        const std::int64_t size = std::min(batch_, end - place);
        if (!visit(size == batch_ ? whole_[static_cast<std::size_t>(place % span / batch_)] : partial_, size)) return;
      }
    }
  }

 private:
  /// Lives for as long as `for_each` runs.
  struct Walk {};

  /// Enough to make the launch negligible, and few enough to stay in a large cache.
  static std::int64_t batches_to_stage(std::span<const Feed> feeds, std::int64_t batch) {
    std::int64_t bytes = 1;
    for (const Feed& feed : feeds) bytes += byte_count(feed.input.type).at(batch);
    return std::clamp<std::int64_t>((std::int64_t{16} << 20) / bytes, 1, 64);
  }

  /// Gives each feed an array on the device to gather from.
  std::span<const GatherColumn> connect(const Device& device) {
    for (const auto& [input, column] : feeds_) {
      if (column.host && !stream_) stream_ = std::make_unique<Stream>(device);
      const AnyArray source = column.array ? *column.array : stream_->add(column.host, slots_ * room_);
      sources_.emplace_back(std::to_string(columns_.size()), source);
      columns_.push_back({source.type(), input.type.element, row_size(source.shape()).factor(),
                          device.alignment() / bytes_of(input.type.element), !column.array});
    }
    return columns_;
  }

  [[nodiscard]] std::vector<Binding> bind(std::int64_t slot, std::int64_t size) const {
    std::vector<Binding> bindings;
    for (std::size_t i = 0; i < feeds_.size(); ++i) {
      const auto& [name, type] = feeds_[i].input;
      const std::int64_t offset = slot * columns_[i].stride(room_) * bytes_of(type.element);
      bindings.emplace_back(name, staged_[i].view(offset, {shape_at(type.shape, size), type.element}));
    }
    return bindings;
  }

  std::vector<Feed> feeds_;
  std::int64_t rows_;
  std::int64_t batch_;
  Shard shard_;
  std::int64_t room_;               // for the rows of one shard
  std::int64_t slots_;              // batches in one window
  std::unique_ptr<Stream> stream_;  // null unless a column lives on the host
  std::vector<GatherColumn> columns_;
  std::vector<Binding> sources_;
  Executable gather_;
  Window::Words window_{};
  std::vector<AnyArray> staged_;
  std::vector<std::vector<Binding>> whole_;  // for each slot
  std::vector<Binding> partial_;             // for the last batch, if it is smaller
  std::weak_ptr<Walk> walk_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
