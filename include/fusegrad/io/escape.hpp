// Users' text may hold any bytes. In the files that we write it stays text.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// One field. What a spreadsheet would run as a formula gets an apostrophe in front.
inline std::string csv_text(std::string_view text) {
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return field.find_first_of(",;|\"\t\r\n ") == std::string::npos ? field : '"' + field + '"';
}

/// The bytes of the first character, or 0 unless it is UTF-8 that XML allows and no control character.
inline std::size_t xml_character_bytes(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return lead >= ' ' ? 1 : 0;
  if (length == 1 || length > std::min<std::size_t>(4, text.size())) return 0;
  std::uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if (std::countl_one(static_cast<std::uint8_t>(next)) != 1) return 0;
    code = (code << 6U) | (static_cast<std::uint8_t>(next) & 0x3FU);
  }
  const bool allowed = length == 2   ? code >= 0x80
                       : length == 3 ? (code >= 0x800 && code < 0xD800) || (code >= 0xE000 && code < 0xFFFE)
                                     : code >= 0x10000 && code < 0x110000;
  return allowed ? length : 0;
}

/// The content of an element. A byte that XML cannot hold becomes the replacement character.
inline std::string xml_text(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, xml_character_bytes(text));
    escaped += character.empty()  ? "&#xFFFD;"
               : character == "<" ? "&lt;"
               : character == ">" ? "&gt;"
               : character == "&" ? "&amp;"
                                  : character;
    text.remove_prefix(std::max<std::size_t>(character.size(), 1));
  }
  return escaped;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
