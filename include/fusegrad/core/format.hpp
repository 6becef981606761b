// The one place that includes fmt. Only library bodies include this file, so a user of the compiled form never does.
#pragma once

// An application that has already included fmt has chosen how to link it. Otherwise we must need no library.
#if !defined(FMT_VERSION) && !defined(FMT_HEADER_ONLY)
#define FMT_HEADER_ONLY
#include <fmt/format.h>
#undef FMT_HEADER_ONLY
#endif

#include <fmt/format.h>
#include <fmt/ranges.h>
