// A folder for the files of one test, and samples that several formats share.
#pragma once

#ifndef _WIN32
#include <sys/resource.h>
#endif

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <fusegrad/io/host_array.hpp>
#include <iterator>
#include <locale>
#include <random>
#include <string>
#include <support/expect.hpp>
#include <vector>

namespace support {

class Files {
 public:
  Files() { std::filesystem::create_directory(folder); }
  Files(const Files&) = delete;
  Files& operator=(const Files&) = delete;
  ~Files() { std::filesystem::remove_all(folder); }

  [[nodiscard]] const std::filesystem::path& holding(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  [[nodiscard]] std::string contents() const {
    std::string bytes(std::filesystem::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    return bytes;
  }

  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::ranges::distance(std::filesystem::directory_iterator(folder));
  }

  void expect_bad_file(std::string_view why, const std::invocable auto& action) const {
    expect_error(fg::ErrorCode::bad_file, {why, folder.string()}, action);
  }

  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("fusegrad-io-" + std::to_string(std::random_device()()));
  const std::filesystem::path path = folder / "sample";
};

#ifndef _WIN32
/// While it lives, no file grows past ten bytes, as on a full disk. That holds for a test's log too.
class LittleRoom {
 public:
  LittleRoom() {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit little{10, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &little);
  }
  LittleRoom(const LittleRoom&) = delete;
  LittleRoom& operator=(const LittleRoom&) = delete;
  ~LittleRoom() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};
#endif

/// While it lives, streams write 1234.5 as 1.234,5.
class CommaLocale {
 public:
  CommaLocale() = default;
  CommaLocale(const CommaLocale&) = delete;
  CommaLocale& operator=(const CommaLocale&) = delete;
  ~CommaLocale() { std::locale::global(before_); }

 private:
  struct Marks : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
    [[nodiscard]] char do_thousands_sep() const override { return '.'; }
    [[nodiscard]] std::string do_grouping() const override { return "\3"; }
  };
  std::locale before_ = std::locale::global(std::locale(std::locale::classic(), new Marks));
};

inline std::vector<fg::HostArray> arrays_of_every_type() {
  const auto real = fg::HostArray::of(std::vector{0.0, 1.0, -2.5}, {3});
  const auto whole = fg::HostArray::of(std::vector{0, 1, 200}, {3, 1});
  return {fg::HostArray::of(std::vector{true, false, true}, {3}),
          whole.as<std::uint8_t>(),
          whole,
          whole.as<std::uint32_t>(),
          whole.as<std::int64_t>(),
          real.as<float>(),
          real,
          real.as<fg::Float16>(),
          real.as<fg::BFloat16>()};
}

}  // namespace support
