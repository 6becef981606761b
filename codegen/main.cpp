// The generator, linked with a model's `define_kernels`. fusegrad_add_kernels() runs it as
//   generator FOLDER NAME PRECISION [DATA_PARALLEL] [C_HEADER]
// to write FOLDER/NAME.hpp and FOLDER/kernels/*.cl, and for C also NAME.h and NAME_c.cpp.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <fusegrad/kernels.hpp>
#include <iostream>
#include <set>
#include <string_view>
#include <vector>

#include "c_writer.hpp"
#include "stub_writer.hpp"
#include "variants.hpp"

namespace {

namespace fg = fusegrad;
namespace fs = std::filesystem;

fg::Precision precision_named(const std::string& name) {
  for (const fg::Precision precision : {fg::Precision::fp32, fg::Precision::tf32, fg::Precision::bf16}) {
    if (name == name_of(precision)) return precision;
  }
  throw fg::Error(fg::ErrorCode::invalid_option, "PRECISION is \"" + name + "\", and must be fp32, tf32 or bf16");
}

/// All or nothing, or the build would take half a file for an up-to-date one.
void save(const fs::path& path, std::string_view text) {
  const fs::path draft = fs::path(path) += ".part";
  std::ofstream file(draft, std::ios::binary);
  file << text;
  file.close();
  if (!file) throw fg::Error(fg::ErrorCode::bad_file, "cannot write " + draft.string());
  fs::rename(draft, path);
}

void generate(const fs::path& folder, const std::string& name, fg::Precision precision, bool data_parallel,
              bool for_c) {
  fg::Kernels kernels;
  kernels.options.precision = precision;
  define_kernels(kernels);
  const fg::detail::Module module = fg::codegen::compile_module(kernels, data_parallel);

  fs::create_directories(folder / "kernels");
  for (const fs::path& old : std::vector<fs::path>(fs::directory_iterator(folder / "kernels"), {})) {
    if (old.extension() == ".cl") fs::remove(old);
  }
  for (const auto& [file, text] : fg::codegen::kernel_files(module)) save(folder / "kernels" / file, text);
  if (for_c) {
    const auto [header, source] = fg::codegen::c_stub(module, name);
    save(folder / (name + ".h"), header);
    save(folder / (name + "_c.cpp"), source);
  }
  save(folder / (name + ".hpp"), fg::codegen::stub_header(module, name));
}

}  // namespace

int main(int argc, char** argv) try {
  std::set<std::string_view> flags(argv + std::min(argc, 4), argv + argc);
  const bool data_parallel = flags.erase("DATA_PARALLEL") != 0;
  const bool for_c = flags.erase("C_HEADER") != 0;
  if (argc < 4 || !flags.empty()) {
    throw fg::Error(fg::ErrorCode::invalid_option,
                    "the arguments are: FOLDER NAME PRECISION [DATA_PARALLEL] [C_HEADER]");
  }
  generate(argv[1], argv[2], precision_named(argv[3]), data_parallel, for_c);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fusegrad_add_kernels: " << error.what() << '\n';
  return 1;
}
