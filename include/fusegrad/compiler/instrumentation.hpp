// Prints, times and verifies the passes of the pipeline on request.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/core/format.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Instrumentation {
  std::string print_after{};  ///< The name of a pass, or "all".
  bool time_passes = false;
  bool verify = false;  ///< Whether to verify the IR after each pass.
  std::function<void(const std::string&)> write = [](const std::string& text) { std::fputs(text.c_str(), stderr); };

  /// Reads FUSEGRAD_PRINT_AFTER, FUSEGRAD_TIME_PASSES and FUSEGRAD_VERIFY.
  static Instrumentation from_environment() {
    using detail::environment;
    const auto is_on = [](const char* name) { return !environment(name).empty() && environment(name) != "0"; };
    return {std::string(environment("FUSEGRAD_PRINT_AFTER")), is_on("FUSEGRAD_TIME_PASSES"), is_on("FUSEGRAD_VERIFY")};
  }
};

/// Adds up the time of each pass, since some run more than once.
class PassTimer {
 public:
  template <std::invocable Work>
  void time(std::string_view name, Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const auto known = std::ranges::find(rows_, name, &Row::name);
    Row& row = known != rows_.end() ? *known : rows_.emplace_back(Row{name});
    row.milliseconds += std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    ++row.runs;
  }

  [[nodiscard]] std::string report() const {
    std::string text;
    for (const Row& row : rows_) text += fmt::format("{:10.2f} ms {:3}x  {}\n", row.milliseconds, row.runs, row.name);
    return text;
  }

 private:
  struct Row {
    std::string_view name;
    double milliseconds = 0;
    int runs = 0;
  };

  std::vector<Row> rows_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
