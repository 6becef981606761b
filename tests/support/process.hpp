// Runs a test case of this program in another process. Such a case is marked `skip`, so that it runs only there.
#pragma once

#include <doctest/doctest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace support {

inline std::string variable(const char* name, const std::string& usual = "") {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no test sets any
  return value == nullptr ? usual : value;
}

class Child {
 public:
  /// `settings` are environment variables, as NAME=value.
  Child(const std::string& test_case, std::vector<std::string> settings) {
    std::vector<std::string> words = std::move(settings);
    words.insert(words.begin(), "env");
    if (!drivers.empty()) words.push_back("OCL_ICD_FILENAMES=" + drivers);
    words.insert(words.end(), {doctest::getContextOptions()->binary_name.c_str(), "--no-skip", "--minimal",
                               "--test-case=" + test_case});
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    REQUIRE(posix_spawnp(&id_, "env", nullptr, nullptr, arguments.data(), environ) == 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  /// Waits for its end.
  [[nodiscard]] bool passes() { return reap(0) && WIFEXITED(status_) && WEXITSTATUS(status_) == 0; }
  [[nodiscard]] bool has_ended() { return reap(WNOHANG); }

  void kill() {
    if (id_ != 0) ::kill(id_, SIGKILL);
    reap(0);
  }

 private:
  bool reap(int options) {
    if (id_ != 0 && waitpid(id_, &status_, options) == id_) id_ = 0;
    return id_ == 0;
  }

  /// One OpenCL loader cuts this list after its first driver as it reads it, which would hide the others from a child.
  static inline const std::string drivers = variable("OCL_ICD_FILENAMES");

  pid_t id_ = 0;
  int status_ = 0;
};

}  // namespace support
