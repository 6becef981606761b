// Which spellings of a label are one class.
#pragma once

#include <boost/locale/utf.hpp>
#include <fusegrad/io/caseless.hpp>
#include <fusegrad/io/csv_number.hpp>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

struct Label {
  Label(std::string_view text, char decimal) {
    namespace utf = boost::locale::utf;
    auto& [number, letters] = key;
    number = parse_number(text, decimal);
    if (number && std::abs(*number) < 0x1p53) return;  // longer ones, such as serial numbers, have been rounded
    for (std::size_t at = 0; at < text.size();) {
      const char* end = &text[at];
      utf::code_point letter = utf::utf_traits<char>::decode(end, &text.back() + 1);
      const bool is_utf8 = utf::is_valid_codepoint(letter);
      if (!is_utf8) letter = static_cast<unsigned char>(text[at]);
      at = is_utf8 ? static_cast<std::size_t>(end - text.data()) : at + 1;
      is_sure &= is_utf8;
      letters += caseless(letter);
    }
    is_sure &= letters.size() > 1;
  }

  /// The value, or else the caseless text. Labels with one key are one class.
  std::pair<std::optional<double>, std::u32string> key;
  /// Not for a single letter, whose case may be what is to be learnt, nor in a code page, whose letters are unknown.
  bool is_sure = true;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
