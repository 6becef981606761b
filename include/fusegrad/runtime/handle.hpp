#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/name.hpp>
#include <fusegrad/runtime/fork.hpp>
#include <memory>
#include <string>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// The pointer inside a public handle, called `owner` in messages. Using an empty one throws, and so does using any
/// after a fork.
template <class T, Name owner, ErrorCode code = ErrorCode::not_initialized>
class Handle {
 public:
  Handle() = default;
  Handle(std::shared_ptr<T> pointer) : pointer_(std::move(pointer)) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] const std::shared_ptr<T>& shared() const {
    require_not_forked();
    if (!pointer_) throw Error(code, "the " + std::string(owner.view()) + " is empty: it has been moved from");
    return pointer_;
  }
  T* operator->() const { return shared().get(); }
  T& operator*() const { return *shared(); }

  friend bool operator==(const Handle&, const Handle&) = default;

 private:
  std::shared_ptr<T> pointer_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
