// Reading and replacing files, with errors that name them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Throws `bad_file`, as in `read "a.npy": it is cut short`.
[[noreturn]] FUSEGRAD_FUNC void file_error(std::string_view verb, const std::filesystem::path& path,
                                           std::string_view why);

/// Text from a file, in quotes and fit for a message: short, and on one line.
FUSEGRAD_FUNC std::string excerpt(std::string_view text);

/// Whether the file is the user's or the administrator's, and not open for everyone to write.
FUSEGRAD_FUNC bool is_own_file(const std::filesystem::path& path);

/// A regular file, read from front to back. No read allocates more than the file holds, whatever a header claims.
class InputFile {
 public:
  FUSEGRAD_FUNC explicit InputFile(std::filesystem::path path);

  [[noreturn]] void fail(std::string_view why) const { file_error("read", path_, why); }
  [[nodiscard]] std::uint64_t remaining() const { return remaining_; }

  /// `what` names the bytes, should there be too few.
  FUSEGRAD_FUNC std::vector<std::byte> read(std::uint64_t count, std::string_view what);
  FUSEGRAD_FUNC std::string read_text(std::uint64_t count, std::string_view what);
  FUSEGRAD_FUNC std::uint64_t read_little_endian(std::size_t width, std::string_view what);
  /// Up to `count` of the next bytes, which stay unread.
  FUSEGRAD_FUNC std::string peek(std::uint64_t count);

 private:
  FUSEGRAD_FUNC std::size_t claim(std::uint64_t count, std::string_view what);
  FUSEGRAD_FUNC void fill(std::span<std::byte> bytes);

  std::filesystem::path path_;
  std::ifstream stream_;
  std::uint64_t remaining_ = 0;
};

enum class Readers : std::uint8_t {
  usual,  ///< Those of the old file, or else those of any new one.
  owner,
};

/// A draft beside a file, which takes that file's place once it is whole and on the disk. Until then, and after any
/// failure, the old file is untouched. A link is followed.
class AtomicFile : Pinned {
 public:
  FUSEGRAD_FUNC explicit AtomicFile(std::filesystem::path path, Readers readers = Readers::usual);
  FUSEGRAD_FUNC ~AtomicFile();

  /// Whether a file has the name of a draft, which a process that is killed leaves behind.
  FUSEGRAD_FUNC static bool is_draft(const std::filesystem::path& path);

  [[noreturn]] void fail(std::string_view why) const { file_error("write", path_, why); }

  FUSEGRAD_FUNC void write(std::span<const std::byte> bytes);
  void write_text(std::string_view text) { write(std::as_bytes(std::span(text))); }
  FUSEGRAD_FUNC void write_little_endian(std::uint64_t value, std::size_t width);
  /// The last call.
  FUSEGRAD_FUNC void commit();

 private:
  FUSEGRAD_FUNC void require(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::FILE* file_ = nullptr;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/core/file-inl.hpp>
#endif
