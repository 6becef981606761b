#include "spelling.hpp"

#include <fusegrad/core/format.hpp>
#include <vector>

namespace fusegrad::codegen {
namespace {

constexpr std::string_view reserved =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t class"
    " co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype "
    "default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this"
    " thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t"
    " restrict typeof_unqual while xor xor_eq"
    " assert complex errno far i386 linux major max min minor near offsetof stderr stdin stdout unix ";

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

/// The runs of ASCII letters and digits, in lower case. The first begins with a letter.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const char c : name) {
    if (is_digit(c) || is_lower(c) || is_upper(c)) {
      words.back() += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  if (words.empty() || is_digit(words.front().front())) words.insert(words.begin(), "x");
  return words;
}

}  // namespace

std::string literal(std::string_view text) {
  std::string spelled = "\"";
  for (const char c : text) {
    if (c == '\n') {
      spelled += "\\n";
    } else if (c == '"' || c == '\\' || (c == '?' && spelled.back() == '?')) {  // two question marks open a trigraph
      spelled += {'\\', c};
    } else if (c < ' ' || c > '~') {
      spelled += fmt::format("\\{:03o}", static_cast<unsigned char>(c));  // unlike \x, it cannot swallow what follows
    } else {
      spelled += c;
    }
  }
  return spelled + '"';
}

std::string Scope::snake_case(std::string_view name) {
  return claim(fmt::format("{}", fmt::join(words_of(name), "_")));
}

std::string Scope::camel_case(std::string_view name) {
  std::string joined;
  for (std::string& word : words_of(name)) {
    if (is_lower(word.front())) word.front() = static_cast<char>(word.front() - 'a' + 'A');
    joined += word;
  }
  return claim(joined);
}

std::string Scope::claim(const std::string& wanted) {
  std::string name = reserved.find(' ' + wanted + ' ') == std::string_view::npos ? wanted : wanted + '_';
  for (int count = 2; !taken_.insert(name).second; ++count) name = fmt::format("{}_{}", wanted, count);
  return name;
}

}  // namespace fusegrad::codegen
