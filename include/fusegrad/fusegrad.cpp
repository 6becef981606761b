// The compiled form of the library as one file, for a build without CMake. Compile it once:
//
//   g++ -std=c++20 -O2 -Iinclude -c include/fusegrad/fusegrad.cpp
//   g++ -std=c++20 -Iinclude -DFUSEGRAD_COMPILED app.cpp fusegrad.o -lOpenCL
//
// It includes safetensors and checkpoints if nlohmann-json is installed. For IDX, npz and gzipped CSV files,
// compile it with -DFUSEGRAD_WITH_ZLIB, and link with -lz. For ONNX models, add -DFUSEGRAD_WITH_ONNX.

// Once config.hpp has chosen the compiled form, the macro is taken away so that each header includes its bodies.
#undef FUSEGRAD_COMPILED
#define FUSEGRAD_COMPILED
#include <fusegrad/core/config.hpp>
#undef FUSEGRAD_COMPILED

#include <fusegrad/function.hpp>
#include <fusegrad/fusegrad.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/npy.hpp>
#include <fusegrad/io/tuning.hpp>
#include <fusegrad/runtime/stub.hpp>

#if __has_include(<nlohmann/json.hpp>)
#include <fusegrad/io/safetensors.hpp>
#include <fusegrad/train/c_interface.hpp>
#include <fusegrad/train/checkpoint.hpp>
#include <fusegrad/train/weights.hpp>
#endif

#ifdef FUSEGRAD_WITH_ZLIB
#include <fusegrad/io/idx.hpp>
#include <fusegrad/io/npz.hpp>
#endif

#ifdef FUSEGRAD_WITH_ONNX
#include <fusegrad/io/onnx.hpp>
#endif
