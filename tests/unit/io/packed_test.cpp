// Files that come packed or in several parts: npz, gzipped CSV, and safetensors in shards.
#include <zlib.h>

#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <support/files.hpp>

namespace {

struct PackedFiles : support::Files {
  [[nodiscard]] std::string gzip_of(const std::string& text) const {
    gzFile file = gzopen(path.string().c_str(), "wb");
    gzfwrite(text.data(), 1, text.size(), file);
    gzclose(file);
    return contents();
  }

  [[nodiscard]] std::string npy_of(const fg::HostArray& array) const {
    fg::write_npy(path, array);
    return contents();
  }

  static std::string little(std::uint64_t value, std::size_t width) {
    std::string bytes;
    for (; bytes.size() < width; value >>= 8U) bytes += static_cast<char>(value);
    return bytes;
  }

  /// With each size in the 64-bit extra field, as in a large archive. `claimed` overrides the sizes.
  [[nodiscard]] std::string zip_of(const std::map<std::string, std::string>& members, bool deflated,
                                   std::uint64_t claimed = 0) const {
    std::string archive;
    std::string directory;
    for (const auto& [name, bytes] : members) {
      const std::string gzip = gzip_of(bytes);  // ten bytes, the deflated data, the checksum and the size
      const std::string packed = deflated ? gzip.substr(10, gzip.size() - 18) : bytes;
      std::string facts = little(45, 4) + little(deflated ? 8 : 0, 6) + gzip.substr(gzip.size() - 8, 4);
      facts += little(packed.size(), 4) + little(0xffffffff, 4) + little(name.size(), 2) + little(12, 2);
      const std::string named = name + little(1, 2) + little(8, 2) + little(claimed != 0 ? claimed : bytes.size(), 8);
      directory.append("PK\1\2..").append(facts).append(10, '\0').append(little(archive.size(), 4)).append(named);
      archive.append("PK\3\4").append(facts).append(named).append(packed);
    }
    return archive + directory + "PK\5\6" + little(0, 4) + little(members.size(), 2) + little(members.size(), 2) +
           little(directory.size(), 4) + little(archive.size(), 4) + little(0, 2);
  }

  const fg::HostArray matrix = fg::HostArray::of(std::vector{1.5, 2.0, 3.0, 4.0}, {2, 2});
  const fg::HostArray labels = fg::HostArray::of(std::vector{7, 8}, {2});
};

}  // namespace

TEST_CASE_FIXTURE(PackedFiles, "an npz file gives its arrays by name, whether it is compressed or not") {
  for (const bool deflated : {false, true}) {
    const std::string archive =
        zip_of({{"x.npy", npy_of(matrix)}, {"a/y.npy", npy_of(labels)}, {"__MACOSX/._x.npy", "note"}}, deflated);
    CHECK(fg::read_npz(holding(archive)) == decltype(fg::read_npz(path)){{"a/y", labels}, {"x", matrix}});
  }
  static_cast<void>(holding(zip_of({{"x.npy", npy_of(matrix)}, {"names.npy", "pickled"}}, true)));
  expect_bad_file("the array \"names\"", [&] { fg::read_npz(path); });
  CHECK(fg::read_npz(path, {.only = {"x"}}).at("x") == matrix);
  expect_bad_file("no array \"z\"", [&] { fg::read_npz(path, {.only = {"z"}}); });
}

TEST_CASE_FIXTURE(PackedFiles, "an npz file that is cut, damaged or lying is refused") {
  const std::map<std::string, std::string> members{{"x.npy", npy_of(matrix)}};
  std::string archive = zip_of(members, false);
  for (std::size_t size = 0; size + 2 < archive.size(); ++size)
    expect_bad_file("it is cut short", [&] { fg::read_npz(holding(archive.substr(0, size))); });
  expect_bad_file("max_bytes = 100", [&] { fg::read_npz(holding(archive), {.max_bytes = 100}); });
  archive[archive.find("PK\1\2") - 1] ^= 1;
  expect_bad_file("\"x.npy\" is damaged", [&] { fg::read_npz(holding(archive)); });
  expect_bad_file("\"x.npy\" is damaged", [&] { fg::read_npz(holding(zip_of(members, true, 10))); });
  expect_bad_file("max_ratio = 100", [&] { fg::read_npz(holding(zip_of(members, true, 1U << 30U))); });
  expect_bad_file("without npy files", [&] { fg::read_npz(holding(zip_of({{"notes.txt", "text"}}, true))); });
}

TEST_CASE_FIXTURE(PackedFiles, "a gzipped table reads like the plain one") {
  const std::string packed = gzip_of("\xef\xbb\xbfsize;price\r\n1;2,5\r\n") + gzip_of("3;4,25\r\n");
  CHECK(fg::read_csv(holding(packed)).numbers({"price"}).to_vector<float>() == std::vector{2.5F, 4.25F});
  expect_bad_file("cut short", [&] { fg::read_csv(holding(packed.substr(0, packed.size() - 1))); });
  expect_bad_file("damaged", [&] { fg::read_csv(holding(packed + "more")); });
  expect_bad_file("unpacked, it is not a table, but an npy file",
                  [&] { fg::read_csv(holding(gzip_of(npy_of(matrix)))); });

  const std::string megabyte = gzip_of(std::string(1U << 20U, '1'));
  std::string bomb;
  for (int i = 0; i < 65; ++i) bomb += megabyte;
  expect_bad_file("max_ratio = 100", [&] { fg::read_csv(holding(bomb)); });
  expect_bad_file("unpacked, it is over max_bytes", [&] { fg::read_csv(holding(megabyte), {.max_bytes = 100'000}); });
}

TEST_CASE_FIXTURE(PackedFiles, "an index gives the tensors of all its shards") {
  const auto read = [&](const std::string& map, const std::string& note = "") {
    const std::filesystem::path index = folder / "model.safetensors.index.json";
    std::ofstream(index) << R"({"metadata": {"total_size": 40, "note": [")" << note << R"("]}, "weight_map": {)" << map
                         << "}}";
    return fg::read_safetensors(index);
  };
  fg::write_safetensors(folder / "1", {{{"w", matrix}, {"b", labels}}, {{"format", "pt"}}});
  fg::write_safetensors(folder / "2", {{{"v", matrix}}});
  const fg::Safetensors all{{{"w", matrix}, {"b", labels}, {"v", matrix}}, {{"format", "pt"}}};
  CHECK(read(R"("b": "1", "v": "2", "w": "1")") == all);
  CHECK(read(R"("b": "1", "v": "2", "w": "./1")", std::string(2000, 'x')) == all);

  expect_bad_file(R"("v" is not in "1")", [&] { read(R"("b": "1", "v": "1", "w": "1")"); });
  expect_bad_file("lacks the tensor \"w\"", [&] { read(R"("b": "1")"); });
  expect_bad_file("\"3\", which must lie beside it", [&] { read(R"("v": "3")"); });
  expect_bad_file("outside its folder", [&] { read(R"("v": "../2")"); });
  expect_bad_file("exactly one file", [&] { read(R"("v": "2", "v": "1")"); });
  expect_bad_file("exactly one file", [&] { read(R"("v": [])"); });
  expect_bad_file("not JSON", [&] { read(R"("v": "2)"); });
}
