#include "tokenizer.hpp"

#include <unicode/regex.h>
#include <unicode/unistr.h>
#include <unicode/utext.h>

#include <algorithm>
#include <common/json.hpp>
#include <common/text.hpp>
#include <set>
#include <stdexcept>

namespace gpt2 {
namespace {

constexpr std::string_view end_mark = "<|endoftext|>";

/// In the files a visible character of Latin-1 stands for its own byte, and those from U+0100 on for the others.
std::string bytes_of(const std::string& written) {
  static const std::map<char16_t, char> meanings = [] {
    std::map<char16_t, char> table;
    char16_t spare = 0x100;
    for (char16_t byte = 0; byte < 0x100; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      table[visible ? byte : spare++] = static_cast<char>(byte);
    }
    return table;
  }();
  const icu::UnicodeString characters = icu::UnicodeString::fromUTF8(written);
  std::string bytes;
  for (int i = 0; i < characters.length(); ++i) {
    if (!meanings.contains(characters[i])) throw std::runtime_error('"' + written + "\" spells no bytes");
    bytes += meanings.at(characters[i]);
  }
  return bytes;
}

/// The stretches that no token crosses: an English ending, or a run of one kind of character with the space before it.
std::vector<std::string_view> words_of(std::string_view text) {
  UErrorCode status = U_ZERO_ERROR;
  icu::RegexMatcher word(
      uR"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{L}\p{N}\p{WSpace}]+))"
      uR"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)",
      0, status);
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the length follows
  const icu::LocalUTextPointer source(utext_openUTF8(nullptr, text.data(), std::ssize(text), &status));
  std::vector<std::string_view> words;
  if (U_SUCCESS(status) != 0) word.reset(source.getAlias());
  while (word.find(status) != 0)
    words.emplace_back(text.data() + word.start64(status), text.data() + word.end64(status));
  if (U_FAILURE(status) != 0) throw std::runtime_error(std::string("the text cannot be split: ") + u_errorName(status));
  return words;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  example::read_json(folder / "vocab.json", [&](const nlohmann::json& vocabulary) {
    spellings_.resize(vocabulary.size());
    for (const auto& [written, number] : vocabulary.items()) {
      if (!number.is_number_unsigned() || number >= size() || !decode(number).empty()) {
        throw std::runtime_error('"' + written + "\" has the number " + number.dump() + ", which is not free");
      }
      tokens_[spellings_[number] = bytes_of(written)] = number;
    }
    for (int byte = 0; byte < 0x100; ++byte) {
      if (tokens_.contains({static_cast<char>(byte)})) continue;
      throw std::runtime_error("the byte " + std::to_string(byte) + " has no token");
    }
    end_of_text_ = token_of(std::string(end_mark));
  });
  read_merges(folder / "merges.txt");
}

int Tokenizer::token_of(const std::string& bytes) const {
  const auto found = tokens_.find(bytes);
  if (found == tokens_.end()) throw std::runtime_error("the vocabulary lacks \"" + bytes + '"');
  return found->second;
}

void Tokenizer::read_merges(const std::filesystem::path& path) {
  const std::vector<std::string> lines = example::read_lines(path);
  std::set<int> made{end_of_text_};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty() || (i == 0 && lines[i].starts_with("#version"))) continue;
    try {
      const std::size_t gap = lines[i].find(' ');
      if (gap == std::string::npos) throw std::runtime_error("it has no two tokens with a space between them");
      const std::string left = bytes_of(lines[i].substr(0, gap));
      const std::string right = bytes_of(lines[i].substr(gap + 1));
      const int token = *made.insert(token_of(left + right)).first;
      merges_.try_emplace({token_of(left), token_of(right)}, Merge{i, token});
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(path.string() + ", line " + std::to_string(i + 1) + ": " +
                               example::printable(error.what()));
    }
  }
  if (made.size() + 0x100 < size()) throw std::runtime_error(path.string() + " has too few merges for the vocabulary");
}

void Tokenizer::encode_word(std::string_view word, std::vector<int>& tokens) const {
  std::map<std::size_t, int> parts;  // by their first byte
  for (std::size_t at = 0; at < word.size(); ++at) parts[at] = token_of({word[at]});
  const auto merge_at = [&](std::size_t at) -> const Merge* {
    const auto next = parts.upper_bound(at);
    if (!parts.contains(at) || next == parts.end()) return nullptr;
    const auto found = merges_.find({parts.at(at), next->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  std::set<std::pair<std::size_t, std::size_t>> due;  // ranks and places, some of them outdated
  const auto offer = [&](std::size_t at) {
    if (const Merge* merge = merge_at(at)) due.emplace(merge->rank, at);
  };
  for (std::size_t at = 0; at < word.size(); ++at) offer(at);
  while (!due.empty()) {
    const auto [rank, at] = due.extract(due.begin()).value();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    parts[at] = merge->token;
    parts.erase(parts.upper_bound(at));
    offer(at);
    if (at > 0) offer(std::prev(parts.find(at))->first);
  }
  for (const auto& [at, token] : parts) tokens.push_back(token);
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  std::vector<int> tokens;
  while (true) {
    const std::size_t mark = text.find(end_mark);
    for (const std::string_view word : words_of(text.substr(0, mark))) encode_word(word, tokens);
    if (mark == std::string_view::npos) return tokens;
    tokens.push_back(end_of_text_);
    text.remove_prefix(mark + end_mark.size());
  }
}

}  // namespace gpt2
