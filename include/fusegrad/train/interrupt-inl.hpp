#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <fusegrad/train/interrupt.hpp>
#include <mutex>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::interrupt {

using Clock = std::chrono::steady_clock;

inline constexpr std::array caught{SIGINT, SIGTERM};
inline constexpr Clock::time_point never{};
inline std::atomic<Clock::time_point> requested_at = never;

/// One key press can arrive twice, when a parent process passes on what its whole group has got.
inline void handle(int signal) {
  const Clock::time_point now = Clock::now();
  Clock::time_point first = never;
  if (requested_at.compare_exchange_strong(first, now) || now - first < std::chrono::seconds(1)) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

#ifdef _WIN32
using Action = void (*)(int);
inline Action ours() { return handle; }
inline Action exchange(int signal, Action action) { return std::signal(signal, action); }
#else
using Action = struct sigaction;
inline Action ours() {
  Action action{};
  action.sa_handler = handle;
  action.sa_flags = SA_RESTART;
  return action;
}
inline Action exchange(int signal, const Action& action) {
  Action before{};
  sigaction(signal, &action, &before);
  return before;
}
#endif

inline std::mutex mutex;
inline int listeners = 0;
inline std::array<Action, caught.size()> displaced{};

}  // namespace detail::interrupt

FUSEGRAD_FUNC Interrupt::Interrupt() {
  using namespace detail::interrupt;
  const std::scoped_lock lock(mutex);
  if (listeners++ != 0) return;
  requested_at = never;
  for (std::size_t i = 0; i < caught.size(); ++i) displaced[i] = exchange(caught[i], ours());
}

FUSEGRAD_FUNC Interrupt::~Interrupt() {
  using namespace detail::interrupt;
  const std::scoped_lock lock(mutex);
  if (--listeners != 0) return;
  for (std::size_t i = 0; i < caught.size(); ++i) exchange(caught[i], displaced[i]);
}

// NOLINTNEXTLINE(*-to-static): the answer means something only while an object lives
FUSEGRAD_FUNC bool Interrupt::requested() const {
  return detail::interrupt::requested_at.load() != detail::interrupt::never;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
