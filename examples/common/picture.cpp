#include "picture.hpp"

#include <stb_image.h>
#include <stb_image_write.h>

#include <cstddef>
#include <fstream>
#include <memory>
#include <stdexcept>

namespace example {

constexpr int colours = 3;

Picture read_picture(const std::string& path) {
  if (!std::ifstream(path)) throw std::runtime_error(path + " cannot be opened");
  Picture picture;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels(
      stbi_load(path.c_str(), &picture.width, &picture.height, nullptr, colours), stbi_image_free);
  if (!pixels) throw std::runtime_error(path + " cannot be read as a picture: " + stbi_failure_reason());
  picture.pixels.assign(pixels.get(), pixels.get() + (std::ptrdiff_t{colours} * picture.width * picture.height));
  return picture;
}

void write_png(const std::string& path, const Picture& picture) {
  std::ofstream file(path, std::ios::binary);
  const auto append = [](void* to, void* bytes, int count) {
    static_cast<std::ofstream*>(to)->write(static_cast<const char*>(bytes), count).flush();
  };
  const int encoded =
      stbi_write_png_to_func(append, &file, picture.width, picture.height, colours, picture.pixels.data(), 0);
  if (encoded == 0 || !file) throw std::runtime_error(path + " cannot be written");
}

}  // namespace example
