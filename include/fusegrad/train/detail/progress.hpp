// What `fit` prints: on a terminal a bar that moves, and elsewhere plain lines.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/format.hpp>
#include <ostream>
#include <string>
#include <string_view>

#ifdef _WIN32
#include <io.h>
#else
#include <unistd.h>
#endif

namespace fusegrad::inline FUSEGRAD_ABI::detail {

inline bool stdout_is_terminal() {
#ifdef _WIN32
  return _isatty(1) != 0;
#else
  const char* kind = std::getenv("TERM");  // NOLINT(concurrency-mt-unsafe): the library never changes the environment
  return isatty(STDOUT_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
#endif
}

class Progress {
 public:
  /// How far an epoch has come.
  struct Point {
    std::int64_t epoch;
    std::int64_t rows;
    double loss;
    double seconds;
  };

  Progress(std::ostream& out, bool terminal, std::int64_t epochs, std::int64_t rows)
      : out_(&out), terminal_(terminal), epochs_(epochs), rows_(rows) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Leaves an error message a line of its own.
  ~Progress() {
    if (line_open_) *out_ << '\n' << std::flush;
  }

  /// Prints the end of each epoch, and other points only as often as is pleasant.
  void show(const Point& point) {
    const bool done = point.rows == rows_;
    if (!done && point.seconds - shown_at_ < (terminal_ ? 0.05 : 30)) return;
    shown_at_ = done ? 0 : point.seconds;
    line_open_ = terminal_ && !done;
    // Wrapping is off while the line is written, or a narrow window would fill with old bars.
    *out_ << (terminal_ ? "\r\x1b[K\x1b[?7l" + line(point) + "\x1b[?7h" : line(point)) << (line_open_ ? "" : "\n")
          << std::flush;
  }

 private:
  [[nodiscard]] std::string line(const Point& point) const {
    constexpr std::size_t width = 20;
    const std::string total = std::to_string(epochs_);
    const std::string filled(static_cast<std::size_t>(point.rows) * width / static_cast<std::size_t>(rows_), '=');
    return fmt::format("epoch {:>{}}/{} {}{:3}%  loss {:#.4g}  {:.0f} samples/s", point.epoch, total.size(), total,
                       terminal_ ? fmt::format("[{:<{}}] ", filled, width) : "", 100 * point.rows / rows_, point.loss,
                       static_cast<double>(point.rows) / point.seconds);
  }

  std::ostream* out_;
  bool terminal_;
  std::int64_t epochs_;
  std::int64_t rows_;
  double shown_at_ = 0;
  bool line_open_ = false;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
