#include "driver.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

struct Program {
  std::string text;
  std::optional<driver::Refusal> refusal{};
};

// Never destroyed, since handles are released until the process ends.
driver::Quirks& quirks = *new driver::Quirks;
std::map<cl_program, Program>& programs = *new std::map<cl_program, Program>;
std::map<cl_context, int>& references = *new std::map<cl_context, int>;
std::string& latest_options = *new std::string;
int late_uses = 0;
int unflushed = 0;

// Each build must reach the driver, and no binary made up here may outlast the tests.
[[maybe_unused]] const int uncached = setenv("FUSEGRAD_CACHE", "off", 1);  // NOLINT(concurrency-mt-unsafe): before main

cl_int answer(const void* bytes, std::size_t count, std::size_t room, void* value, std::size_t* size) {
  if (value != nullptr && room < count) return CL_INVALID_VALUE;
  if (value != nullptr) std::memcpy(value, bytes, count);
  if (size != nullptr) *size = count;
  return CL_SUCCESS;
}

std::string bytes_of(const auto value) { return {reinterpret_cast<const char*>(&value), sizeof(value)}; }

/// What a quirk says in place of the driver, if any does.
std::optional<std::string> claimed(cl_device_info what) {
  constexpr cl_device_info execution_units_per_core = 0x4254;
  constexpr cl_device_info compute_capability_minor = 0x4001;
  if (what == CL_DEVICE_VERSION && !quirks.version.empty()) return quirks.version + '\0';
  if (what == CL_DEVICE_COMPILER_AVAILABLE && !quirks.has_compiler) return bytes_of(cl_bool{CL_FALSE});
  if (what == CL_DEVICE_MAX_MEM_ALLOC_SIZE && quirks.largest_buffer != 0)
    return bytes_of(cl_ulong{quirks.largest_buffer});
  if (what == CL_DEVICE_SINGLE_FP_CONFIG && quirks.rounds_division)
    return bytes_of<cl_device_fp_config>(*quirks.rounds_division ? CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT : 0);
  if (!quirks.gpu.empty() && what == CL_DEVICE_TYPE) return bytes_of(cl_device_type{CL_DEVICE_TYPE_GPU});
  if (!quirks.gpu.empty() && what == CL_DEVICE_NAME) return quirks.gpu + '\0';
  if (!quirks.gpu.empty() && what == CL_DEVICE_VENDOR) return std::string(1, '\0');
  if (quirks.generation != 0 && what == compute_capability_minor) return bytes_of(cl_uint{0});
  if (!quirks.is_arc) return std::nullopt;
  switch (what) {
    case CL_DEVICE_TYPE: return bytes_of(cl_device_type{CL_DEVICE_TYPE_GPU});
    case CL_DEVICE_EXTENSIONS: return std::string("cl_intel_device_attribute_query") + '\0';
    case CL_DEVICE_MAX_COMPUTE_UNITS: return bytes_of(cl_uint{512});
    case execution_units_per_core: return bytes_of(cl_uint{16});
    default: return std::nullopt;
  }
}

std::string without_ptx(const std::string& text) {
  std::istringstream lines(text);
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("asm volatile") == std::string::npos && !line.starts_with(".target")) kept += line + '\n';
  }
  return kept;
}

cl_program create(cl_context context, const std::string& text, cl_int* status) {
  const std::string source = quirks.generation == 0 ? text : without_ptx(text);
  const char* start = source.c_str();
  cl_program program = REAL(clCreateProgramWithSource)(context, 1, &start, nullptr, status);
  programs[program] = {text};
  return program;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): OpenCL's names
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, std::size_t size, void* host, cl_int* status) {
  if (size < quirks.too_large) return REAL(clCreateBuffer)(context, flags, size, host, status);
  *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return nullptr;
}

cl_context clCreateContext(const cl_context_properties* properties, cl_uint count, const cl_device_id* devices,
                           void(CL_CALLBACK* notify)(const char*, const void*, std::size_t, void*), void* data,
                           cl_int* status) {
  cl_context context = REAL(clCreateContext)(properties, count, devices, notify, data, status);
  references[context] = 1;
  return context;
}

cl_int clRetainContext(cl_context context) {
  if (references[context]++ == 0) ++late_uses;
  return REAL(clRetainContext)(context);
}

cl_int clReleaseContext(cl_context context) {
  --references[context];
  return REAL(clReleaseContext)(context);
}

cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  cl_context context = nullptr;
  clGetEventInfo(*events, CL_EVENT_CONTEXT, sizeof(cl_context), static_cast<void*>(&context), nullptr);
  if (references[context] == 0) ++late_uses;
  return REAL(clWaitForEvents)(count, events);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const std::size_t* offset,
                              const std::size_t* global, const std::size_t* local, cl_uint count,
                              const cl_event* events, cl_event* event) {
  ++unflushed;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, count, events, event);
}

cl_int clFlush(cl_command_queue queue) {
  unflushed = 0;
  return REAL(clFlush)(queue);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info what, std::size_t room, void* value, std::size_t* size) {
  constexpr cl_device_info compute_capability_major = 0x4000;
  constexpr std::string_view extensions = "cl_nv_device_attribute_query";
  constexpr cl_ulong local_bytes = 48 << 10;
  if (const std::optional<std::string> bytes = claimed(what))
    return answer(bytes->data(), bytes->size(), room, value, size);
  if (quirks.generation != 0) {
    if (what == compute_capability_major) return answer(&quirks.generation, sizeof(cl_uint), room, value, size);
    if (what == CL_DEVICE_LOCAL_MEM_SIZE) return answer(&local_bytes, sizeof(local_bytes), room, value, size);
    if (what == CL_DEVICE_EXTENSIONS)
      return answer(std::string(extensions).c_str(), extensions.size() + 1, room, value, size);
  }
  if (!quirks.mesa.empty() && (what == CL_DEVICE_NAME || what == CL_DRIVER_VERSION)) {
    const std::string text = what == CL_DEVICE_NAME ? "llvmpipe (LLVM 15.0.6, 256 bits)" : quirks.mesa;
    return answer(text.c_str(), text.size() + 1, room, value, size);
  }
  return REAL(clGetDeviceInfo)(device, what, room, value, size);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint, const char** texts, const std::size_t*,
                                     cl_int* status) {
  return create(context, *texts, status);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id* devices,
                                     const std::size_t* sizes, const unsigned char** binaries, cl_int* statuses,
                                     cl_int* status) {
  if (quirks.generation != 0) return create(context, {*binaries, *binaries + *sizes}, status);
  cl_program program = REAL(clCreateProgramWithBinary)(context, count, devices, sizes, binaries, statuses, status);
  programs[program] = {};
  return program;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                      void(CL_CALLBACK* notify)(cl_program, void*), void* data) {
  auto& [text, refusal] = programs[program];
  latest_options = options;
  if (quirks.refuses) refusal = quirks.refuses(text);
  return refusal ? refusal->status : REAL(clBuildProgram)(program, count, devices, options, notify, data);
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info what, std::size_t room,
                             void* value, std::size_t* size) {
  const std::optional<driver::Refusal>& refusal = programs[program].refusal;
  if (refusal && what == CL_PROGRAM_BUILD_LOG)
    return answer(refusal->log.c_str(), refusal->log.size() + 1, room, value, size);
  return REAL(clGetProgramBuildInfo)(program, device, what, room, value, size);
}

cl_int clGetProgramInfo(cl_program program, cl_program_info what, std::size_t room, void* value, std::size_t* size) {
  const auto real = REAL(clGetProgramInfo);
  if (quirks.generation == 0) return real(program, what, room, value, size);
  const std::string binary = (quirks.unknown_binaries ? "" : ".target sm_90\n") + programs[program].text;
  const std::size_t count = quirks.second_device ? 2 : 1;
  if (what == CL_PROGRAM_DEVICES) {
    std::array<cl_device_id, 2> devices{};
    real(program, what, sizeof(cl_device_id), static_cast<void*>(&devices.at(count - 1)), nullptr);
    return answer(static_cast<const void*>(devices.data()), count * sizeof(cl_device_id), room, value, size);
  }
  if (what == CL_PROGRAM_BINARY_SIZES) {
    std::array<std::size_t, 2> sizes{};
    sizes.at(count - 1) = binary.size();
    return answer(sizes.data(), count * sizeof(std::size_t), room, value, size);
  }
  if (what != CL_PROGRAM_BINARIES) return real(program, what, room, value, size);
  if (room < count * sizeof(char*)) return CL_INVALID_VALUE;
  binary.copy(static_cast<char**>(value)[count - 1], binary.size());
  return CL_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

namespace driver {
namespace {

fusegrad::AnyArray wrapped(const fusegrad::Device& device, cl_mem_flags flags, void* host,
                           const fusegrad::TensorType& type) {
  const auto bytes = static_cast<std::size_t>(byte_count(type).factor());
  const std::shared_ptr<_cl_mem> memory(clCreateBuffer(device.native_context(), flags, bytes, host, nullptr),
                                        clReleaseMemObject);
  return fusegrad::AnyArray::wrap(device, memory, type);
}

}  // namespace

Acting::Acting(Quirks chosen) { quirks = std::move(chosen); }
Acting::~Acting() { quirks = {}; }

int uses_of_released_contexts() { return late_uses; }
std::string build_options() { return latest_options; }
int unflushed_launches() { return unflushed; }

fusegrad::Device reopened(const fusegrad::Device& device) {
  cl_device_id id = device.native_device();
  const std::shared_ptr<_cl_context> context(clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr),
                                             clReleaseContext);
  const std::shared_ptr<_cl_command_queue> queue(clCreateCommandQueue(context.get(), id, 0, nullptr),
                                                 clReleaseCommandQueue);
  return fusegrad::Device::adopt(queue);
}

fusegrad::Array<float> closed_to_the_host(const fusegrad::Device& device) {
  return fusegrad::Array<float>(wrapped(device, CL_MEM_HOST_NO_ACCESS, nullptr, {{4}}));
}

fusegrad::AnyArray in_host_memory(const fusegrad::Device& device, void* memory, const fusegrad::TensorType& type) {
  return wrapped(device, CL_MEM_USE_HOST_PTR, memory, type);
}

}  // namespace driver
