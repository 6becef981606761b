// The test program has its own OpenCL functions in front of the loader's, through which the installed driver can act
// as others do. They have a file to themselves, so that the tests parse none of OpenCL's interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <fusegrad/core/pinned.hpp>
#include <fusegrad/runtime/array.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace driver {

struct Refusal {
  std::int32_t status = 0;
  std::string log{};
};

struct Quirks {
  /// There is no room for a buffer of so many bytes. Truly filling a device would take all of the host's memory.
  std::size_t too_large = SIZE_MAX;
  /// Unless 0, the device is NVIDIA's, of this compute capability. A program's binary is then its source as if it were
  /// PTX. Lines with inline PTX are not compiled.
  std::uint32_t generation = 0;
  /// That binary names no target.
  bool unknown_binaries = false;
  /// Programs list another device before the one that they are built for.
  bool second_device = false;
  /// Decides on each build, given the source or the binary.
  std::function<std::optional<Refusal>(std::string_view)> refuses{};
  /// Unless empty, the device is llvmpipe, with this version of Mesa.
  std::string mesa{};
  /// Unless empty, what the device says of its OpenCL.
  std::string version{};
  bool has_compiler = true;
  /// The device is an Arc A770, with 512 execution units in 32 cores.
  bool is_arc = false;
  /// Whether the device offers correctly rounded division, if that is to differ from the truth.
  std::optional<bool> rounds_division{};
  /// Unless 0, the largest buffer that the device claims to have.
  std::uint64_t largest_buffer = 0;
  /// Unless empty, the device is a GPU of this name, from no vendor.
  std::string gpu{};
};

/// The driver has the quirks while this lives.
class Acting : fusegrad::detail::Pinned {  // NOLINT(*-special-member-functions)
 public:
  explicit Acting(Quirks chosen);
  ~Acting();
};

/// How often a context has been retained or waited in after its last release, which a strict driver refuses.
int uses_of_released_contexts();

/// Those of the latest build.
std::string build_options();

/// The launches that have been queued since the last flush.
int unflushed_launches();

/// The same hardware in a new context, which asks the driver for its facts again.
fusegrad::Device reopened(const fusegrad::Device& device);

/// Four floats that the driver lets kernels use, and refuses to the host.
fusegrad::Array<float> closed_to_the_host(const fusegrad::Device& device);

/// Wraps a buffer that works in the host's `memory`.
fusegrad::AnyArray in_host_memory(const fusegrad::Device& device, void* memory, const fusegrad::TensorType& type);

}  // namespace driver
