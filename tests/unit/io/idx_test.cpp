#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <fusegrad/io/idx.hpp>
#include <random>
#include <support/expect.hpp>
#include <vector>

namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

class IdxFiles {
 public:
  IdxFiles() { fs::create_directory(folder); }
  IdxFiles(const IdxFiles&) = delete;
  IdxFiles& operator=(const IdxFiles&) = delete;
  ~IdxFiles() { fs::remove_all(folder); }

  [[nodiscard]] fs::path plain(const std::string& bytes) const {
    std::ofstream(folder / "sample", std::ios::binary) << bytes;
    return folder / "sample";
  }

  [[nodiscard]] fs::path gzipped(const std::string& bytes) const {
    gzFile file = gzopen((folder / "sample").string().c_str(), "wb");
    gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
    gzclose(file);
    return folder / "sample";
  }

  static void expect_refusal(const fs::path& path, std::string_view why) {
    support::expect_error(fg::ErrorCode::bad_file, {why, path.string()}, [&] { fg::read_idx(path); });
  }

  const fs::path folder = fs::temp_directory_path() / ("fusegrad-idx-" + std::to_string(std::random_device()()));
  const std::string three = "\0\0\x08\x01\0\0\0\x03\0\x80\xff"s;
};

}  // namespace

TEST_CASE_FIXTURE(IdxFiles, "IDX bytes read the same plain and gzipped") {
  CHECK(fg::read_idx(plain(three)).to_vector<int>() == std::vector{0, 128, 255});
  const fg::HostArray unpacked = fg::read_idx(gzipped(three));
  CHECK(unpacked.type == fg::TensorType{{3}, fg::ElementType::uint8});
  CHECK(unpacked.to_vector<int>() == std::vector{0, 128, 255});
  CHECK(fg::read_idx(plain("\0\0\x08\x02\0\0\0\0\0\0\x01\x02"s)).type.shape == fg::Dims{0, 258});
}

TEST_CASE_FIXTURE(IdxFiles, "wider IDX elements are big-endian and signed") {
  const auto values = [&](const std::string& code, const std::string& data) {
    return fg::read_idx(plain("\0\0"s + code + "\x01\0\0\0\x02"s + data)).to_vector<double>();
  };
  CHECK(values("\x09", "\x7f\x80") == std::vector<double>{127, -128});
  CHECK(values("\x0b", "\x01\x02\xff\xfe") == std::vector<double>{258, -2});
  CHECK(values("\x0c", "\0\x01\0\x02\xff\xff\xff\xfd"s) == std::vector<double>{65538, -3});
  CHECK(values("\x0d", "\x3f\x80\0\0\xc0\x20\0\0"s) == std::vector<double>{1, -2.5});
  CHECK(values("\x0e", "\x3f\xf0\0\0\0\0\0\0\xc0\x04\0\0\0\0\0\0"s) == std::vector<double>{1, -2.5});
}

TEST_CASE_FIXTURE(IdxFiles, "a bad IDX file is named with its fault") {
  expect_refusal(folder / "absent", "No such file");
  expect_refusal(folder, "directory");
  expect_refusal(plain(""), "0 bytes");
  expect_refusal(plain("\1\2\3\4"), "starts with the bytes 01 02 03 04");
  expect_refusal(plain(three.substr(0, 6)), "cut short inside");
  expect_refusal(plain(three.substr(0, 10)), "uint8[3] takes 3 bytes, and it has 2");
  expect_refusal(plain(three + "\n"), "goes on after the uint8[3]");
  expect_refusal(plain("\0\0\x08\x01\xff\xff\xff\xff"s), "takes 4294967295 bytes, and it has 0");
  expect_refusal(gzipped("\0\0\x08\x03"s + std::string(12, '\xff')), "more than max_bytes");
}

TEST_CASE_FIXTURE(IdxFiles, "no cut or damaged gzip file passes") {
  for (auto size = fs::file_size(gzipped(three)); size-- > 0;) {
    fs::resize_file(folder / "sample", size);
    expect_refusal(folder / "sample", "read");
  }
  std::fstream(gzipped(three), std::ios::binary | std::ios::in | std::ios::out)
      .seekp(-8, std::ios::end)
      .write("ruin", 4);
  expect_refusal(folder / "sample", "damaged");
}

TEST_CASE_FIXTURE(IdxFiles, "a gzip bomb is refused before it is unpacked, unless it is expected") {
  const fs::path bomb = gzipped("\0\0\x08\x01\x04\0\0\x01"s + std::string((64 << 20) + 1, '\0'));
  expect_refusal(bomb, "uint8[67108865], which is more than max_ratio = 100 times");
  CHECK(fg::read_idx(bomb, {.max_ratio = 2000}).bytes.size() == (64 << 20) + 1);
}
