// A model of export.py in ONNX Runtime, on one thread and with all its tensors bound ahead.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

class OnnxModel {
 public:
  /// Its first input and output are `x` and `y`. Any others are states, which go from each call to the next.
  OnnxModel(const Ort::Env& environment, const std::string& path) : session_(environment, path.c_str(), options()) {
    for (std::size_t i = 0; i < session_.GetInputCount(); ++i) {
      inputs_.push_back(zeros(session_.GetInputTypeInfo(i)));
      outputs_.push_back(zeros(session_.GetOutputTypeInfo(i)));
      binding_.BindInput(session_.GetInputNameAllocated(i, allocator_).get(), inputs_[i].value);
      binding_.BindOutput(session_.GetOutputNameAllocated(i, allocator_).get(), outputs_[i].value);
    }
  }

  void operator()(const float* x, float* y) {
    std::copy_n(x, inputs_[0].count, inputs_[0].data);
    session_.Run(run_options_, binding_);
    std::copy_n(outputs_[0].data, outputs_[0].count, y);
    for (std::size_t i = 1; i < inputs_.size(); ++i) std::copy_n(outputs_[i].data, inputs_[i].count, inputs_[i].data);
  }

 private:
  struct Tensor {
    Ort::Value value;
    float* data;
    std::size_t count;
  };

  static Ort::SessionOptions options() {
    Ort::SessionOptions all;
    all.SetIntraOpNumThreads(1).SetInterOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
    return all;
  }

  Tensor zeros(const Ort::TypeInfo& type) {
    const std::vector<std::int64_t> shape = type.GetTensorTypeAndShapeInfo().GetShape();
    Tensor tensor{Ort::Value::CreateTensor<float>(allocator_, shape.data(), shape.size()), nullptr,
                  type.GetTensorTypeAndShapeInfo().GetElementCount()};
    tensor.data = tensor.value.GetTensorMutableData<float>();
    std::fill_n(tensor.data, tensor.count, 0.0F);
    return tensor;
  }

  Ort::AllocatorWithDefaultOptions allocator_;
  Ort::Session session_;
  Ort::IoBinding binding_{session_};
  Ort::RunOptions run_options_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};
