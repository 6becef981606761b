#pragma once

#include <fusegrad/check/to_host.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/visit.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::check {

FUSEGRAD_FUNC HostTensor to_host(const AnyArray& array) {
  std::vector<std::byte> bytes(static_cast<std::size_t>(byte_count(array.type()).factor()));
  array.read(bytes);
  return {array.type(), decode(bytes, array.type().element)};
}

FUSEGRAD_FUNC HostInputs to_host(std::span<const Binding> bindings) {
  const detail::Overloaded elements_of{
      [](const HostData& host) { return decode(host.bytes, host.element); },
      [](const std::shared_ptr<detail::DeviceTensor>& tensor) { return to_host(AnyArray(tensor)).elements; }};
  HostInputs inputs;
  for (const Binding& binding : bindings) {
    if (!inputs.emplace(binding.name, std::visit(elements_of, binding.value)).second) {
      throw Error(ErrorCode::bad_binding, "interpret: input \"" + binding.name + "\" is bound twice");
    }
    const auto* host = std::get_if<HostData>(&binding.value);
    const Dims shape = host != nullptr ? host->shape : AnyArray(std::get<1>(binding.value)).shape();
    if (!shape.empty()) inputs.shapes[binding.name] = shape;
  }
  return inputs;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::check
