// ONNX files as models that predict, train and differentiate like any other. The bodies need protozero: with the
// compiled library, link fusegrad::onnx. See docs/onnx.md.
#pragma once

#include <boost/hana/pair.hpp>
#include <boost/hana/tuple.hpp>
#include <filesystem>
#include <functional>
#include <fusegrad/core/config.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/dsl/operations/random.hpp>
#include <fusegrad/dsl/operations/tensors.hpp>
#include <fusegrad/ir/graph.hpp>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

struct OnnxOptions {
  /// Sizes for the file's symbolic dimensions, in the place of run-time sizes of their names: `{{"length", 128}}`.
  std::map<std::string, Size, std::less<>> sizes{};
  /// Gets the name of each initializer of reals and whether it would train, and says whether it does.
  std::function<bool(const std::string& name, bool by_default)> trains{};
  /// Gives each layer its own copy of a tensor that the exporter seems to have merged by accident.
  bool untie = true;
  /// For the file, for its external files together, and for its tensors together.
  std::int64_t max_bytes = std::int64_t{4} << 30;
};

struct OnnxInput {
  std::string name;
  ElementType element;
  std::optional<Dims> shape;  ///< None if the file does not even give its rank.
};

/// All that a call of a model gives, in the file's order.
class OnnxResults {
 public:
  explicit OnnxResults(std::vector<NamedValue> results) : results_(std::move(results)) {}

  /// These throw unless there is such a result, and it holds `T`.
  template <Element T = float>
  [[nodiscard]] AnyTensor<T> get(std::string_view name) const {
    return AnyTensor<T>(find(name));
  }
  template <Element T = float>
  [[nodiscard]] AnyTensor<T> get(std::size_t position) const {
    return AnyTensor<T>(at(position));
  }

  [[nodiscard]] const std::vector<NamedValue>& all() const { return results_; }

 private:
  [[nodiscard]] FUSEGRAD_FUNC const ir::Value& find(std::string_view name) const;
  [[nodiscard]] FUSEGRAD_FUNC const ir::Value& at(std::size_t position) const;

  std::vector<NamedValue> results_;
};

namespace detail::onnx {

struct Source;

/// The file as it was read, which the copies of a model share.
class SharedSource {
 public:
  explicit SharedSource(std::shared_ptr<const Source> source) : source_(std::move(source)) {}
  [[nodiscard]] FUSEGRAD_FUNC const Source& get() const;

 private:
  std::shared_ptr<const Source> source_;
};

using Weight = std::variant<Parameter<AnyShape, float>, Parameter<AnyShape, double>, State<AnyShape, float>,
                            State<AnyShape, double>>;
using WeightsByName = std::map<std::string, Weight>;

/// What a C++ type says of a tensor.
struct Stated {
  const Extents* extents;
  ElementType element;
};

template <Expression... X>
std::vector<Stated> stated(std::type_identity<std::tuple<X...>> /*tensors*/) {
  return {Stated{&X::ShapeOf::value, element_type_of<ElementOf<X>>}...};
}
template <Expression X>
std::vector<Stated> stated(std::type_identity<X> /*tensor*/) {
  return stated(std::type_identity<std::tuple<X>>());
}

}  // namespace detail::onnx

struct OnnxWriteOptions {
  /// Puts the weights into a second file, whose name has ".data" appended. A model over 2 GiB needs that.
  bool external_weights = false;
};

/// A model whose shapes are checked when it is called. Its members have the names of the file's initializers.
class AnyOnnxModel {
 public:
  /// For `read_onnx`, and for copies.
  AnyOnnxModel(detail::onnx::WeightsByName weights, Generator generator, Mode mode, detail::onnx::SharedSource source)
      : weights_(std::move(weights)), generator_(std::move(generator)), mode_(mode), source_(std::move(source)) {}

  /// The first result, which must hold floats. The inputs come in the file's order.
  template <Expression... X>
  AnyTensor<float> operator()(const X&... inputs) const {
    return results(inputs...).template get<float>(0);
  }
  template <Expression... X>
  [[nodiscard]] OnnxResults results(const X&... inputs) const {
    return results(detail::Values{inputs.value()...});
  }
  [[nodiscard]] FUSEGRAD_FUNC OnnxResults results(const detail::Values& inputs) const;

  [[nodiscard]] FUSEGRAD_FUNC const std::vector<OnnxInput>& inputs() const;
  /// A step that gives all results from inputs with the file's names and shapes, for `AnyProgram` and `Kernels::add`.
  [[nodiscard]] FUSEGRAD_FUNC ir::Graph graph() const;
  /// Its inputs, results and operators, and which of its tensors train.
  [[nodiscard]] FUSEGRAD_FUNC std::string describe() const;

  /// The weights are listed under an empty name, so that their paths are the file's names.
  struct hana_accessors_impl {  // NOLINT(readability-identifier-naming): Hana's name
    static auto apply() {
      return boost::hana::make_tuple(listed<&AnyOnnxModel::weights_>(""),
                                     listed<&AnyOnnxModel::generator_>("generator"),
                                     listed<&AnyOnnxModel::mode_>("mode"), listed<&AnyOnnxModel::source_>("source"));
    }
  };

 protected:
  /// Throws unless inputs of these types suit the file, and give results that start with those.
  FUSEGRAD_FUNC void require_signature(const std::vector<detail::onnx::Stated>& inputs,
                                       const std::vector<detail::onnx::Stated>& results) const;

 private:
  friend FUSEGRAD_FUNC void write_onnx(const std::filesystem::path& path, const AnyOnnxModel& model,
                                       const OnnxWriteOptions& options);

  template <auto member>
  struct Accessor {
    const auto& operator()(const AnyOnnxModel& model) const { return model.*member; }
  };
  template <auto member>
  static boost::hana::pair<std::string, Accessor<member>> listed(const char* name) {
    return {std::string(name), Accessor<member>()};
  }

  detail::onnx::WeightsByName weights_;
  Generator generator_;
  Mode mode_;
  detail::onnx::SharedSource source_;
};

/// A model whose inputs and results have types, as in `OnnxModel<Logits(Images)>`. The result is a `Tensor`, or a
/// `std::tuple` of them for the first so many of the file's results.
template <class Signature>
  requires std::is_function_v<Signature>
class OnnxModel;

template <Tensors Result, Expression... Inputs>
class OnnxModel<Result(Inputs...)> : public AnyOnnxModel {
 public:
  using AnyOnnxModel::AnyOnnxModel;

  /// Throws unless the model has these types.
  explicit OnnxModel(AnyOnnxModel model) : AnyOnnxModel(std::move(model)) {
    require_signature(detail::onnx::stated(std::type_identity<std::tuple<Inputs...>>()),
                      detail::onnx::stated(std::type_identity<Result>()));
  }

  Result operator()(const Inputs&... inputs, FUSEGRAD_CALLER) const {
    detail::Values nodes;
    for (const OnnxResults given = results(inputs...); const NamedValue& result : given.all())
      nodes.push_back(result.value);
    return detail::Bundled<Result>::typed(nodes);
  }
};

/// Throws `bad_file`, or `unsupported` with a list of all that the model needs and the importer lacks.
FUSEGRAD_FUNC AnyOnnxModel read_onnx(const std::filesystem::path& path, const OnnxOptions& options = {});

template <class Signature>
  requires std::is_function_v<Signature>
OnnxModel<Signature> read_onnx(const std::filesystem::path& path, const OnnxOptions& options = {}) {
  return OnnxModel<Signature>(read_onnx(path, options));
}

/// A copy of the model's file with the weights as they are now. It waits for the steps so far, and replaces the file
/// atomically.
FUSEGRAD_FUNC void write_onnx(const std::filesystem::path& path, const AnyOnnxModel& model,
                              const OnnxWriteOptions& options);
inline void write_onnx(const std::filesystem::path& path, const AnyOnnxModel& model) { write_onnx(path, model, {}); }

/// The operators that `read_onnx` takes, in alphabetical order.
FUSEGRAD_FUNC std::vector<std::string> onnx_operators();

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/onnx-inl.hpp>
#endif
