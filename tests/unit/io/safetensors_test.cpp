#include <fusegrad/io/safetensors.hpp>
#include <support/files.hpp>

namespace {

using namespace std::string_literals;

struct SafetensorsFiles : support::Files {
  [[nodiscard]] fg::Safetensors read(const std::string& header, const std::string& data = "") const {
    std::string length(8, '\0');
    for (std::size_t i = 0; i < 4; ++i) length[i] = static_cast<char>(header.size() >> (8 * i));
    return fg::read_safetensors(holding(length + header + data));
  }

  static std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                           const std::string& offsets) {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
  }

  [[nodiscard]] fg::HostArray one(const std::string& dtype, const std::string& shape, const std::string& data) const {
    return read("{" + entry("w", dtype, shape, "0," + std::to_string(data.size())) + "}", data).tensors.at("w");
  }

  void refused(std::string_view why, const std::string& members, const std::string& data = "") const {
    expect_bad_file(why, [&] { return read("{" + members + "}", data); });
  }
};

}  // namespace

TEST_CASE_FIXTURE(SafetensorsFiles, "safetensors elements are little-endian, after a header of any length") {
  CHECK(one("F32", "2", "\0\0\x80\x3f\0\0\0\xc0"s) == fg::HostArray::of(std::vector{1.F, -2.F}, {2}));
  CHECK(one("BF16", "3", "\x80\x3f\x49\xc0\x7f\x7f").to_vector<float>() == std::vector{1.F, -3.140625F, 0x1.fep127F});
  CHECK(one("F16", "4", "\x01\0\xff\x03\xff\x7b\0\xfc"s).to_vector<float>() ==
        std::vector{0x1p-24F, 0x3ffp-24F, 65504.F, -support::inf});
  CHECK(one("I8", "2", "\x7f\x80").to_vector<int>() == std::vector{127, -128});
  CHECK(one("I16", "", "\xfe\xff") == fg::HostArray::of(std::vector{-2}, {}));
  CHECK(one("U16", "1", "\xfe\xff").to_vector<int>() == std::vector{65534});
  CHECK(one("U64", "1", "\x05\0\0\0\0\0\0\0"s).to_vector<int>() == std::vector{5});
  CHECK(one("BOOL", "2", "\0\xff"s) == fg::HostArray::of(std::vector{false, true}, {2}));
  CHECK(one("F64", "0,3", "").type == fg::TensorType{{0, 3}, fg::ElementType::float64});
}

TEST_CASE_FIXTURE(SafetensorsFiles, "safetensors metadata are no tensor, and offsets decide the order") {
  for (const char* header : {"{}", R"({"__metadata__":{}}  )", R"({"__metadata__":null})"}) {
    CHECK(read(header) == fg::Safetensors{});
  }
  CHECK(read(R"({"__metadata__":{"a":"b"}})") == fg::Safetensors{.metadata = {{"a", "b"}}});
  const auto two = read("{" + entry("a", "U8", "1", "1,2") + "," + entry("b", "U8", "1", "0,1") + "}", "\x07\x09");
  CHECK(two.tensors.at("a").to_vector<int>() == std::vector{9});
  CHECK(two.tensors.at("b").to_vector<int>() == std::vector{7});
}

TEST_CASE_FIXTURE(SafetensorsFiles, "safetensors of every type come back, whatever the locale") {
  fg::Safetensors saved{.metadata = {{"note", "\"caf\xc3\xa9\"\n"}}};
  for (const fg::HostArray& array : support::arrays_of_every_type()) saved.tensors[to_string(array.type)] = array;
  saved.tensors["empty"] = fg::HostArray::of(std::vector<float>(), {0, 3});
  saved.tensors["long"] = fg::HostArray::of(std::vector(2000, 1234.5F), {2000});
  fg::write_safetensors(path, saved);
  const std::string plain = contents();

  const support::CommaLocale locale;
  fg::write_safetensors(path, saved);
  CHECK(contents() == plain);
  CHECK(fg::read_safetensors(path) == saved);
}

TEST_CASE_FIXTURE(SafetensorsFiles, "written safetensors are aligned") {
  fg::write_safetensors(path, {.tensors = {{"a", fg::HostArray::of(std::vector{true}, {})},
                                           {"b", fg::HostArray::of(std::vector{1.F}, {1})}}});
  CHECK(contents() == "\x70\0\0\0\0\0\0\0"s + R"({"a":{"data_offsets":[4,5],"dtype":"BOOL","shape":[]},)" +
                          R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[1]}}     )" + "\0\0\x80\x3f\x01"s);
}

TEST_CASE_FIXTURE(SafetensorsFiles, "a bad safetensors file is named with its fault") {
  const std::string byte = entry("a", "U8", "1", "0,1");
  expect_bad_file("no safetensors file", [&] { fg::read_safetensors(holding(std::string(9, '\1'))); });
  refused("not JSON", byte + ",");
  refused("\"a\" twice", byte + "," + byte, "x");
  refused("not a JSON object", R"("a":[1])");
  refused("no \"dtype\"", R"("a":{})");
  refused("other than text", R"("__metadata__":{"step":1})");
  refused("other than text", R"("__metadata__":{"step":{}})");
  refused("more than 1000 parts", R"("a":{"shape":)" + std::string(100'000, '['));
  refused("unsupported dtype \"F8_E4M3\"", entry("a", "F8_E4M3", "1", "0,1"), "x");
  refused("none negative", entry("a", "U8", "-1", "0,1"), "x");
  refused("takes 8 bytes, and its data_offsets are [0, 4]", entry("a", "F32", "2", "0,4"), "xxxx");
  refused("starts at offset 1, and the data before it end at 0", entry("a", "U8", "1", "1,2"), "xx");
  refused("starts at offset 0, and the data before it end at 1", byte + "," + entry("b", "U8", "1", "0,1"), "x");
  refused("goes on for 2 bytes", byte, "xxx");
  refused("takes 9000000000000 bytes, and 1 are left", entry("a", "U8", "9000000000000", "0,9000000000000"), "x");
  refused("2^56", entry("a", "U8", "0,4294967296,4294967296", "0,0"));
  refused("too large for int64", entry("a", "U64", "", "0,8"), std::string(8, '\xff'));

  CHECK(read("{" + byte + "}", "x").tensors.size() == 1);
  for (auto size = file_size(path); size-- > 0;) {
    resize_file(path, size);
    expect_bad_file("cut short", [&] { fg::read_safetensors(path); });
  }
}

TEST_CASE_FIXTURE(SafetensorsFiles, "what safetensors cannot hold leaves the old file whole") {
  const auto unwritten = [&](std::string_view why, const std::string& name, const fg::HostArray& array) {
    expect_bad_file(why, [&] { fg::write_safetensors(holding("old"), {.tensors = {{name, array}}}); });
    CHECK(contents() == "old");
    CHECK(file_count() == 1);
  };
  const auto scalar = fg::HostArray::of(std::vector{1}, {});
  unwritten("no tensor can have the name", "__metadata__", scalar);
  unwritten("UTF-8", "\xff", scalar);
  unwritten("do not make a float32[2]", "w", {{{2}}, scalar.bytes});
  unwritten("65 axes", "w", {{fg::Dims(65, 1)}, scalar.bytes});
}
