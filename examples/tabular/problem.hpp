// A table as numbers that a network can learn from.
#pragma once

#include <cstdint>
#include <fusegrad/io/host_array.hpp>

#include "options.hpp"

struct Problem {
  fusegrad::HostArray features;  ///< float32[rows, n]: numbers standardized, and text one-hot.
  fusegrad::HostArray target;    ///< The class as int32[rows], or the standardized number as float32[rows].
  std::int64_t classes = 0;      ///< None for regression.
  double unit = 1;               ///< What 1 in a standardized target stands for.
};

/// Prints what it makes of the table.
Problem read_problem(const Options& options);
