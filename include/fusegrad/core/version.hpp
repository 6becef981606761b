// The version, for `#if`. The build reads it from here.
#pragma once

// NOLINTBEGIN(*-macro-to-enum)
#define FUSEGRAD_VERSION_MAJOR 1
#define FUSEGRAD_VERSION_MINOR 1
#define FUSEGRAD_VERSION_PATCH 0
// NOLINTEND(*-macro-to-enum)
