// State in a safetensors file: what weights and checkpoints share.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/states.hpp>
#include <fusegrad/core/visit.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Names of tensors and metadata that start with this are the format's own.
inline constexpr std::string_view reserved_prefix = "fusegrad.";
inline constexpr const char* checkpoint_key = "fusegrad.checkpoint";
inline constexpr std::int64_t checkpoint_version = 2;

inline std::string in_quotes(const std::filesystem::path& path) {
  const std::u8string name = path.u8string();
  return fmt::format("\"{}\"", std::string(name.begin(), name.end()));
}

/// As in "a, b, c and 4 more".
inline std::string some_of(std::span<const std::string> names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 5);
  return fmt::format("{}{}", fmt::join(names.first(shown), ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

inline HostArray transpose_of(const HostArray& matrix) {
  const Dims& shape = matrix.type.shape;
  const auto rows = static_cast<std::size_t>(shape[0].factor());
  const auto columns = static_cast<std::size_t>(shape[1].factor());
  HostArray result{{{shape[1], shape[0]}, matrix.type.element}, std::vector<std::byte>(matrix.bytes.size())};
  const std::byte* const from = matrix.bytes.data();
  std::byte* const to = result.bytes.data();
  visit_element(matrix.type.element, [&]<Element T>(T) {
    for (std::size_t j = 0; j < columns; ++j) {
      for (std::size_t i = 0; i < rows; ++i) {
        std::memcpy(to + (((j * rows) + i) * sizeof(T)), from + (((i * columns) + j) * sizeof(T)), sizeof(T));
      }
    }
  });
  return result;
}

/// A file on its way into cells. Nothing changes before `commit`, so a file that does not fit is refused as a whole.
class SavedState {
 public:
  explicit SavedState(const std::filesystem::path& path) : path_(path), contents_(read_safetensors(path)) {
    if (!is_checkpoint() || (format() >= 1 && format() <= checkpoint_version)) return;
    fail(ErrorCode::unsupported,
         fmt::format("it is a checkpoint of format {}, and this version of fusegrad reads formats 1 to {}", format(),
                     checkpoint_version));
  }

  [[noreturn]] void fail(ErrorCode code, std::string_view why) const {
    throw Error(code, fmt::format("load {}: {}", in_quotes(path_), why));
  }

  [[nodiscard]] const Safetensors& contents() const { return contents_; }
  [[nodiscard]] bool is_checkpoint() const { return contents_.metadata.contains(checkpoint_key); }
  [[nodiscard]] std::int64_t format() const { return number<std::int64_t>(checkpoint_key); }

  template <std::integral T>
  [[nodiscard]] T number(const std::string& key) const {
    const auto found = contents_.metadata.find(key);
    const std::string text = found == contents_.metadata.end() ? "" : found->second;
    T value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc() && end == text.data() + text.size() && !text.starts_with('-')) return value;
    fail(ErrorCode::bad_file, fmt::format("its metadata have {} for {}, which is no count", excerpt(text), key));
  }

  /// Tensors whose new name is empty are dropped.
  void rename(const std::function<std::string(const std::string&)>& new_name) {
    std::map<std::string, std::string> origins;
    for (auto& [name, tensor] : std::exchange(contents_.tensors, {})) {
      const std::string own = name.starts_with(reserved_prefix) ? name : new_name(name);
      if (own.empty()) continue;
      if (!origins.emplace(own, name).second) {
        fail(ErrorCode::bad_binding,
             fmt::format("{} and {} are both renamed to {}", excerpt(origins.at(own)), excerpt(name), excerpt(own)));
      }
      contents_.tensors.emplace(own, std::move(tensor));
    }
  }

  /// Removes the tensor for this cell from the contents, if they have one. It has the cell's shape.
  std::optional<HostArray> take(const NamedCell& wanted, bool transposed = false) {
    auto node = contents_.tensors.extract(wanted.name);
    if (node.empty()) return std::nullopt;
    const Dims& shape = node.mapped().type.shape;
    const Dims& own = wanted.cell->type.shape;
    if (transposed ? own.size() != 2 || shape != Dims{own[1], own[0]} : shape != own) {
      fail(ErrorCode::shape_mismatch,
           fmt::format("{} is {} in the file{} and {} in the model", wanted.name, to_string(shape),
                       transposed ? ", to be transposed as a matrix," : "", to_string(own)));
    }
    return transposed ? transpose_of(node.mapped()) : std::move(node.mapped());
  }

  /// The tensors that have not been taken, but for the format's own.
  [[nodiscard]] std::vector<std::string> left_over() const {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : contents_.tensors) {
      if (!name.starts_with(reserved_prefix)) names.push_back(name);
    }
    return names;
  }

  void require_none(std::span<const std::string> missing, std::span<const std::string> unexpected) const {
    std::vector<std::string> faults;
    if (!missing.empty()) faults.push_back("the file lacks " + some_of(missing));
    if (!unexpected.empty()) faults.push_back("the model lacks " + some_of(unexpected));
    if (!faults.empty()) fail(ErrorCode::bad_binding, fmt::format("{}", fmt::join(faults, "; ")));
  }

  void stage(const NamedCell& to, HostArray value) {
    if (value.type.element != to.cell->type.element) {
      fail(ErrorCode::type_mismatch, fmt::format("{} is {} in the file and {} in the model", to.name,
                                                 to_string(value.type), to_string(to.cell->type)));
    }
    if (const auto tied = staged_.find(to.cell); tied != staged_.end() && tied->second.value != value) {
      fail(ErrorCode::bad_binding,
           fmt::format("{} and {} are tied in the model, and differ in the file", tied->second.name, to.name));
    }
    staged_[to.cell] = {to.name, std::move(value)};
  }
  [[nodiscard]] bool is_staged(const NamedCell& state) const { return staged_.contains(state.cell); }

  /// What `commit` will give the cell.
  [[nodiscard]] HostArray& staged(const std::shared_ptr<Cell>& cell) { return staged_.at(cell).value; }

  void commit() {
    for (auto& [cell, staged] : staged_)
      write(*cell, {.kind = Fill::Kind::bytes, .bytes = std::move(staged.value.bytes)});
  }

 private:
  struct Staged {
    std::string name;
    HostArray value;
  };

  std::filesystem::path path_;
  Safetensors contents_;
  std::map<std::shared_ptr<Cell>, Staged> staged_;
};

inline bool holds_nan(const HostArray& tensor) {
  return is_real(tensor.type.element) &&
         std::ranges::any_of(tensor.to_vector<double>(), [](double value) { return std::isnan(value); });
}

/// Waits for the present values.
inline Safetensors present_values(std::span<const NamedCell> states, bool allow_nan) {
  Safetensors contents;
  for (const auto& [name, cell] : states) {
    const bool reserved = name.starts_with(reserved_prefix);
    if (reserved || !contents.tensors.emplace(name, HostArray{cell->type, read(*cell)}).second) {
      throw Error(ErrorCode::invalid_option, fmt::format("save: the name {} is {}", excerpt(name),
                                                         reserved ? "reserved for the format" : "used twice"));
    }
    if (allow_nan || !holds_nan(contents.tensors.at(name))) continue;
    throw Error(ErrorCode::not_finite,
                fmt::format("save: {} holds NaN, so nothing is saved. Set allow_nan to save it all the same", name));
  }
  return contents;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
