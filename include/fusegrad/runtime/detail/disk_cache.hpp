// Built programs on the disk, a file for each. No fault of the disk is an error here: the program is built again.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <optional>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// An entry is a header with the whole key, the binary's checksum, and the binary. It appears by a rename, so any
/// number of processes may share a folder.
class DiskCache {
 public:
  DiskCache(std::filesystem::path folder, std::uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  /// None if it is turned off, or if no folder is named and it is not `wanted`.
  static std::optional<DiskCache> from_environment(bool wanted) {
    const std::string_view named = environment("FUSEGRAD_CACHE");
    const std::filesystem::path folder = !named.empty() ? named : wanted ? usual_folder() : "";
    if (folder.empty() || named == "off") return std::nullopt;
    return DiskCache(folder, std::uint64_t{limit_in_mebibytes()} << 20U);
  }

  [[nodiscard]] std::optional<std::string> load(std::string_view key) const try {
    if (!is_own_file(path_of(key))) return std::nullopt;  // entries are code that will be run
    InputFile file(path_of(key));
    const std::string header = header_of(key);
    if (file.remaining() > max_bytes_ || file.read_text(header.size(), "the key") != header) return std::nullopt;
    const std::uint64_t checksum = file.read_little_endian(checksum_bytes, "the checksum");
    std::string binary = file.read_text(file.remaining(), "the binary");
    if (binary.empty() || hash_of(binary) != checksum) return std::nullopt;
    std::error_code ignored;
    last_write_time(path_of(key), Clock::now(), ignored);
    return binary;
  } catch (const Error&) {
    return std::nullopt;
  }

  void store(std::string_view key, std::string_view binary) const try {
    const std::string header = header_of(key);
    if (header.size() + checksum_bytes + binary.size() > max_bytes_) return;
    std::error_code ignored;
    if (create_directories(folder_, ignored)) permissions(folder_, std::filesystem::perms::owner_all, ignored);
    AtomicFile file(path_of(key), Readers::owner);
    file.write_text(header);
    file.write_little_endian(hash_of(binary), checksum_bytes);
    file.write_text(binary);
    file.commit();
    trim();
  } catch (const Error&) {
    return;
  }

  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const {
    return folder_ / fmt::format("{:016x}{}", hash_of(key), extension);
  }

 private:
  using Clock = std::filesystem::file_time_type::clock;

  static constexpr std::string_view extension = ".fusegrad-kernels";
  static constexpr std::size_t checksum_bytes = 8;

  static std::string header_of(std::string_view key) {
    return fmt::format("fusegrad kernels 2\n{}\n{}", key.size(), key);
  }

  static std::filesystem::path usual_folder() {
    for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", ""), {"LOCALAPPDATA", ""}, {"HOME", ".cache"}}) {
      const std::filesystem::path base = environment(variable);
      if (base.is_absolute()) return base / below / "fusegrad";
    }
    return {};
  }

  static std::uint32_t limit_in_mebibytes() {
    const std::string_view text = environment("FUSEGRAD_CACHE_MIB");
    std::uint32_t limit = 256;
    if (text.empty()) return limit;
    const auto [end, error] = std::from_chars(&text.front(), &text.back() + 1, limit);
    if (error == std::errc() && end == &text.back() + 1) return limit;
    throw Error(ErrorCode::invalid_option,
                fmt::format("FUSEGRAD_CACHE_MIB is {}, and must be a whole number", excerpt(text)));
  }

  /// Removes the entries that were used longest ago, and the drafts of processes that were killed. The folder may be
  /// the user's, so any other file stays.
  void trim() const {
    struct Entry {
      Clock::time_point used;
      std::uint64_t bytes;
      std::filesystem::path path;
    };
    std::vector<Entry> entries;
    std::error_code error;
    std::error_code gone;  // another process may be trimming too
    for (std::filesystem::directory_iterator file(folder_, error), end; !error && file != end; file.increment(error)) {
      Entry entry{file->last_write_time(gone), file->file_size(gone), file->path()};
      if (gone) continue;
      if (AtomicFile::is_draft(entry.path) && Clock::now() - entry.used > std::chrono::days(1))
        remove(entry.path, gone);
      if (entry.path.extension() == extension) entries.push_back(std::move(entry));
    }
    std::ranges::sort(entries, std::greater(), &Entry::used);
    for (std::uint64_t total = 0; const Entry& entry : entries) {
      total += entry.bytes;
      if (total > max_bytes_) remove(entry.path, gone);
    }
  }

  std::filesystem::path folder_;
  std::uint64_t max_bytes_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
