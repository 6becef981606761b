// Users' names may hold any bytes. In generated C++ they stay text.
#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

namespace fusegrad::codegen {

/// A string literal with just these bytes, in printable ASCII. It is also safe at the end of a `//` comment.
std::string literal(std::string_view text);

/// The identifiers of one C++ scope. Each is new to the scope, and neither a keyword nor a well-known macro.
class Scope {
 public:
  Scope(std::initializer_list<std::string> taken = {}) : taken_(taken) {}

  std::string snake_case(std::string_view name);
  std::string camel_case(std::string_view name);

 private:
  std::string claim(const std::string& wanted);

  std::set<std::string> taken_;
};

}  // namespace fusegrad::codegen
