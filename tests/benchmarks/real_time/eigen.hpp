// The same models, written by hand with fixed-size Eigen. Each matrix is kept in the order that was quickest.
#pragma once

#include <Eigen/Dense>
#include <controller_cpp.hpp>
#include <lstm_cpp.hpp>

namespace by_hand {

template <int rows, int columns = 1>
using Matrix = Eigen::Matrix<float, rows, columns>;

/// `values` are in row-major order.
template <int rows, int columns = 1>
Matrix<rows, columns> matrix_of(std::span<const float> values) {
  return Eigen::Map<const Matrix<columns, rows>>(values.data()).transpose();
}

class Lstm {
 public:
  explicit Lstm(const LstmCpp& model)
      : input_(matrix_of<64>(model.get("memory.weight_ih_l0"))),
        recurrent_(matrix_of<64, 16>(model.get("memory.weight_hh_l0"))),
        bias_(matrix_of<64>(model.get("memory.bias_ih_l0")) + matrix_of<64>(model.get("memory.bias_hh_l0"))),
        out_(matrix_of<16>(model.get("out.weight"))),
        out_bias_(model.get("out.bias")[0]) {}

  void step(const float* x, float* y) {
    const Matrix<64> gates = recurrent_.lazyProduct(hidden_) + input_ * *x + bias_;
    const auto gate = [&](Eigen::Index which) { return gates.segment<16>(16 * which).array(); };
    cell_ = gate(1).logistic() * cell_.array() + gate(0).logistic() * gate(2).tanh();
    hidden_ = gate(3).logistic() * cell_.array().tanh();
    *y = out_.dot(hidden_) + out_bias_;
  }

 private:
  Matrix<64> input_;
  Matrix<64, 16> recurrent_;
  Matrix<64> bias_;
  Matrix<16> out_;
  Matrix<16> hidden_ = Matrix<16>::Zero();
  Matrix<16> cell_ = Matrix<16>::Zero();
  float out_bias_;
};

class Controller {
 public:
  explicit Controller(const ControllerCpp& model)
      : w1_(matrix_of<64, 17>(model.get("0.weight"))),
        w2_(matrix_of<64, 64>(model.get("2.weight"))),
        w2_transposed_(w2_.transpose()),
        w3_transposed_(matrix_of<6, 64>(model.get("4.weight")).transpose()),
        b1_(matrix_of<64>(model.get("0.bias"))),
        b2_(matrix_of<64>(model.get("2.bias"))),
        b3_(matrix_of<6>(model.get("4.bias"))) {}

  void act(const float* x, float* y) {
    forward(x);
    Eigen::Map<Matrix<6>>{y} = w3_transposed_.transpose().lazyProduct(h2_) + b3_;
  }

  void jacobian(const float* x, float* y) {
    forward(x);
    const Matrix<64, 6> second = (1 - h2_.array().square()).matrix().asDiagonal() * w3_transposed_;
    Matrix<64, 6> first;
    first.noalias() = w2_transposed_ * second;
    first = (1 - h1_.array().square()).matrix().asDiagonal() * first;
    Eigen::Map<Matrix<17, 6>>{y} = w1_.transpose().lazyProduct(first);
  }

 private:
  void forward(const float* x) {
    h1_ = b1_;
    h1_.noalias() += w1_ * Eigen::Map<const Matrix<17>>(x);
    h1_ = h1_.array().tanh();
    h2_ = b2_;
    h2_.noalias() += w2_ * h1_;
    h2_ = h2_.array().tanh();
  }

  Matrix<64, 17> w1_;
  Matrix<64, 64> w2_;
  Matrix<64, 64> w2_transposed_;
  Matrix<64, 6> w3_transposed_;
  Matrix<64> b1_;
  Matrix<64> b2_;
  Matrix<64> h1_;
  Matrix<64> h2_;
  Matrix<6> b3_;
};

}  // namespace by_hand
