// Unpacks gzip files and the members of zip archives. This header needs zlib.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A file may grow to `harmless_bytes` whatever its size, and beyond that only by `max_ratio`, unlike a zip bomb.
struct UnpackLimits {
  static constexpr std::int64_t harmless_bytes = std::int64_t{64} << 20;

  std::int64_t max_bytes;
  std::int64_t max_ratio;

  void require(const InputFile& file, std::uint64_t packed, std::uint64_t unpacked) const {
    if (std::cmp_greater(unpacked, max_bytes)) file.fail(fmt::format("unpacked, it is over max_bytes = {}", max_bytes));
    if (unpacked > harmless_bytes &&
        static_cast<double>(unpacked) > static_cast<double>(max_ratio) * static_cast<double>(packed))
      file.fail(fmt::format("unpacked, it is more than max_ratio = {} times its {} bytes", max_ratio, packed));
  }
};

enum class Packing : std::int8_t { deflate = -MAX_WBITS, gzip = 16 + MAX_WBITS };

/// Gives `take` the unpacked bytes, a piece at a time. Several gzip members are one text, as for `gunzip`.
void inflate_all(const InputFile& file, std::string_view packed, Packing packing,
                 const std::invocable<std::string_view> auto& take) {
  constexpr std::size_t piece_bytes = std::size_t{1} << 16U;
  z_stream stream{};
  if (inflateInit2(&stream, static_cast<int>(packing)) != Z_OK) file.fail("zlib cannot start");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  std::string piece(piece_bytes, '\0');
  for (int status = Z_OK; status != Z_STREAM_END || (packing == Packing::gzip && !packed.empty());) {
    if (status == Z_STREAM_END) inflateReset(&stream);
    const std::size_t offered = std::min(packed.size(), piece_bytes);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece_bytes;
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) file.fail("it is cut short inside its packed data");
    if (status != Z_OK && status != Z_STREAM_END) file.fail("its packed data are damaged");
    packed.remove_prefix(offered - stream.avail_in);
    take(std::string_view(piece).substr(0, piece_bytes - stream.avail_out));
  }
}

/// The rest of the file. It is unpacked once just to be measured, so that a bomb takes no memory.
inline std::string gunzip(InputFile& file, const UnpackLimits& limits) {
  const std::string packed = file.read_text(file.remaining(), "the packed text");
  std::uint64_t size = 0;
  inflate_all(file, packed, Packing::gzip,
              [&](std::string_view piece) { limits.require(file, packed.size(), size += piece.size()); });
  std::string text;
  text.reserve(size);
  inflate_all(file, packed, Packing::gzip, [&](std::string_view piece) { text += piece; });
  return text;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
