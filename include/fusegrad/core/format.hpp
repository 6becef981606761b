// The one place that includes fmt. Only library bodies include this file, so a user of the compiled form never does.
#pragma once

// An application that has already included fmt has chosen how to link it. Otherwise we must need no library of fmt's.
#if !defined(FMT_VERSION) && !defined(FMT_HEADER_ONLY)
#ifdef FUSEGRAD_COMPILES_FMT
// The compiled library holds fmt's bodies once, in a namespace that cannot clash with an application's own fmt.
#define FMT_BEGIN_NAMESPACE \
  namespace fmt {           \
  inline namespace for_fusegrad {
#define FMT_END_NAMESPACE \
  }                       \
  }
#else
#define FMT_HEADER_ONLY
#include <fmt/format.h>
#undef FMT_HEADER_ONLY
#endif
#endif

#include <fmt/format.h>
#include <fmt/ranges.h>
