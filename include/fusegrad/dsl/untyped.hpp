// The bodies of the typed operations that are more than one primitive. Axes are as users write them.
#pragma once

#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/shape_rules.hpp>
#include <fusegrad/ir/node.hpp>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {

FUSEGRAD_FUNC ir::Value reduce(ir::Reduction kind, const ir::Value& x, Numbers axes, bool keep);
FUSEGRAD_FUNC ir::Value mean(const ir::Value& x, Numbers axes, bool keep);
/// The position of the first extreme value, or of the first NaN.
FUSEGRAD_FUNC ir::Value position_of(ir::Reduction extreme, const ir::Value& x, Numbers axes, bool keep);

FUSEGRAD_FUNC ir::Value matmul(const ir::Value& a, const ir::Value& b);
FUSEGRAD_FUNC ir::Value transpose(const ir::Value& x, Numbers order);
FUSEGRAD_FUNC ir::Value slice(const ir::Value& x, std::int64_t axis, std::int64_t start, std::int64_t stop);
FUSEGRAD_FUNC ir::Value flip(const ir::Value& x, std::int64_t axis);
FUSEGRAD_FUNC ir::Value concat(std::vector<ir::Value> pieces, std::int64_t axis);

/// Throws unless the two have one shape.
FUSEGRAD_FUNC void require_same_shape(std::string_view operation, const ir::Value& a, const ir::Value& b);

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/dsl/untyped-inl.hpp>
#endif
