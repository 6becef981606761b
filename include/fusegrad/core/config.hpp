// The two forms of the library. Header-only is the default. With FUSEGRAD_COMPILED defined, headers only declare, and
// the bodies in the -inl.hpp files come from the compiled library. Each form has its own inline namespace, so a
// program that mixes them gets a link error or two separate copies, never a clash.
#pragma once

#include <fusegrad/core/version.hpp>

#ifdef FUSEGRAD_COMPILED
#define FUSEGRAD_ABI compiled
#define FUSEGRAD_FUNC
#else
#define FUSEGRAD_ABI header_only
#define FUSEGRAD_FUNC inline
#endif

// Microsoft's <windows.h> defines these as macros, which would replace `fg::max` and `std::max` alike.
#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#undef min
#undef max
#endif

#ifdef _MSC_VER
#define FUSEGRAD_NOINLINE __declspec(noinline)
#else
#define FUSEGRAD_NOINLINE __attribute__((noinline))
#endif
