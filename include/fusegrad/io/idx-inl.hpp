#pragma once

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/stored.hpp>
#include <memory>
#include <span>
#include <system_error>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

#ifdef _WIN32
inline gzFile open_gzip(const std::filesystem::path& path) { return gzopen_w(path.c_str(), "rb"); }
#else
inline gzFile open_gzip(const std::filesystem::path& path) { return gzopen(path.c_str(), "rb"); }
#endif

/// A plain or gzipped file, whose errors all name it.
class IdxStream {
 public:
  explicit IdxStream(const std::filesystem::path& path) : name_(path.string()), file_(open_gzip(path), gzclose) {
    if (!file_) fail(std::generic_category().message(errno));
  }

  [[noreturn]] void fail(std::string_view why) const {
    throw Error(ErrorCode::bad_file, fmt::format("read \"{}\": {}", name_, why));
  }

  /// Up to `count` bytes. Memory grows with what is really there, not with what a header claims.
  std::vector<std::byte> read(std::size_t count) {
    constexpr std::size_t piece = std::size_t{1} << 20U;
    std::vector<std::byte> bytes;
    while (bytes.size() < count) {
      const std::size_t done = bytes.size();
      bytes.resize(done + std::min(piece, count - done));
      const int got = gzread(file_.get(), &bytes[done], static_cast<unsigned>(bytes.size() - done));
      if (got < 0) fail(status() == Z_ERRNO ? std::generic_category().message(errno) : "its gzip data are damaged");
      bytes.resize(done + static_cast<std::size_t>(got));
      if (got == 0) break;
    }
    return bytes;
  }

  [[nodiscard]] bool is_packed() const { return gzdirect(file_.get()) == 0; }

  /// Also makes zlib compare its checksum.
  void require_end(const TensorType& type) {
    if (!read(1).empty()) fail(fmt::format("it goes on after the {} that its header announces", to_string(type)));
    if (status() != Z_OK) fail("it is cut short: the gzip checksum is missing");
  }

 private:
  int status() {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    return code;
  }

  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

inline const StoredElement& read_idx_element(IdxStream& stream, std::span<const std::byte> magic) {
  static constexpr std::array<StoredElement, 6> elements{{{"000008", ElementType::uint8, 1, false},
                                                          {"000009", ElementType::int32, 1},
                                                          {"00000b", ElementType::int32, 2},
                                                          {"00000c", ElementType::int32, 4},
                                                          {"00000d", ElementType::float32, 4},
                                                          {"00000e", ElementType::float64, 8}}};
  if (magic.size() < 4) stream.fail(fmt::format("it has {} bytes, too few for an IDX header", magic.size()));
  const auto byte = [&](std::size_t i) { return std::to_integer<std::uint8_t>(magic[i]); };
  const StoredElement* element = find_element(elements, fmt::format("{:02x}{:02x}{:02x}", byte(0), byte(1), byte(2)));
  if (element != nullptr) return *element;
  std::vector<std::byte> start = stream.read(file_kind_bytes);
  start.insert(start.begin(), magic.begin(), magic.end());
  if (const auto why = other_kind({reinterpret_cast<const char*>(start.data()), start.size()}, file_kind::idx))
    stream.fail(*why);
  stream.fail(fmt::format("it is no IDX file: it starts with the bytes {:02x} {:02x} {:02x} {:02x}", byte(0), byte(1),
                          byte(2), byte(3)));
}

inline Dims read_idx_shape(IdxStream& stream, std::size_t rank) {
  const std::vector<std::byte> bytes = stream.read(4 * rank);
  if (bytes.size() < 4 * rank) stream.fail(fmt::format("it is cut short inside the {} sizes of its header", rank));
  Dims shape(rank);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    shape[i / 4] = (shape[i / 4].factor() * 256) + std::to_integer<std::int64_t>(bytes[i]);
  }
  return shape;
}

/// A plain file needs no such test, since no more is allocated than it holds. A pipe has no size.
inline void refuse_bomb(const IdxStream& stream, const std::filesystem::path& path, const TensorType& type,
                        std::int64_t max_ratio) {
  constexpr std::int64_t harmless_bytes = std::int64_t{64} << 20;
  std::error_code no_size;
  const std::uintmax_t size = file_size(path, no_size);
  const std::int64_t bytes = byte_count(type).factor();
  if (no_size || !stream.is_packed() || bytes <= harmless_bytes) return;
  if (static_cast<double>(bytes) <= static_cast<double>(max_ratio) * static_cast<double>(size)) return;
  stream.fail(fmt::format("its header announces {}, which is more than max_ratio = {} times its {} bytes",
                          to_string(type), max_ratio, size));
}

}  // namespace detail

FUSEGRAD_FUNC HostArray read_idx(const std::filesystem::path& path, const IdxOptions& options) {
  detail::IdxStream stream(path);
  const std::vector<std::byte> magic = stream.read(4);
  const detail::StoredElement& element = detail::read_idx_element(stream, magic);
  const TensorType type{detail::read_idx_shape(stream, std::to_integer<std::size_t>(magic[3])), element.read_as};

  // Empty axes count as 1 here, so that no later product of the sizes can overflow.
  std::int64_t room = options.max_bytes / bytes_of(type.element);
  for (const Size size : type.shape) room /= std::max<std::int64_t>(size.factor(), 1);
  if (room < 1) {
    stream.fail(fmt::format("its header announces {}, more than max_bytes = {}", to_string(type), options.max_bytes));
  }
  detail::refuse_bomb(stream, path, type, options.max_ratio);

  const std::size_t wanted = static_cast<std::size_t>(element_count(type.shape).factor()) * element.bytes;
  std::vector<std::byte> bytes = stream.read(wanted);
  if (bytes.size() < wanted) {
    stream.fail(
        fmt::format("it is cut short: {} takes {} bytes, and it has {}", to_string(type), wanted, bytes.size()));
  }
  stream.require_end(type);
  return detail::to_host_array({element, type.shape, std::endian::big}, std::move(bytes));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
