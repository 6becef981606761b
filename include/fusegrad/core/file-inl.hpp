#pragma once

#ifdef _WIN32
#include <io.h>
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cerrno>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <random>
#include <system_error>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

#ifdef _WIN32
FUSEGRAD_FUNC bool is_own_file(const std::filesystem::path&) { return true; }
inline std::FILE* create_new_file(const std::filesystem::path& path, Readers) { return _wfopen(path.c_str(), L"wbx"); }
inline bool sync_file(std::FILE* file) { return _commit(_fileno(file)) == 0; }
inline void sync_folder(const std::filesystem::path&) {}
#else
FUSEGRAD_FUNC bool is_own_file(const std::filesystem::path& path) {
  struct stat facts{};
  return ::lstat(path.c_str(), &facts) == 0 && (facts.st_uid == ::geteuid() || facts.st_uid == 0) &&
         (facts.st_mode & S_IWOTH) == 0;
}

inline std::FILE* create_new_file(const std::filesystem::path& path, Readers readers) {
  const int descriptor =
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, readers == Readers::owner ? 0600 : 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* const file = ::fdopen(descriptor, "wb");
  if (file == nullptr) ::close(descriptor);
  return file;
}

inline bool sync_file(std::FILE* file) { return ::fsync(::fileno(file)) == 0; }

/// Makes a rename outlast a power cut. Not every file system can, and one whole file is there either way.
inline void sync_folder(const std::filesystem::path& path) {
  const int folder = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}
#endif

FUSEGRAD_FUNC void file_error(std::string_view verb, const std::filesystem::path& path, std::string_view why) {
  const std::u8string name = path.u8string();
  throw Error(ErrorCode::bad_file, fmt::format("{} \"{}\": {}", verb, std::string(name.begin(), name.end()), why));
}

FUSEGRAD_FUNC std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 100;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("\"{}{}\"", shown, text.size() > longest ? "..." : "");
}

FUSEGRAD_FUNC InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path_, error);
  if (error) fail(error.message());
  if (!is_regular_file(status)) fail(is_directory(status) ? "it is a directory" : "it is not a regular file");
  // The size is that of the open file, since a writer may replace the one at this path at any moment.
  stream_.open(path_, std::ios::binary | std::ios::ate);
  const std::streamoff size = stream_.tellg();
  if (!stream_.seekg(0)) fail(std::generic_category().message(errno));
  remaining_ = static_cast<std::uint64_t>(size);
}

FUSEGRAD_FUNC std::size_t InputFile::claim(std::uint64_t count, std::string_view what) {
  if (count > remaining_) {
    fail(fmt::format("it is cut short: {} takes {} bytes, and {} are left", what, count, remaining_));
  }
  if (!std::in_range<std::ptrdiff_t>(count)) fail(fmt::format("{} is too large for this machine", what));
  remaining_ -= count;
  return static_cast<std::size_t>(count);
}

FUSEGRAD_FUNC void InputFile::fill(std::span<std::byte> bytes) {
  if (stream_.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) return;
  fail(stream_.eof() ? "it shrank while it was read" : std::generic_category().message(errno));
}

FUSEGRAD_FUNC std::vector<std::byte> InputFile::read(std::uint64_t count, std::string_view what) {
  std::vector<std::byte> bytes(claim(count, what));
  fill(bytes);
  return bytes;
}

FUSEGRAD_FUNC std::string InputFile::read_text(std::uint64_t count, std::string_view what) {
  std::string text(claim(count, what), '\0');
  fill(std::as_writable_bytes(std::span(text)));
  return text;
}

FUSEGRAD_FUNC std::uint64_t InputFile::read_little_endian(std::size_t width, std::string_view what) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; const std::byte byte : read(width, what)) {
    value |= std::to_integer<std::uint64_t>(byte) << (8 * i++);
  }
  return value;
}

FUSEGRAD_FUNC std::string InputFile::peek(std::uint64_t count) {
  std::string text = read_text(std::min(count, remaining_), "the start");
  stream_.seekg(-std::ssize(text), std::ios::cur);
  remaining_ += text.size();
  return text;
}

FUSEGRAD_FUNC AtomicFile::AtomicFile(std::filesystem::path path, Readers readers) : path_(std::move(path)) {
  std::error_code error;
  const std::filesystem::file_status old = std::filesystem::status(path_, error);
  if (exists(old) && !is_regular_file(old)) fail("it is there already, and is not a regular file");
  target_ = exists(old) ? canonical(path_, error) : absolute(path_, error);
  if (error) fail(error.message());
  draft_ = target_.parent_path() / fmt::format(".fusegrad-{:08x}.tmp", std::random_device()());
  // Whoever opened the draft before it had the permissions of the old file could go on reading it.
  file_ = create_new_file(draft_, exists(old) ? Readers::owner : readers);
  require(file_ != nullptr);
  if (exists(old) && readers == Readers::usual)
    permissions(draft_, old.permissions(), error);  // some file systems have none
}

FUSEGRAD_FUNC AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code ignored;
  if (!draft_.empty()) std::filesystem::remove(draft_, ignored);
}

FUSEGRAD_FUNC bool AtomicFile::is_draft(const std::filesystem::path& path) {
  return path.filename().u8string().starts_with(u8".fusegrad-") && path.extension() == ".tmp";
}

FUSEGRAD_FUNC void AtomicFile::require(bool succeeded) const {
  if (!succeeded) fail(std::generic_category().message(errno));
}

FUSEGRAD_FUNC void AtomicFile::write(std::span<const std::byte> bytes) {
  require(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

FUSEGRAD_FUNC void AtomicFile::write_little_endian(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i)
    require(std::fputc(static_cast<std::uint8_t>(value >> (8 * i)), file_) != EOF);
}

FUSEGRAD_FUNC void AtomicFile::commit() {
  require(std::fflush(file_) == 0 && sync_file(file_));
  require(std::fclose(std::exchange(file_, nullptr)) == 0);
  std::error_code error;
  std::filesystem::rename(draft_, target_, error);
  if (error) fail(error.message());
  draft_.clear();
  sync_folder(target_.parent_path());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
