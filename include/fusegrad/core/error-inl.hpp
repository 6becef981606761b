#pragma once

#include <fusegrad/core/error.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC void internal_error(std::string_view what, std::source_location where) {
  throw Error(ErrorCode::internal, "internal error, please report it: " + std::string(what) + " (" + where.file_name() +
                                       ":" + std::to_string(where.line()) + ")");
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
