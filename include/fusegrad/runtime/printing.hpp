// Arrays as text, for people.
#pragma once

#include <fusegrad/core/config.hpp>
#include <fusegrad/runtime/array.hpp>
#include <iosfwd>

namespace fusegrad::inline FUSEGRAD_ABI {

/// "[[1, 2],\n [3, 4]]", with numbers as the stream is set to show them. Of more than 1000 elements, it shows both ends
/// of each axis. Waits and throws as `read` does.
FUSEGRAD_FUNC std::ostream& operator<<(std::ostream& out, const AnyArray& array);

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/runtime/printing-inl.hpp>
#endif
