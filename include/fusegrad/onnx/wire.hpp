// The fields of a protocol buffer, whatever their wire types are. protozero only asserts that those are as expected.
#pragma once

#include <concepts>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <protozero/pbf_reader.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx {

/// One field of a message. Its members throw a `protozero::exception` if it is not of their kind.
class Field {
 public:
  /// Takes the next one from a reader of `message`.
  Field(protozero::pbf_reader& reader, std::string_view message) {
    const std::size_t start = message.size() - reader.length();
    reader.next();
    tag_ = reader.tag();
    wire_ = reader.wire_type();
    std::size_t length = wire_ == Wire::fixed32 ? 4 : 8;
    if (wire_ == Wire::varint) {
      integer_ = reader.get_int64();
    } else if (wire_ == Wire::length_delimited) {
      length = reader.get_view().size();
    } else {
      reader.skip();
    }
    whole_ = message.substr(start, message.size() - reader.length() - start);
    if (wire_ != Wire::varint) bytes_ = whole_.substr(whole_.size() - length);
  }

  [[nodiscard]] std::uint32_t tag() const { return tag_; }
  /// With its tag, to be written again.
  [[nodiscard]] std::string_view whole() const { return whole_; }

  [[nodiscard]] std::int64_t integer() const {
    require(wire_ == Wire::varint);
    return integer_;
  }
  /// A string, or a message.
  [[nodiscard]] std::string_view text() const {
    require(wire_ == Wire::length_delimited);
    return bytes_;
  }
  /// One real of this width, or a packed list of them.
  [[nodiscard]] std::string_view reals(std::size_t width) const {
    require(wire_ != Wire::varint && bytes_.size() % width == 0);
    return bytes_;
  }
  /// One integer, or a packed list of them.
  void for_each_integer(const std::invocable<std::int64_t> auto& visit) const {
    if (wire_ == Wire::varint) {
      visit(integer_);
      return;
    }
    const char* next = text().data();
    for (const char* const end = next + bytes_.size(); next != end;)
      visit(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
  }

 private:
  using Wire = protozero::pbf_wire_type;

  static void require(bool holds) {
    if (!holds) throw protozero::unknown_pbf_wire_type_exception();
  }

  std::uint32_t tag_ = 0;
  Wire wire_ = Wire::unknown;
  std::int64_t integer_ = 0;
  std::string_view bytes_;
  std::string_view whole_;
};

void for_each_field(std::string_view message, const std::invocable<const Field&> auto& visit) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.length() > 0;)
    visit(Field(reader, message));
}

/// The last string or message with this tag. Empty if there is none.
inline std::string_view text_field(std::string_view message, std::uint32_t tag) {
  std::string_view text;
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == tag) text = field.text();
  });
  return text;
}

/// The last integer with this tag, or `absent`.
inline std::int64_t integer_field(std::string_view message, std::uint32_t tag, std::int64_t absent = 0) {
  for_each_field(message, [&](const Field& field) {
    if (field.tag() == tag) absent = field.integer();
  });
  return absent;
}

/// An entry of metadata.
struct Property {
  explicit Property(const Field& field) : key(text_field(field.text(), 1)), value(text_field(field.text(), 2)) {}

  std::string_view key;
  std::string_view value;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::onnx
