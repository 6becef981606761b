// The members of a zip archive, as its central directory lists them. This header needs zlib.
#pragma once

#include <fusegrad/io/inflate.hpp>
#include <fusegrad/io/stored.hpp>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class ZipArchive : Pinned {
 public:
  struct Member {
    std::string_view name;
    std::string_view packed;
    std::uint64_t size;
    std::uint64_t checksum;
    bool is_deflated;
  };

  /// Reads all of the file.
  explicit ZipArchive(InputFile& file) : file_(&file), bytes_(file.read_text(file.remaining(), "the archive")) {
    const std::size_t end = bytes_.rfind("PK\5\6");
    if (end == std::string::npos) file.fail("it is cut short, or no zip archive: it does not end in a directory");
    std::uint64_t count = number(end + 10, 2);
    std::uint64_t at = number(end + 16, 4);
    if (end >= 20 && part(end - 20, 4) == "PK\6\7") {  // where the 64-bit form of that record lies
      const std::uint64_t record = require_record(number(end - 12, 8), "PK\6\6");
      count = number(record + 32, 8);
      at = number(record + 48, 8);
    }
    for (; count > 0; --count) {
      members_.push_back(member_at(require_record(at, "PK\1\2")));
      at += 46 + number(at + 28, 2) + number(at + 30, 2) + number(at + 32, 2);
    }
  }

  [[nodiscard]] std::uint64_t size() const { return bytes_.size(); }
  [[nodiscard]] const std::vector<Member>& members() const { return members_; }

  /// Never more than the member's `size`.
  [[nodiscard]] std::string unpack(const Member& member) const {
    const auto refuse = [&] { file_->fail(fmt::format("its member {} is damaged", excerpt(member.name))); };
    std::string bytes;
    const auto take = [&](std::string_view piece) {
      if (piece.size() > member.size - bytes.size()) refuse();
      if (piece.size() > bytes.capacity() - bytes.size()) bytes.reserve(member.size);
      bytes += piece;
    };
    member.is_deflated ? inflate_all(*file_, member.packed, Packing::deflate, take) : take(member.packed);
    if (bytes.size() != member.size ||
        crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.checksum)
      refuse();
    return bytes;
  }

 private:
  [[nodiscard]] std::string_view part(std::uint64_t at, std::uint64_t count) const {
    if (at > bytes_.size() || count > bytes_.size() - at)
      file_->fail("it is cut short or damaged: its directory points past its end");
    return std::string_view(bytes_).substr(at, count);
  }

  [[nodiscard]] std::uint64_t number(std::uint64_t at, std::size_t width) const {
    return little_endian(part(at, width));
  }

  [[nodiscard]] std::uint64_t require_record(std::uint64_t at, std::string_view signature) const {
    if (part(at, signature.size()) != signature) file_->fail("its zip directory is damaged");
    return at;
  }

  [[nodiscard]] Member member_at(std::uint64_t entry) const {
    const std::string_view name = part(entry + 46, number(entry + 28, 2));
    const std::uint64_t method = number(entry + 10, 2);
    if ((number(entry + 8, 2) & 1U) != 0) file_->fail(fmt::format("its member {} is encrypted", excerpt(name)));
    if (method != 0 && method != Z_DEFLATED)
      file_->fail(
          fmt::format("its member {} is packed by method {}, and only deflate is supported", excerpt(name), method));

    // Those of the size, the packed size and the offset that need 64 bits are in the extra field of type 1.
    std::uint64_t wide = entry + 46 + name.size();
    const std::uint64_t extra_end = wide + number(entry + 30, 2);
    while (wide < extra_end && number(wide, 2) != 1) wide += 4 + number(wide + 2, 2);
    std::array<std::uint64_t, 3> values{number(entry + 24, 4), number(entry + 20, 4), number(entry + 42, 4)};
    for (std::uint64_t next = wide + 4; std::uint64_t& value : values) {
      if (value == 0xffffffff && wide < extra_end) value = number(std::exchange(next, next + 8), 8);
    }
    const std::uint64_t header = require_record(values[2], "PK\3\4");
    const std::uint64_t start = header + 30 + number(header + 26, 2) + number(header + 28, 2);
    return {name, part(start, values[1]), values[0], number(entry + 16, 4), method == Z_DEFLATED};
  }

  const InputFile* file_;
  std::string bytes_;
  std::vector<Member> members_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
