// The whole library, but for the file formats that need a library of their own.
#pragma once

#include <fusegrad/check/backends.hpp>
#include <fusegrad/check/find_nan.hpp>
#include <fusegrad/check/gradients.hpp>
#include <fusegrad/check/interpret.hpp>
#include <fusegrad/check/to_host.hpp>
#include <fusegrad/language.hpp>
#include <fusegrad/program/compile.hpp>
#include <fusegrad/program/objective.hpp>
#include <fusegrad/program/summary.hpp>
#include <fusegrad/runtime/printing.hpp>
#include <fusegrad/train/fit.hpp>
