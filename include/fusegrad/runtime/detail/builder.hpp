// From source text to a program: out of the cache on the disk, or through the driver's compiler.
#pragma once

#include <atomic>
#include <fusegrad/runtime/detail/binary.hpp>
#include <fusegrad/runtime/detail/capabilities.hpp>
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
        options_(build_options_for(device_)),
        cache_(DiskCache::from_environment(gains_from_cache(device_.platform().name()))),
        identity_(fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n", device_.platform().name(), device_.platform().version(),
                              device_.name(), device_.version(), device_.driver_version(), options_)) {}

  Outcome build(const std::string& source) {
    ++builds;
    if (!cache_) return from_source(source);
    const std::string key = identity_ + source;
    if (std::optional<Outcome> cached = from_binary(cache_->load(key).value_or(""));
        cached && cached->status == CL_SUCCESS) {
      ++cached_builds;
      return std::move(*cached);
    }
    Outcome built = from_source(source);
    if (built.status != CL_SUCCESS) return built;
    if (const std::string binary = binary_of(built.program, device_); !binary.empty()) cache_->store(key, binary);
    return built;
  }

  std::atomic<std::int64_t> builds = 0;
  std::atomic<std::int64_t> cached_builds = 0;

 private:
  /// PoCL has a cache of its own, and compiles each kernel once more to give a binary. A simulator's builds depend on
  /// settings that no key can see.
  static bool gains_from_cache(std::string_view platform) {
    return platform != "Portable Computing Language" && platform != "Oclgrind";
  }

  [[nodiscard]] Outcome finish(compute::program program) const {
    cl_device_id id = device_.id();
    const cl_int status = clBuildProgram(program.get(), 1, &id, options_.c_str(), nullptr, nullptr);
    return {std::move(program), status};
  }

  /// Processes that build one source at the same time, as ranks do, race in PoCL's cache. The loser's build fails with
  /// no diagnostic, and finds the winner's result on its next try.
  [[nodiscard]] Outcome compile(const std::string& source) const {
    constexpr int most_tries = 4;
    for (int tries = 1;; ++tries) {
      Outcome built = finish(compute::program::create_with_source(source, context_));
      if (built.status != CL_BUILD_PROGRAM_FAILURE || tries == most_tries) return built;
      const auto log = built.program.get_build_info<std::string>(CL_PROGRAM_BUILD_LOG, device_);
      if (!log.starts_with("Device ") || log.find("failed to build the program") == std::string::npos) return built;
    }
  }

  [[nodiscard]] Outcome from_source(const std::string& source) const {
    return checked("load kernels", [&] {
      Outcome first = compile(source);
      if (first.status != CL_SUCCESS || !is_nvidia_ || source.find(plan::hopper_only) == std::string::npos)
        return first;
      if (std::optional<Outcome> second = from_binary(uncover_hopper(binary_of(first.program, device_))))
        return std::move(*second);
      // The first build will do only if its kernels use none of the hidden instructions.
      if (source.find(plan::first_build_exit) != std::string::npos) first.status = CL_INVALID_BINARY;
      return first;
    });
  }

  [[nodiscard]] std::optional<Outcome> from_binary(const std::string& binary) const {
    std::optional<compute::program> program = load_binary(binary, context_, device_);
    if (!program) return std::nullopt;
    return finish(std::move(*program));
  }

  compute::context context_;
  compute::device device_;
  bool is_nvidia_;
  std::string options_;
  std::optional<DiskCache> cache_;
  std::string identity_;  // all but the source that a binary depends on
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
