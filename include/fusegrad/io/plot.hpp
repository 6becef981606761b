// Line charts of any numbers, as SVG files.
#pragma once

#include <filesystem>
#include <fusegrad/core/config.hpp>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// Values at 1, 2, 3 and so on. One that is not finite leaves a gap.
struct Curve {
  std::string name;
  std::vector<double> values;
};

struct Chart {
  std::string name;
  std::string across;         ///< What the horizontal axis counts.
  std::vector<Curve> curves;  ///< An empty one is left out, and keeps its colour from the others.
};

struct PlotOptions {
  std::string title{};
};

/// The charts in rows of two. The file is replaced atomically.
FUSEGRAD_FUNC void write_svg(const std::filesystem::path& path, const std::vector<Chart>& charts,
                             const PlotOptions& options = {});

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/plot-inl.hpp>
#endif
