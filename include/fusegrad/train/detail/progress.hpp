// What `fit` prints: on a terminal a bar that moves, and elsewhere plain lines.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/environment.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/pinned.hpp>
#include <ostream>
#include <span>
#include <string>
#include <string_view>

#ifdef _WIN32
#include <io.h>
#else
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The columns of standard output, or 0 if it is no terminal.
inline std::int64_t terminal_width() {
  constexpr std::int64_t usual = 80;
#ifdef _WIN32
  return _isatty(1) != 0 ? usual : 0;
#else
  if (isatty(STDOUT_FILENO) == 0 || environment("TERM") == "dumb") return 0;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : usual;
#endif
}

inline constexpr std::string_view accuracy_name = "accuracy";

/// As in "  loss 0.4125  accuracy 85.2%".
inline std::string list_scores(std::span<const std::string> names, std::span<const double> means,
                               std::string_view prefix = "") {
  std::string text;
  for (std::size_t i = 0; i < means.size(); ++i) {
    text += names[i] == accuracy_name ? fmt::format("  {}{} {:.1f}%", prefix, names[i], 100 * means[i])
                                      : fmt::format("  {}{} {:#.4g}", prefix, names[i], means[i]);
  }
  return text;
}

class Progress : Pinned {
 public:
  /// How far an epoch has come.
  struct Point {
    std::int64_t epoch;
    std::int64_t rows;
    std::string scores;
    double seconds;
  };

  /// `width` is that of the terminal, or 0.
  Progress(std::ostream& out, std::int64_t width, std::int64_t epochs, std::int64_t rows)
      : out_(&out), width_(width), epochs_(epochs), rows_(rows) {}
  /// Leaves an error message a line of its own.
  ~Progress() { end_line(); }

  /// Whether a point so far into its epoch would be pleasant to see.
  [[nodiscard]] bool is_due(double seconds) const { return seconds - shown_at_ >= (width_ > 0 ? 0.05 : 30); }

  void show(const Point& point) {
    const bool done = point.rows == rows_;
    shown_at_ = done ? 0 : point.seconds;
    line_open_ = width_ > 0 && !done;
    if (width_ > 0) *out_ << "\r\x1b[K";
    // Wrapping is off for a line that will be redrawn, or a narrow window would fill with old bars.
    *out_ << (line_open_ ? "\x1b[?7l" + line(point) + "\x1b[?7h" : line(point) + '\n') << std::flush;
  }

  void say(std::string_view text) {
    end_line();
    *out_ << text << '\n' << std::flush;
  }

 private:
  void end_line() {
    if (line_open_) *out_ << '\n' << std::flush;
    line_open_ = false;
  }

  /// The bar takes the room that the rest leaves, in steps that keep it from twitching as the numbers change.
  [[nodiscard]] std::string line(const Point& point) const {
    const std::string total = std::to_string(epochs_);
    const std::string head = fmt::format("epoch {:>{}}/{} ", point.epoch, total.size(), total);
    const std::string tail = fmt::format("{:3}%{}  {:.0f} samples/s", 100 * point.rows / rows_, point.scores,
                                         static_cast<double>(point.rows) / point.seconds);
    const std::int64_t bar = std::min<std::int64_t>((width_ - std::ssize(head) - std::ssize(tail) - 4) / 10 * 10, 20);
    if (bar <= 0) return head + tail;
    return fmt::format("{}[{:<{}}] {}", head, std::string(static_cast<std::size_t>(point.rows * bar / rows_), '='), bar,
                       tail);
  }

  std::ostream* out_;
  std::int64_t width_;
  std::int64_t epochs_;
  std::int64_t rows_;
  double shown_at_ = 0;
  bool line_open_ = false;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
