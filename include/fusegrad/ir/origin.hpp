// Where in a model a node comes from. Only messages and the names of kernels depend on it.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/pinned.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::ir {

/// A line of a user's program.
struct Place {
  const char* file = nullptr;
  int line = 0;

  explicit operator bool() const { return file != nullptr; }

  /// "model.cpp:12". The folders are left out, since a stub carries this text to other machines.
  [[nodiscard]] std::string text() const {
    const std::string_view path = file;
    return std::string(path.substr(path.find_last_of("/\\") + 1)) + ':' + std::to_string(line);
  }
};

struct Origin {
  /// A composite operation, such as "batch_norm", or null. It must be a string literal, and no part of a name of
  /// OpenCL's.
  const char* operation = nullptr;
  bool is_backward = false;  ///< Whether reverse mode made the node.
  Place place{};
  std::uint64_t primal = 0;  ///< If it did, the serial number of the node that it was going back through.
};

/// While it lives, the nodes that this thread makes have its origin.
class OriginScope : detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  explicit OriginScope(Origin origin) : outer_(std::exchange(current(), origin)) {}
  /// These change only one part of the origin.
  explicit OriginScope(Place place) : outer_(current()) { current().place = place; }
  explicit OriginScope(const char* operation) : outer_(current()) { current().operation = operation; }
  ~OriginScope() { current() = outer_; }

  static Origin& current() {
    static thread_local Origin origin;
    return origin;
  }

 private:
  Origin outer_;
};

/// Gives nodes the place of a user's call. As a default argument it lives to the end of the caller's statement, and so
/// also covers the operators there, which can have no such argument. A call from within the library changes nothing.
class Caller : OriginScope {
 public:
  Caller(const char* file, int line) : OriginScope(current()) {
    constexpr std::string_view own = __FILE__;
    constexpr std::string_view library = own.substr(0, own.size() - std::string_view("ir/origin.hpp").size());
    const std::string_view path = file;
    // The compiled library may have found its headers by another path than the program has.
    if (!path.starts_with(library) && path.find("include/fusegrad/") == std::string_view::npos)
      current().place = {file, line};
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::ir

/// The last parameter of an operation. `std::source_location` would need Clang 16.
#define FUSEGRAD_CALLER const ::fusegrad::ir::Caller& = {__builtin_FILE(), __builtin_LINE()}
