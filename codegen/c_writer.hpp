// A stub for C: a header, and the source that joins it to the C++ stub.
#pragma once

#include <fusegrad/runtime/detail/module.hpp>
#include <string>
#include <string_view>

namespace fusegrad::codegen {

struct CStub {
  std::string header;  ///< NAME.h
  std::string source;
};

CStub c_stub(const detail::Module& module, std::string_view name);

}  // namespace fusegrad::codegen
