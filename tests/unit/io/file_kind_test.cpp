#include <functional>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/npz.hpp>
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/io/tuning.hpp>
#include <map>
#include <support/files.hpp>

TEST_CASE_FIXTURE(support::Files, "each reader says what a file of another kind is, and what to do with it") {
  using namespace std::string_literals;
  const std::map<std::string, std::function<void()>> readers{{"read_safetensors", [&] { fg::read_safetensors(path); }},
                                                             {"read_npy", [&] { fg::read_npy(path); }},
                                                             {"read_npz", [&] { fg::read_npz(path); }},
                                                             {"read_idx", [&] { fg::read_idx(path); }},
                                                             {"read_csv", [&] { fg::read_csv(path); }},
                                                             {"read_tuning", [&] { return fg::read_tuning(path); }}};
  const std::string zip = "PK\3\4\0\0\x08\x08"s + std::string(22, '\0');
  for (const auto& [bytes, kind, advice] : std::vector<std::array<std::string, 3>>{
           {zip + "model/data.pkl", "PyTorch", "save_file"},
           {"\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "PyTorch", "torch.load"},
           {zip + "x.npy", "npz", "read_npz"},
           {zip + "[Content_Types].xml", "workbook", "as CSV"},
           {"{\n  \"metadata\": {},\n  \"weight_map\": {}\n}", "shards", "read_safetensors"},
           {"\xef\xbb\xbf{\"a\": 1}", "JSON", "Pass the file"},
           {"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS", "git lfs pull"},
           {"<!DOCTYPE html>\n<html>", "HTML", "raw file"},
           {"\x89HDF\r\n\x1a\n\0"s, "HDF5", "Export"},
           {"GGUF\3\0\0\0"s, "GGUF", "Export"},
           {"\x08\x07\x12\x07pytorch", "ONNX", "read_onnx"},
           {"\2\0\0\0\0\0\0\0{}"s, "safetensors", "read_safetensors"},
           {"\x93NUMPY\1\0"s, "npy", "read_npy"},
           {"\0\0\x08\1\0\0\0\1x"s, "IDX", "read_idx"},
           {"a,b\n1,2\n", "text that starts with \"a,b", "read_csv"},
           {"fusegrad tuning 1\n", "tuning", "read_tuning"},
       }) {
    static_cast<void>(holding(bytes));
    for (const auto& [name, read] : readers) {
      if (name != advice) support::expect_error(fg::ErrorCode::bad_file, {kind, advice}, read);
    }
  }
}

TEST_CASE_FIXTURE(support::Files,
                  "a safetensors file is read even if its length looks like the start of another kind") {
  using namespace std::string_literals;
  CHECK(fg::read_safetensors(holding("\x80\2\0\0\0\0\0\0{}"s + std::string(0x280 - 2, ' '))).tensors.empty());
  expect_bad_file("gzip", [&] { fg::read_safetensors(holding("\x1f\x8b\x08\0\0\0\0\0\0\3"s)); });
}
