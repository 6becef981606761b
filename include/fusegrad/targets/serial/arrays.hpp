// The arrays of a procedure. Each has one element type, so a buffer that tensors of several types share is several
// arrays.
#pragma once

#include <fusegrad/compiler/tile/names.hpp>
#include <fusegrad/kernel/procedure.hpp>
#include <fusegrad/targets/common/elements.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::targets::serial {

class Arrays {
 public:
  /// Where a call has room for it.
  enum class Life : std::uint8_t { call, object };

  /// A new array.
  Expr add(const std::string& name, ElementType element, std::int64_t count, Life life = Life::call) {
    return arrays_
        .emplace_back(Array{variable(memory_type(element).pointer(Space::thread), names_.take(name)), count,
                            bytes_of(element), life})
        .variable;
  }

  /// The array for a tensor in one of the plan's buffers. It grows to hold the largest.
  Expr at(plan::Argument place, const TensorType& type, Life life = Life::call) {
    const auto [known, is_new] = shared_.try_emplace({place, type.element}, arrays_.size());
    if (is_new)
      add(numbered(place.role == plan::Argument::Role::output ? "result" : "buffer", place.index), type.element, 0,
          life);
    Array& array = arrays_[known->second];
    array.count = std::max(array.count, element_count(type.shape).number());
    return array.variable;
  }

  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = 0;
    for (const Array& array : arrays_) total += array.bytes();
    return total;
  }

  /// Declares them. The smallest are the body's own variables, as far as `stack_bytes` go.
  void declare(kir::Procedure& procedure, std::int64_t stack_bytes, std::int64_t alignment) && {
    std::ranges::stable_sort(arrays_, {}, &Array::bytes);
    kir::Body locals;
    for (const Array& array : arrays_) {
      const bool is_local = array.life == Life::call && array.bytes() <= stack_bytes;
      if (is_local) stack_bytes -= array.bytes();
      Builder(is_local ? locals : procedure.members)
          .array(array.variable.type().pointee(), array.variable->text, {std::max<std::int64_t>(array.count, 1)},
                 alignment);
    }
    procedure.body.insert(procedure.body.begin(), locals.begin(), locals.end());
  }

 private:
  struct Array {
    Expr variable;
    std::int64_t count;
    std::int64_t element_bytes;
    Life life;

    [[nodiscard]] std::int64_t bytes() const { return count * element_bytes; }
  };

  std::vector<Array> arrays_;
  std::map<std::pair<plan::Argument, ElementType>, std::size_t> shared_;
  compiler::NamePool names_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::targets::serial
