// From source text to a program: out of the cache on the disk, or through the driver's compiler.
#pragma once

#include <atomic>
#include <fusegrad/runtime/detail/disk_cache.hpp>
#include <fusegrad/runtime/detail/hopper.hpp>
#include <optional>
#include <string>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

class Builder : Pinned {
 public:
  /// A program, built or not: the status says which, and the program has the log.
  struct Outcome {
    compute::program program;
    cl_int status;
  };

  Builder(compute::context context, compute::device device, bool is_nvidia)
      : context_(std::move(context)),
        device_(std::move(device)),
        is_nvidia_(is_nvidia),
        cache_(DiskCache::from_environment(gains_from_cache(device_.platform().name()))),
        identity_(fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n", device_.platform().name(), device_.platform().version(),
                              device_.name(), device_.version(), device_.driver_version(), options)) {}

  Outcome build(const std::string& source) {
    ++builds;
    if (!cache_) return from_source(source);
    const std::string key = identity_ + source;
    if (std::optional<compute::program> program = from_binary(cache_->load(key).value_or(""))) {
      ++cached_builds;
      return {std::move(*program), CL_SUCCESS};
    }
    Outcome built = from_source(source);
    if (const std::string binary = binary_of(built); !binary.empty()) cache_->store(key, binary);
    return built;
  }

  std::atomic<std::int64_t> builds = 0;
  std::atomic<std::int64_t> cached_builds = 0;

 private:
  static constexpr const char* options = "-w";  // or PoCL would count warnings aloud on the application's stderr

  /// PoCL has a cache of its own, and compiles each kernel once more to give a binary. A simulator's builds depend on
  /// settings that no key can see.
  static bool gains_from_cache(std::string_view platform) {
    return platform != "Portable Computing Language" && platform != "Oclgrind";
  }

  [[nodiscard]] Outcome finish(compute::program program) const {
    cl_device_id id = device_.id();
    const cl_int status = clBuildProgram(program.get(), 1, &id, options, nullptr, nullptr);
    return {std::move(program), status};
  }

  [[nodiscard]] Outcome from_source(const std::string& source) const {
    return checked("load kernels", [&] {
      Outcome first = finish(compute::program::create_with_source(source, context_));
      if (first.status != CL_SUCCESS || !is_nvidia_ || source.find(plan::hopper_only) == std::string::npos)
        return first;
      std::optional<compute::program> second = uncover_hopper(first.program, context_);
      return second ? finish(std::move(*second)) : first;
    });
  }

  /// None if the driver does not take it.
  [[nodiscard]] std::optional<compute::program> from_binary(const std::string& binary) const {
    if (binary.empty()) return std::nullopt;
    cl_device_id id = device_.id();
    const std::size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    cl_program loaded = clCreateProgramWithBinary(context_.get(), 1, &id, &size, &bytes, nullptr, nullptr);
    if (loaded == nullptr) return std::nullopt;
    Outcome outcome = finish(compute::program(loaded, false));
    return outcome.status == CL_SUCCESS ? std::optional(std::move(outcome.program)) : std::nullopt;
  }

  /// Empty if there is none. An application's context may have several devices, and a program a binary for each.
  [[nodiscard]] static std::string binary_of(const Outcome& built) try {
    if (built.status != CL_SUCCESS || built.program.get_devices().size() != 1) return {};
    std::string binary(built.program.get_info<std::size_t>(CL_PROGRAM_BINARY_SIZES), '\0');
    char* bytes = binary.data();
    const cl_int status =
        clGetProgramInfo(built.program.get(), CL_PROGRAM_BINARIES, sizeof(bytes), static_cast<void*>(&bytes), nullptr);
    return status == CL_SUCCESS ? binary : "";
  } catch (const compute::opencl_error&) {
    return {};
  }

  compute::context context_;
  compute::device device_;
  bool is_nvidia_;
  std::optional<DiskCache> cache_;
  std::string identity_;  // all but the source that a binary depends on
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
