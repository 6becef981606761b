// The compiler for steps that one thread runs from start to end: a graph in, the text of a function out. It needs no
// device. See docs/functions.md and docs/real-time.md.
#pragma once

#include <fusegrad/core/cell.hpp>
#include <fusegrad/ir/graph.hpp>
#include <fusegrad/plan/plan.hpp>
#include <memory>
#include <string>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::pipeline {

/// The function takes a pointer for each cell, each input and each output. It returns 0, or the number of a check,
/// counting from 1, and has then written nothing.
struct GeneratedFunction {
  std::string source;
  std::vector<std::shared_ptr<detail::Cell>> cells{};
  std::vector<plan::Port> inputs{};  ///< In alphabetical order.
  std::vector<TensorType> outputs{};
  std::vector<std::size_t> updated{};  ///< Among the cells.
  std::vector<plan::Check> checks{};
  bool needs_double = false;
  std::vector<std::size_t> prepared{};  ///< The cells from which the prologue computes.
};

/// OpenCL C for one row of the batch. `sizes` gives all other run-time sizes. The target's kind and vector width only
/// affect speed. Without cells, it takes one pointer in their place, which it ignores.
FUSEGRAD_FUNC GeneratedFunction generate_function(const std::string& name, const ir::Graph& graph, const Target& target,
                                                  const Sizes& sizes);

/// A C++ struct `Step`, with the function as `run` and its prologue as `prepare`, for vectors of 16, 8 or 4 floats, or
/// for none with a width of 1. It is written in the terms of codegen/cpp_prelude.hpp.
FUSEGRAD_FUNC GeneratedFunction generate_cpp(const ir::Graph& graph, std::int64_t batch, const Sizes& sizes,
                                             std::int64_t vector_width);

/// What a failure of the check means, without the value that has failed it.
FUSEGRAD_FUNC std::string describe(const plan::Check& check);

}  // namespace fusegrad::inline FUSEGRAD_ABI::pipeline

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/program/serial/generate-inl.hpp>
#endif
