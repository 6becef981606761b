// A file is a zip archive with an npy file for each array.
#pragma once

#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/io/npy_format.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/zip.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::npz {

/// An unpacked member, to be read like a file.
class MemberBytes {
 public:
  MemberBytes(const InputFile& archive, std::string_view name, std::string_view bytes)
      : archive_(&archive), name_(name), rest_(bytes) {}

  [[noreturn]] void fail(std::string_view why) const {
    archive_->fail(fmt::format("the array {}: {}", excerpt(name_), why));
  }
  [[nodiscard]] std::uint64_t remaining() const { return rest_.size(); }

  std::vector<std::byte> read(std::uint64_t count, std::string_view what) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(read_text(count, what)));
    return {bytes.begin(), bytes.end()};
  }
  std::string_view read_text(std::uint64_t count, std::string_view what) {
    if (count > rest_.size())
      fail(fmt::format("it is cut short: {} takes {} bytes, and {} are left", what, count, rest_.size()));
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

 private:
  const InputFile* archive_;
  std::string_view name_;
  std::string_view rest_;
};

/// By their names without ".npy". An archive that was packed again on macOS also has notes of that system.
inline std::map<std::string_view, const ZipArchive::Member*> arrays_in(const InputFile& file,
                                                                       const ZipArchive& archive) {
  constexpr std::string_view suffix = ".npy";
  std::map<std::string_view, const ZipArchive::Member*> arrays;
  for (const ZipArchive::Member& member : archive.members()) {
    if (!member.name.ends_with(suffix) || member.name.starts_with("__MACOSX/")) continue;
    if (!arrays.emplace(member.name.substr(0, member.name.size() - suffix.size()), &member).second)
      file.fail(fmt::format("it holds {} twice", excerpt(member.name)));
  }
  if (arrays.empty() && !archive.members().empty()) file.fail("it is a zip archive without npy files");
  return arrays;
}

}  // namespace detail::npz

FUSEGRAD_FUNC std::map<std::string, HostArray, std::less<>> read_npz(const std::filesystem::path& path,
                                                                     const NpzOptions& options) {
  detail::InputFile file(path);
  const std::optional<detail::FileKind> kind = detail::kind_of_file(file.peek(detail::file_kind_bytes));
  if (kind && kind->name != detail::file_kind::zip.name) detail::require_kind(file, detail::file_kind::npz);
  const detail::ZipArchive archive(file);
  auto members = detail::npz::arrays_in(file, archive);
  for (const std::string& name : options.only) {
    if (!members.contains(name)) file.fail(fmt::format("it has no array {}", detail::excerpt(name)));
  }
  std::erase_if(members, [&](const auto& member) {
    return !options.only.empty() && std::ranges::count(options.only, member.first) == 0;
  });

  const detail::UnpackLimits limits{options.max_bytes, options.max_ratio};
  std::uint64_t total = 0;
  for (const auto& [name, member] : members) {
    limits.require(file, archive.size(), member->size);  // alone first, so that the total cannot wrap
    limits.require(file, archive.size(), total += member->size);
  }
  std::map<std::string, HostArray, std::less<>> arrays;
  for (const auto& [name, member] : members) {
    const std::string bytes = archive.unpack(*member);
    detail::npz::MemberBytes source(file, name, bytes);
    arrays.emplace(name, detail::npy::read_array(source));
  }
  return arrays;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
