#pragma once

#include <fusegrad/core/file.hpp>
#include <fusegrad/io/chart.hpp>
#include <fusegrad/io/plot.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {

FUSEGRAD_FUNC void write_svg(const std::filesystem::path& path, const std::vector<Chart>& charts,
                             const PlotOptions& options) {
  detail::AtomicFile file(path);
  file.write_text(detail::svg_of(charts, options.title));
  file.commit();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
