// Tells the runtime which plans of one step have the same prologue, so that their size classes share its results.
#pragma once

#include <cstdint>
#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/core/hash.hpp>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::pipeline {

/// A hash of the prologue's tasks with their tiles, of the state that they read, and of where they keep their results.
inline std::uint64_t prologue_key(const compiler::Assembly& assembly, TargetKind target) {
  using Role = plan::Argument::Role;
  std::string text(name_of(target));
  for (const compiler::Piece& piece : assembly.pieces) {
    compiler::NodeSet results;
    const auto name = [&](compiler::Tensor tensor) {
      const plan::Argument buffer = piece.wiring.at(piece.module.buffers.at(tensor));
      if (buffer.role == Role::state) return fmt::format("state {}", buffer.index);
      return fmt::format(
          "{} {} at {}, {}", assembly.scratch.at(buffer.index).is_persistent ? "persistent" : "temporary",
          results.insert(tensor).first, to_string(piece.module.offset_of(tensor)), to_string(tensor->type));
    };
    for (const compiler::Kernel& kernel : piece.module.prologue()) {
      for (const compiler::Task& task : kernel.tasks) text += compiler::print_task(task, name);
    }
  }
  return detail::hash_of(text);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::pipeline
