#pragma once

#include <fusegrad/io/onnx.hpp>
#include <fusegrad/onnx/description.hpp>
#include <fusegrad/onnx/dimensions.hpp>
#include <fusegrad/onnx/reader.hpp>
#include <fusegrad/onnx/roles.hpp>
#include <fusegrad/onnx/tracer.hpp>
#include <fusegrad/onnx/writer.hpp>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::onnx {

struct Source {
  std::string name;  ///< Its path, in quotes.
  Model model;
  std::vector<OnnxInput> inputs{};
};

FUSEGRAD_FUNC const Source& SharedSource::get() const {
  if (!source_) throw Error(ErrorCode::not_initialized, "this ONNX model has been moved from");
  return *source_;
}

inline void require_supported(const Source& source) {
  constexpr std::size_t most_listed = 200;
  const std::map<std::string, std::string> lacks = unsupported_parts(source.model);
  if (lacks.empty()) return;
  std::string list;
  for (const auto& [part, place] : lacks | std::views::take(most_listed))
    list += fmt::format("\n  {} ({})", part, place);
  if (lacks.size() > most_listed) list += fmt::format("\n  and {} more", lacks.size() - most_listed);
  throw Error(ErrorCode::unsupported,
              fmt::format("read {}: it uses what fusegrad does not support:{}", source.name, list));
}

inline std::vector<OnnxInput> inputs_of(const Model& model, const InputFile& file, const SizesByName& sizes) {
  const Dimensions dimensions(model.graph.inputs, sizes);
  std::vector<OnnxInput> inputs;
  for (const Port& port : model.graph.inputs) {
    if (!port.element) file.fail(fmt::format("its input {} has no type", excerpt(port.name)));
    inputs.push_back({port.name, *port.element, dimensions.shape_of(port)});
  }
  return inputs;
}

/// 16-bit weights are trained as floats. `reseed` gives the file's values back.
template <Real T>
Weight weight_of(const Tensor& tensor) {
  const Initializer stored([array = tensor.array](const TensorType& type, std::uint64_t /*seed*/) {
    return Fill{.kind = Fill::Kind::bytes, .bytes = array->type == type ? array->bytes : array->as<T>().bytes};
  });
  Variable variable = make_variable({tensor.array->type.shape, element_type_of<T>}, stored);
  if (tensor.role == Role::parameter) return Weight(std::in_place_type<Parameter<AnyShape, T>>, std::move(variable));
  return Weight(std::in_place_type<State<AnyShape, T>>, std::move(variable));
}

inline Value node_of(const Weight& weight) {
  return std::visit([](const auto& state) { return state.variable().node; }, weight);
}

inline void require_suits(const OnnxInput& input, const Value& given) {
  const auto suits = [](Size stated, Size size) { return !stated.is_fixed() || stated == size; };
  const bool has_shape = !input.shape || std::ranges::equal(*input.shape, given->shape(), suits);
  if (has_shape && given->element() == input.element) return;
  const bool fixes_batch =
      !has_shape && input.shape->size() == given->rank() && !suits(input.shape->front(), given->shape()[0]);
  throw Error(
      has_shape ? ErrorCode::type_mismatch : ErrorCode::shape_mismatch,
      fmt::format("its input {} is {}{}, and is given {}{}", excerpt(input.name), name_of(input.element),
                  input.shape ? to_string(*input.shape) : "", to_string(given->type),
                  fixes_batch ? ". For other batches, export it with a dynamic first axis, or call it in vmap" : ""));
}

inline void require_input_count(const Source& source, std::size_t count) {
  if (count == source.inputs.size()) return;
  std::vector<std::string> names(source.inputs.size());
  std::ranges::transform(source.inputs, names.begin(), [](const OnnxInput& input) { return excerpt(input.name); });
  throw Error(ErrorCode::bad_binding,
              fmt::format("{} takes the inputs [{}], and is given {}", source.name, fmt::join(names, ", "), count));
}

/// Where a type leaves a size open, the file's is taken.
inline Dims stated_shape(const OnnxInput& input, const Extents& extents) {
  if (!extents.known && input.shape) return *input.shape;
  Extents spelled = extents;
  std::vector<std::size_t> open;
  for (std::size_t axis = 0; input.shape && axis < std::min(extents.rank, input.shape->size()); ++axis) {
    const Extent& extent = extents[axis];
    if (extent.kind != Extent::Kind::dim && (extent.kind != Extent::Kind::any || extent.formula != nullptr)) continue;
    spelled[axis] = {};
    open.push_back(axis);
  }
  Dims shape = Sizes().resolve(spelled);
  for (std::size_t i = 0; input.shape && i < open.size(); ++i) shape[open[i]] = (*input.shape)[open[i]];
  return shape;
}

}  // namespace detail::onnx

FUSEGRAD_FUNC const ir::Value& OnnxResults::find(std::string_view name) const {
  const auto found = std::ranges::find(results_, name, &NamedValue::name);
  if (found != results_.end()) return found->value;
  std::vector<std::string> names(results_.size());
  std::ranges::transform(results_, names.begin(),
                         [](const NamedValue& result) { return detail::excerpt(result.name); });
  throw Error(ErrorCode::invalid_option,
              fmt::format("the model has no result {}, only {}", detail::excerpt(name), fmt::join(names, ", ")));
}

FUSEGRAD_FUNC const ir::Value& OnnxResults::at(std::size_t position) const {
  if (position < results_.size()) return results_[position].value;
  throw Error(ErrorCode::invalid_option,
              fmt::format("the model has {} results, and so none at position {}", results_.size(), position));
}

FUSEGRAD_FUNC OnnxResults AnyOnnxModel::results(const detail::Values& inputs) const {
  namespace onnx = detail::onnx;
  const onnx::Source& source = source_.get();
  onnx::require_input_count(source, inputs.size());
  const auto call = [&] {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      onnx::require_within_limits(inputs[i]->shape());
      onnx::require_suits(source.inputs[i], inputs[i]);
    }
    onnx::Tracer::Scope weights;
    for (const onnx::Tensor& tensor : source.model.graph.initializers) {
      if (tensor.role != onnx::Role::constant)
        weights.emplace(tensor.name,
                        onnx::converted(onnx::node_of(weights_.at(tensor.name)), tensor.array->type.element));
    }
    return onnx::Tracer(source.model, mode_, generator_.value()).call(inputs, std::move(weights));
  };
  std::vector<NamedValue> named;
  for (const ir::Value& value : detail::within([&] { return fmt::format("the call of {} failed", source.name); }, call))
    named.push_back({source.model.graph.outputs[named.size()].name, value});
  return OnnxResults(std::move(named));
}

FUSEGRAD_FUNC const std::vector<OnnxInput>& AnyOnnxModel::inputs() const { return source_.get().inputs; }

FUSEGRAD_FUNC ir::Graph AnyOnnxModel::graph() const {
  ir::Graph graph;
  for (const auto& [name, element, shape] : inputs()) {
    if (!shape) {
      throw Error(ErrorCode::unsupported, fmt::format("{} gives no shape for its input {}: call the model on an Input",
                                                      source_.get().name, detail::excerpt(name)));
    }
    graph.kept.push_back(ir::input(name, {*shape, element}));
  }
  for (const OnnxResults given = results(graph.kept); const NamedValue& result : given.all())
    graph.outputs.push_back(result.value);
  return graph;
}

FUSEGRAD_FUNC std::string AnyOnnxModel::describe() const { return detail::onnx::describe(source_.get().model); }

FUSEGRAD_FUNC void AnyOnnxModel::require_signature(const std::vector<detail::onnx::Stated>& inputs,
                                                   const std::vector<detail::onnx::Stated>& results) const {
  namespace onnx = detail::onnx;
  const onnx::Source& source = source_.get();
  onnx::require_input_count(source, inputs.size());
  detail::Values stand_ins;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    stand_ins.push_back(ir::input("", {onnx::stated_shape(source.inputs[i], *inputs[i].extents), inputs[i].element}));
  // In evaluation mode, so that the check takes no stream from the generator for a dropout.
  const OnnxResults given = evaluating(*this).results(stand_ins);
  if (given.all().size() < results.size()) {
    throw Error(ErrorCode::shape_mismatch, fmt::format("{} has {} results, and its type states {}", source.name,
                                                       given.all().size(), results.size()));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    const NamedValue& result = given.all()[i];
    detail::within(
        [&] {
          return fmt::format("the result {} of {} is not as its type states", detail::excerpt(result.name),
                             source.name);
        },
        [&] { detail::require_type(result.value->type, *results[i].extents, results[i].element); });
  }
}

FUSEGRAD_FUNC AnyOnnxModel read_onnx(const std::filesystem::path& path, const OnnxOptions& options) {
  namespace onnx = detail::onnx;
  detail::InputFile file(path);
  const std::u8string name = path.u8string();
  const auto source = std::make_shared<onnx::Source>(onnx::Source{'"' + std::string(name.begin(), name.end()) + '"',
                                                                  onnx::Reader(file, path, options.max_bytes).read()});
  onnx::require_supported(*source);
  source->inputs = onnx::inputs_of(source->model, file, options.sizes);
  onnx::RoleAssigner(source->model, file).run(options.trains, options.untie);
  onnx::WeightsByName weights;
  for (const onnx::Tensor& tensor : source->model.graph.initializers) {
    if (tensor.role == onnx::Role::constant) continue;
    const bool is_double = tensor.array->type.element == ElementType::float64;
    weights.emplace(tensor.name, is_double ? onnx::weight_of<double>(tensor) : onnx::weight_of<float>(tensor));
  }
  return {std::move(weights), Generator(), Mode::training, onnx::SharedSource(source)};
}

FUSEGRAD_FUNC void write_onnx(const std::filesystem::path& path, const AnyOnnxModel& model,
                              const OnnxWriteOptions& options) {
  namespace onnx = detail::onnx;
  onnx::Writer(path, options.external_weights).write(model.source_.get().model, [&](const onnx::Tensor& tensor) {
    if (tensor.role == onnx::Role::constant) return *tensor.array;
    const detail::Cell& cell = detail::cell_of(onnx::node_of(model.weights_.at(tensor.name)));
    HostArray now{cell.type, detail::read(cell)};
    if (now.type == tensor.array->type) return now;
    return tensor.array->type.element == ElementType::float16 ? now.as<Float16>() : now.as<BFloat16>();
  });
}

FUSEGRAD_FUNC std::vector<std::string> onnx_operators() {
  const auto names = std::views::keys(detail::onnx::all_operators());
  return {names.begin(), names.end()};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
