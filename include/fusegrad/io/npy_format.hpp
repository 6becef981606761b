// An npy file is a magic string, a version, the length of its header, the header as a Python dict, and the elements.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/stored.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::npy {

inline constexpr std::string_view magic = "\x93NUMPY";
inline constexpr std::uint64_t max_header_bytes = std::uint64_t{1} << 20U;
inline constexpr std::array<StoredElement, 12> elements{{{"b1", ElementType::boolean, 1},
                                                         {"u1", ElementType::uint8, 1, false},
                                                         {"i4", ElementType::int32, 4},
                                                         {"u4", ElementType::uint32, 4, false},
                                                         {"i8", ElementType::int64, 8},
                                                         {"f2", ElementType::float16, 2},
                                                         {"f4", ElementType::float32, 4},
                                                         {"f8", ElementType::float64, 8},
                                                         {"i1", ElementType::int32, 1},
                                                         {"i2", ElementType::int32, 2},
                                                         {"u2", ElementType::int32, 2, false},
                                                         {"u8", ElementType::int64, 8, false}}};

struct Header {
  StoredArray stored;
  bool fortran_order;
};

/// Parses `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, with the keys in any order.
template <ByteSource Source>
class HeaderParser {
 public:
  HeaderParser(const Source& file, std::string_view text) : file_(file), rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Dims> shape;
    sequence("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) file_.fail("it holds records: save each field as an array of its own");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = boolean();
      } else if (key == "shape") {
        std::vector<std::uint64_t> sizes;
        sequence("(", ")", [&] { sizes.push_back(size()); });
        shape = checked_shape(file_, sizes, "the array");
      } else {
        file_.fail(fmt::format("its header has the unknown key {}", excerpt(key)));
      }
    });
    if (!descr || !fortran_order || !shape) file_.fail("its header lacks one of descr, fortran_order and shape");
    return {stored_as(*descr, *shape), *fortran_order};
  }

 private:
  [[nodiscard]] StoredArray stored_as(std::string_view descr, const Dims& shape) const {
    const StoredElement* element = find_element(elements, descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
    if (element == nullptr) {
      file_.fail(fmt::format("its elements are {}, and only bools, integers and reals of up to 64 bits are supported",
                             excerpt(descr)));
    }
    using std::endian;
    return {*element, shape, descr[0] == '<' ? endian::little : descr[0] == '>' ? endian::big : endian::native};
  }

  void sequence(std::string_view open, std::string_view close, const std::invocable auto& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (accept(",")) continue;
      expect(close);
      break;
    }
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) expected("a string");
    return std::exchange(rest_, rest_.substr(length + 1)).substr(0, length);
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) expected("True or False");
    return false;
  }

  std::uint64_t size() {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) expected("a size");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // as Python 2 wrote long integers
    return value;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(excerpt(token));
  }

  [[noreturn]] void expected(std::string_view what) const {
    file_.fail(fmt::format("its header needs {} at {}", what, excerpt(rest_)));
  }

  const Source& file_;
  std::string_view rest_;
};

Header read_header(ByteSource auto& file) {
  if (file.read_text(magic.size(), "the start of an npy file") != magic) {
    file.fail("it is no npy file: it does not start with \\x93NUMPY");
  }
  const std::uint64_t major = little_endian(file.read_text(1, "the version"));
  const std::uint64_t minor = little_endian(file.read_text(1, "the version"));
  if (major < 1 || major > 3 || minor != 0) {
    file.fail(fmt::format("it has version {}.{}, and only 1.0, 2.0 and 3.0 are known", major, minor));
  }
  const std::uint64_t length = little_endian(file.read_text(major == 1 ? 2 : 4, "the length of the header"));
  if (length > max_header_bytes) {
    file.fail(fmt::format("its header takes {} bytes, and the limit is {}", length, max_header_bytes));
  }
  return HeaderParser(file, file.read_text(length, "the header")).parse();
}

/// The bytes of an array that was stored with its first axis running fastest.
inline std::vector<std::byte> to_row_major(const HostArray& array) {
  const auto width = static_cast<std::size_t>(bytes_of(array.type.element));
  std::vector<std::byte> bytes(array.bytes.size());
  for (std::size_t from = 0; from < bytes.size() / width; ++from) {
    std::size_t rest = from;
    std::size_t to = 0;
    for (const Size axis : array.type.shape) {
      const auto size = static_cast<std::size_t>(axis.factor());
      to = (to * size) + (rest % size);
      rest /= size;
    }
    std::copy_n(&array.bytes[from * width], width, &bytes[to * width]);
  }
  return bytes;
}

/// All that is left of the file.
HostArray read_array(ByteSource auto& file) {
  const Header header = read_header(file);
  HostArray array = read_elements(file, header.stored, "the array");
  if (file.remaining() > 0) {
    file.fail(fmt::format("it goes on for {} bytes after the {} that its header announces", file.remaining(),
                          to_string(array.type)));
  }
  if (header.fortran_order) array.bytes = to_row_major(array);
  return array;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::npy
