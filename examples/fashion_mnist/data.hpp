// Reads the images and labels of Fashion-MNIST, plain or gzipped.
#pragma once

#include <filesystem>
#include <fusegrad/io/idx.hpp>
#include <fusegrad/train/dataset.hpp>
#include <string>

namespace fg = fusegrad;

namespace fashion {

inline fg::HostArray read(const std::string& stem, const fg::Dims& row) {
  const std::string path = std::filesystem::exists(stem) ? stem : stem + ".gz";
  fg::HostArray file = fg::read_idx(path);
  fg::TensorType wanted{row, fg::ElementType::uint8};
  wanted.shape.insert(wanted.shape.begin(), file.type.shape.empty() ? 1 : file.type.shape[0]);
  if (file.type == wanted) return file;
  throw fg::Error(fg::ErrorCode::bad_file, path + " holds " + to_string(file.type) + ", not " + to_string(wanted));
}

inline fg::Dataset load(const fg::Device& device, const std::string& prefix) {
  return fg::Dataset(device)
      .add("image", read(prefix + "-images-idx3-ubyte", {28, 28}))
      .add("label", read(prefix + "-labels-idx1-ubyte", {}));
}

}  // namespace fashion
