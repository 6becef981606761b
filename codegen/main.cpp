// The generator, linked with a model's `define_kernels`. fusegrad_add_kernels() runs it as
//   generator FOLDER NAME PRECISION [DATA_PARALLEL] [C_HEADER] [CPP_HEADER]
// to write FOLDER/NAME.hpp and FOLDER/kernels/*.cl, for C also NAME.h and NAME_c.cpp, and for plain C++ NAME_cpp.hpp.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <fusegrad/kernels.hpp>
#include <iostream>
#include <set>
#include <string_view>
#include <vector>

#include "c_writer.hpp"
#include "cpp_writer.hpp"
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

struct Flags {
  bool data_parallel;
  bool c_header;
  bool cpp_header;
};

void generate(const fs::path& folder, const std::string& name, fg::Precision precision, Flags flags) {
  fg::Kernels kernels;
  kernels.options.precision = precision;
  define_kernels(kernels);
  const fg::detail::Module module = fg::codegen::compile_module(kernels, flags.data_parallel);
  const std::vector<fg::codegen::StubFunction> functions = fg::codegen::compile_functions(kernels);

  fs::create_directories(folder / "kernels");
  for (const fs::path& old : std::vector<fs::path>(fs::directory_iterator(folder / "kernels"), {})) {
    if (old.extension() == ".cl") fs::remove(old);
  }
  for (const auto& [file, text] : fg::codegen::kernel_files(module)) save(folder / "kernels" / file, text);
  for (const auto& function : functions) save(folder / "kernels" / (function.name + ".cl"), function.source);
  if (flags.cpp_header) save(folder / (name + "_cpp.hpp"), fg::codegen::cpp_header(kernels, name + "_cpp"));
  if (flags.c_header) {
    const auto [header, source] = fg::codegen::c_stub(module, name);
    save(folder / (name + ".h"), header);
    save(folder / (name + "_c.cpp"), source);
  }
  save(folder / (name + ".hpp"), fg::codegen::stub_header(module, name, functions));
}

}  // namespace

int main(int argc, char** argv) try {
  std::set<std::string_view> words(argv + std::min(argc, 4), argv + argc);
  const Flags flags{words.erase("DATA_PARALLEL") != 0, words.erase("C_HEADER") != 0, words.erase("CPP_HEADER") != 0};
  if (argc < 4 || !words.empty()) {
    throw fg::Error(fg::ErrorCode::invalid_option,
                    "the arguments are: FOLDER NAME PRECISION [DATA_PARALLEL] [C_HEADER] [CPP_HEADER]");
  }
  generate(argv[1], argv[2], precision_named(argv[3]), flags);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fusegrad_add_kernels: " << error.what() << '\n';
  return 1;
}
