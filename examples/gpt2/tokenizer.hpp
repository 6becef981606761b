// GPT-2's byte-pair encoding.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gpt2 {

class Tokenizer {
 public:
  /// From the folder's vocab.json and merges.txt.
  explicit Tokenizer(const std::filesystem::path& folder);

  /// Any bytes have tokens, whether they are UTF-8 or not.
  [[nodiscard]] std::vector<int> encode(std::string_view text) const;
  /// Its bytes, which may be a part of a character.
  [[nodiscard]] const std::string& decode(int token) const { return spellings_.at(static_cast<std::size_t>(token)); }

  [[nodiscard]] std::size_t size() const { return spellings_.size(); }
  [[nodiscard]] int end_of_text() const { return end_of_text_; }

 private:
  struct Merge {
    std::size_t rank;  ///< The lowest goes first.
    int token;
  };

  [[nodiscard]] int token_of(const std::string& bytes) const;
  void read_merges(const std::filesystem::path& path);
  void encode_word(std::string_view word, std::vector<int>& tokens) const;

  std::vector<std::string> spellings_;
  std::unordered_map<std::string, int> tokens_;
  std::map<std::pair<int, int>, Merge> merges_;
  int end_of_text_ = 0;
};

}  // namespace gpt2
