// The command line, apart from main.cpp because CLI11 takes longer to compile than all the rest.
#pragma once

#include <string>

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 10;
  std::string checkpoint = "fashion_mnist.checkpoint.safetensors";
  bool resume = false;
  std::string weights;
  std::string plot;
};

/// Ends the program after --help or a mistake.
Options parse_options(int argc, char** argv);
