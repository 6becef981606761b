#include <fusegrad/io/npy.hpp>
#include <support/files.hpp>

namespace {

using namespace std::string_literals;

struct NpyFiles : support::Files {
  [[nodiscard]] fg::HostArray read(const std::string& header, const std::string& data, char version = 1) const {
    const std::string length = static_cast<char>(header.size()) + std::string(version == 1 ? 1 : 3, '\0');
    return fg::read_npy(holding("\x93NUMPY"s + version + '\0' + length + header + data));
  }

  static std::string dict(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
    return "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': (" + shape + "), }\n";
  }

  void refused(std::string_view why, const std::string& header, const std::string& data = "", char version = 1) const {
    expect_bad_file(why, [&] { return read(header, data, version); });
  }
};

}  // namespace

TEST_CASE_FIXTURE(NpyFiles, "npy reads the same in every order and version") {
  const auto matrix = fg::HostArray::of(std::vector{1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {2, 3});
  const std::string big = "\x3f\x80\0\0\x40\0\0\0\x40\x40\0\0\x40\x80\0\0\x40\xa0\0\0\x40\xc0\0\0"s;
  for (const char version : {'\1', '\2', '\3'}) CHECK(read(dict(">f4", "2, 3"), big, version) == matrix);
  CHECK(read(R"({"shape":(2L,3L),"fortran_order":False,"descr":">f4"})", big) == matrix);
  CHECK(read(dict("|u1", "2, 3", "True"), "\1\4\2\5\3\6").as<float>() == matrix);
  CHECK(read(dict("|i1", "2, 3, 2", "True"), "\1\7\3\11\5\13\2\10\4\12\6\14").to_vector<int>() ==
        std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  CHECK(read(dict(">i2", "1,"), "\xff\xfe").to_vector<int>() == std::vector{-2});
  CHECK(read(dict("<f4", ""), "\0\0\x20\x40"s) == fg::HostArray::of(std::vector{2.5F}, {}));
  CHECK(read(dict("<f4", "0, 3", "True"), "").type.shape == fg::Dims{0, 3});
}

TEST_CASE_FIXTURE(NpyFiles, "npy of every type comes back") {
  for (const fg::HostArray& array : support::arrays_of_every_type()) {
    fg::write_npy(path, array);
    CHECK(fg::read_npy(path) == (array.type.element == fg::ElementType::bfloat16 ? array.as<float>() : array));
  }
}

TEST_CASE_FIXTURE(NpyFiles, "an npy header is a padded Python dict, whatever the locale") {
  const support::CommaLocale locale;
  const auto zeros = fg::HostArray::of(std::vector(2000, 0.F), {2000});
  fg::write_npy(path, zeros);
  CHECK(contents() == "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (2000,), }"s +
                          std::string(57, ' ') + '\n' + std::string(8000, '\0'));
  CHECK(fg::read_npy(path) == zeros);
}

TEST_CASE_FIXTURE(NpyFiles, "a bad npy file is named with its fault") {
  expect_bad_file("no npy file", [&] { fg::read_npy(holding("\1\2\3\4\5\6")); });
  expect_bad_file("npz", [&] { fg::read_npy(holding("PK\3\4....")); });
  expect_bad_file("the limit is 1048576", [&] { fg::read_npy(holding("\x93NUMPY\2\0\xff\xff\xff\xff"s)); });
  refused("version 4.0", dict("|u1", ""), "x", 4);
  refused("its elements are \"|O\"", dict("|O", ""));
  refused("its elements are \"\"", dict("", ""));
  refused("records", "{'descr': [('a', '<f4')]}");
  refused("lacks one of", "{'descr': '<f4'}");
  refused("unknown key \"order\"", "{'order': 1}");
  refused("needs a string", "{'descr");
  refused("needs a size at \"-1", dict("|u1", "-1,"));
  refused("needs True or False", dict("|u1", "", "0"));
  refused("takes 8000000000000 bytes, and 1 are left", dict("<f8", "1000000, 1000000"), "x");
  refused("2^56", dict("<f8", "4294967296, 4294967296"));
  refused("goes on for 1 bytes", dict("|u1", ""), "xx");

  fg::write_npy(path, fg::HostArray::of(std::vector{1, 2}, {2}));
  for (auto size = file_size(path); size-- > 0;) {
    resize_file(path, size);
    expect_bad_file("cut short", [&] { fg::read_npy(path); });
  }
}
