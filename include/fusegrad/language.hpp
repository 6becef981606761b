// All that describes a step, and nothing that runs one: what a model for the build-time stage includes.
#pragma once

#include <fusegrad/dsl/custom_derivative.hpp>
#include <fusegrad/dsl/derivatives.hpp>
#include <fusegrad/dsl/elementwise.hpp>
#include <fusegrad/dsl/gradient.hpp>
#include <fusegrad/dsl/indexing.hpp>
#include <fusegrad/dsl/input.hpp>
#include <fusegrad/dsl/integers.hpp>
#include <fusegrad/dsl/math.hpp>
#include <fusegrad/dsl/model.hpp>
#include <fusegrad/dsl/operators.hpp>
#include <fusegrad/dsl/random.hpp>
#include <fusegrad/dsl/reductions.hpp>
#include <fusegrad/dsl/state.hpp>
#include <fusegrad/dsl/views.hpp>
#include <fusegrad/nn/activations.hpp>
#include <fusegrad/nn/class_losses.hpp>
#include <fusegrad/nn/ensemble.hpp>
#include <fusegrad/nn/linear.hpp>
#include <fusegrad/nn/losses.hpp>
#include <fusegrad/nn/minimize.hpp>
#include <fusegrad/nn/optimizers.hpp>
#include <fusegrad/nn/parameter_groups.hpp>
#include <fusegrad/nn/schedules.hpp>
#include <fusegrad/program/graph_of.hpp>
