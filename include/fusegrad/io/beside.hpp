// Files that another file names, as the shards of an index and the external weights of an ONNX model.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The file that `file`, at `path`, names for `what`. It must lie in or below the folder of `path`, also after its
/// links are followed. If `path` is a link itself, as in a hub's cache, the folder of its target will do too.
inline std::filesystem::path file_beside(const InputFile& file, const std::filesystem::path& path,
                                         std::string_view location, std::string_view what) {
  namespace fs = std::filesystem;
  const auto refuse = [&](std::string_view why) {
    file.fail(fmt::format("{} is in {}, {}", what, excerpt(location), why));
  };
  try {
    const fs::path relative(std::u8string(location.begin(), location.end()));
    if (location.empty() || location.find('\0') != std::string_view::npos) refuse("which is no name of a file");
    if (relative.has_root_path() || std::ranges::count(relative, "..") != 0) refuse("which is outside its folder");
    const fs::path folder = fs::canonical(fs::absolute(path).parent_path());
    fs::path found = fs::canonical(folder / relative);
    const auto holds = [&](const fs::path& outer) { return std::ranges::mismatch(outer, found).in1 == outer.end(); };
    if (!holds(folder) && !holds(fs::canonical(path).parent_path())) refuse("which links to a file outside its folder");
    return found;
  } catch (const std::system_error& error) {
    file.fail(
        fmt::format("{} is in {}, which must lie beside it: {}", what, excerpt(location), error.code().message()));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
