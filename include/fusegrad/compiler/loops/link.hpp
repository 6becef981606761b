// The compiler's entry point: from a graph to all the modules of its plan. A graph without loops has one module.
// Otherwise the parts between the loops are modules, and a loop is either one kernel or the modules of its body, which
// the runtime repeats.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/loops/kernel_module.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

FUSEGRAD_FUNC Assembly link(const ir::Graph& source, const TargetInfo& target, const Settings& settings);

/// Turns a graph without loops into a module.
using PartCompiler = std::function<Module(const AnalyzedGraph&)>;

/// For a step that one thread runs from start to end. Each loop stays as it is written: it repeats the modules of its
/// body, which work on copies of the slices.
FUSEGRAD_FUNC Assembly link_serial(const ir::Graph& source, const TargetInfo& target, const PartCompiler& compile_part);

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/compiler/loops/link-inl.hpp>
#endif
