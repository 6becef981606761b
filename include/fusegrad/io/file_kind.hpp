// Recognizes well-known kinds of file, so that a reader that is given the wrong one can say what to do with it.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// So much of a file's start tells its kind.
inline constexpr std::size_t file_kind_bytes = 1024;

struct FileKind {
  std::string_view name;
  std::string_view advice;
};

namespace file_kind {

inline constexpr FileKind safetensors{"a safetensors file",
                                      "Read it with read_safetensors, load_weights or load_checkpoint"};
inline constexpr FileKind npy{"an npy file", "Read it with read_npy"};
inline constexpr FileKind idx{"an IDX file", "Read it with read_idx"};
inline constexpr FileKind tuning{"a tuning file", "Read it with read_tuning"};
inline constexpr FileKind text{"plain text", "If it is a table, read it with read_csv"};

inline constexpr std::string_view from_pytorch =
    "Load it with torch.load in Python, and save its state_dict with safetensors.torch.save_file";
inline constexpr FileKind pytorch{"a PyTorch file, a zip archive of pickled objects", from_pytorch};
inline constexpr FileKind pickle{"a Python pickle, as older PyTorch files are", from_pytorch};
inline constexpr FileKind shard_index{"the JSON index of a model that is split into shards",
                                      "Read it with read_safetensors or load_weights"};
inline constexpr FileKind lfs{"a Git LFS pointer", "Fetch the file that it stands for with `git lfs pull`"};
inline constexpr FileKind annex{"a git-annex pointer", "Fetch the file that it stands for with `git annex get`"};
inline constexpr FileKind page{"an HTML or XML page",
                               "If it came from a download, fetch the raw file instead of its web page"};
inline constexpr FileKind json{"JSON text", "Pass the file that holds the data, or convert it to CSV or npy"};
inline constexpr FileKind npz{"an npz file, a zip archive of npy files", "Read it with read_npz"};
inline constexpr FileKind onnx{"an ONNX model", "Read it with read_onnx"};
inline constexpr FileKind workbook{"a spreadsheet's workbook, as Excel saves one", "Save the sheet as CSV in UTF-8"};
inline constexpr FileKind zip{"a zip archive",
                              "Unpack it first, or read it with read_npz if it is an npz file. If it is PyTorch's, "
                              "save its state_dict as safetensors"};
inline constexpr FileKind gzip{"packed with gzip", "Unpack it first"};

constexpr FileKind archive(std::string_view name) { return {name, "Unpack it first"}; }
constexpr FileKind foreign(std::string_view name) {
  return {name, "Export its weights as safetensors, its arrays as npy, or its tables as CSV"};
}
constexpr FileKind picture(std::string_view name) { return {name, "Decode it with a library for that format"}; }

struct Signature {
  std::string_view magic;
  FileKind kind;
  std::string_view further{};  ///< Must come anywhere too.
  std::size_t offset = 0;
};

using namespace std::string_view_literals;

/// The first that matches counts. A safetensors file starts with a length, which may look like any other's magic.
inline constexpr auto signatures = std::to_array<Signature>({
    {"\0\0\0\0{"sv, safetensors, "", 4},
    {"\x93NUMPY", npy},
    {"\0\0\x08"sv, idx},
    {"\0\0\x09"sv, idx},
    {"\0\0\x0b"sv, idx},
    {"\0\0\x0c"sv, idx},
    {"\0\0\x0d"sv, idx},
    {"\0\0\x0e"sv, idx},
    {"fusegrad tuning ", tuning},
    {"PK\3\4", pytorch, "data.pkl"},
    {"PK\3\4", npz, ".npy"},
    {"PK\3\4", workbook, "[Content_Types].xml"},
    {"PK\3\4", workbook, "xl/"},
    {"PK\3\4", workbook, "docProps/"},
    {"PK\3\4", workbook, "spreadsheet"},
    {"PK\3\4", zip},
    {"\xd0\xcf\x11\xe0", workbook},
    {"\x80\2", pickle},
    {"\x80\3", pickle},
    {"\x80\4", pickle},
    {"\x80\5", pickle},
    {"version https://git-lfs", lfs},
    {"/annex/objects/", annex},
    {"{", shard_index, "\"weight_map\""},
    {"{\"", json},
    {"{\n", json},
    {"{\r", json},
    {"{ \"", json},
    {"[{", json},
    {"[[", json},
    {"[\n", json},
    {"[\r", json},
    {"<!DOCTYPE", page},
    {"<!doctype", page},
    {"<html", page},
    {"<?xml", page},
    {"\x1f\x8b", gzip},
    {"1AY&SY", archive("packed with bzip2"), "BZh", 4},
    {"\xfd"
     "7zXZ",
     archive("packed with xz")},
    {"\x28\xb5\x2f\xfd", archive("packed with zstd")},
    {"7z\xbc\xaf", archive("a 7z archive")},
    {"ustar", archive("a tar archive"), "\0"sv, 257},
    {"\x89HDF", foreign("an HDF5 file, as Keras and h5py write")},
    {"GGUF", foreign("a GGUF model"), "\0"sv},
    {"TFL3", foreign("a TensorFlow Lite model"), "\0"sv, 4},
    {"\x08", onnx, "\x12"},
    {"PAR1\x15", foreign("a Parquet file")},
    {"ARROW1\0"sv, foreign("an Arrow or Feather file")},
    {"MATLAB ", foreign("a MATLAB file"), "MAT-file"},
    {"SQLite format 3\0"sv, foreign("an SQLite database")},
    {"%PDF-", picture("a PDF document")},
    {"\x89PNG", picture("a PNG image")},
    {"\xff\xd8\xff", picture("a JPEG image")},
});

}  // namespace file_kind

/// None if no signature matches, and it is not text.
inline std::optional<FileKind> kind_of_file(std::string_view start) {
  for (const std::string_view lead : {"\xef\xbb\xbf", ""}) {
    if (!start.starts_with(lead)) continue;
    for (const auto& [magic, kind, further, offset] : file_kind::signatures) {
      const std::string_view rest = start.substr(std::min(lead.size() + offset, start.size()));
      if (rest.starts_with(magic) && start.find(further) != std::string_view::npos) return kind;
    }
  }
  const auto is_printable = [](unsigned char c) { return c >= ' ' || c == '\t' || c == '\r' || c == '\n'; };
  constexpr std::size_t longest_magic = 6;  // less may be what is left of a binary file that was cut short
  return start.size() > longest_magic && std::ranges::all_of(start, is_printable) ? std::optional(file_kind::text)
                                                                                  : std::nullopt;
}

/// What to tell of a file that starts so, if it is known to be of another kind than the `wanted` one.
inline std::optional<std::string> other_kind(std::string_view start, const FileKind& wanted) {
  const std::optional<FileKind> found = kind_of_file(start);
  if (!found || found->name == wanted.name) return std::nullopt;
  const std::string shown =
      found->name == file_kind::text.name ? " that starts with " + excerpt(start.substr(0, 40)) : "";
  return fmt::format("it is not {}, but {}{}. {}", wanted.name == file_kind::text.name ? "a table" : wanted.name,
                     found->name, shown, found->advice);
}

inline void require_kind(InputFile& file, const FileKind& wanted) {
  if (const std::optional<std::string> why = other_kind(file.peek(file_kind_bytes), wanted)) file.fail(*why);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
