#include <cmath>
#include <gpt2/tokenizer.hpp>
#include <nlohmann/json.hpp>
#include <resnet18/preprocess.hpp>
#include <support/files.hpp>

namespace {

using Tokens = std::vector<int>;

/// Each byte is the token of its own value, 256 ends a text, and the merges follow.
class SmallVocabulary : public support::Files {
 public:
  SmallVocabulary() {
    nlohmann::json vocabulary{{"<|endoftext|>", 256}};
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const int code = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173 ? spare++ : byte;
      const std::string two{static_cast<char>(0xC0 + (code / 64)), static_cast<char>(0x80 + (code % 64))};
      vocabulary[code < 128 ? std::string{static_cast<char>(code)} : two] = byte;
    }
    std::ofstream merges(folder / "merges.txt", std::ios::binary);
    merges << "#version: 0.2\r\n";
    // Ġ is a space. The two bytes of é are Ã and ©, and those of × are Ã and Ĺ.
    for (std::string merge : {"b c", "a b", "a a", "aa aa", "Ġ a", "Ġ Ġ", "Ã ©", "a Ã©", "a Ã", "a 1", "' s", "s a"}) {
      merges << merge << " \r\n";
      const std::size_t number = vocabulary.size();
      vocabulary[merge.erase(merge.find(' '), 1)] = number;
    }
    std::ofstream(folder / "vocab.json") << vocabulary;
  }
};

/// Red is `level` of the column, green of the row, and blue 51.
example::Picture painted(int width, int height, int (*level)(int)) {
  example::Picture picture{.width = width, .height = height};
  for (int at = 0; at < width * height; ++at) {
    for (const int value : {level(at % width), level(at / width), 51})
      picture.pixels.push_back(static_cast<std::uint8_t>(value));
  }
  return picture;
}

}  // namespace

TEST_CASE_FIXTURE(SmallVocabulary, "byte pairs merge in the order of their ranks, and only within words") {
  const gpt2::Tokenizer tokenizer(folder);
  CHECK(tokenizer.encode("abc") == Tokens{'a', 257});
  CHECK(tokenizer.encode("aaaaaaa") == Tokens{260, 259, 'a'});
  CHECK(tokenizer.encode("a1") == Tokens{'a', '1'});
  CHECK(tokenizer.encode("a'sa") == Tokens{'a', 267, 'a'});
  CHECK(tokenizer.encode("a   a  ") == Tokens{'a', 262, 261, 262});
  CHECK(tokenizer.encode("aé") == Tokens{264});
  CHECK(tokenizer.encode("a×") == Tokens{'a', 0xC3, 0x97});  // no letter, unlike é
  CHECK(tokenizer.encode("a<|endoftext|><|endoftext|>") == Tokens{'a', 256, 256});
  CHECK(tokenizer.encode("").empty());

  std::string text = "naïve 日本語 🙂";
  for (int byte = 255; byte >= 0; --byte) text += static_cast<char>(byte);
  text += std::string(20'000, 'a') + "\xF0\x9F";
  std::string decoded;
  for (const int token : tokenizer.encode(text)) decoded += tokenizer.decode(token);
  CHECK(decoded == text);
}

TEST_CASE_FIXTURE(SmallVocabulary, "a damaged vocabulary is refused with its file and its fault") {
  const auto refuses = [&](const char* file, const char* contents, const char* words) {
    std::ofstream(folder / file) << contents;
    CHECK_THROWS_WITH(gpt2::Tokenizer{folder}, doctest::Contains(words));
  };
  refuses("merges.txt", "b c\nx y\n", "merges.txt, line 2: the vocabulary lacks \"xy\"");
  refuses("merges.txt", "bc\n", "line 1: it has no two tokens");
  refuses("merges.txt", "b c\n", "too few merges");
  refuses("vocab.json", R"({"a": 0, "b": 0})", "vocab.json: \"b\" has the number 0");
  refuses("vocab.json", R"({"a": 7})", "the number 7");
  refuses("vocab.json", R"({"a": 0})", "the byte 0 has no token");
  refuses("vocab.json", R"({"a": )", "vocab.json: ");
}

TEST_CASE("a picture is cut to its centre, smoothed as it shrinks, and normalized") {
  constexpr std::size_t side = resnet::side;
  const resnet::Config config{.mean = {0, 0, 0.1F}, .deviation = {1 / 255.F, 1 / 255.F, 0.5F}};
  const auto line = [](const std::vector<float>& planes, std::size_t first, std::size_t step) {
    return support::Reals{planes.at(first), planes.at(first + step), planes.at(first + (100 * step))};
  };
  // A margin of 2.5 goes to the even number, as in Python.
  const std::vector<float> cut = resnet::preprocess(painted(229, 224, [](int at) { return at; }), config);
  support::expect_close(line(cut, 0, 1), {2, 3, 102});
  support::expect_close(line(cut, side * side, side), {0, 1, 100});
  support::expect_close({cut.at(2 * side * side), cut.back()}, {0.2, 0.2});

  const auto stripes = painted(672, 672, [](int at) { return at % 3 == 0 ? 240 : 0; });
  support::expect_close(line(resnet::preprocess(stripes, config), 10, 1), {80, 80, 80});
  const auto dot = painted(1, 1, [](int) { return 9; });
  support::expect_close(line(resnet::preprocess(dot, config), 0, 1), {9, 9, 9});
}
