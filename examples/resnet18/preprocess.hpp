#pragma once

#include <common/picture.hpp>
#include <vector>

#include "config.hpp"

namespace resnet {

/// [3, side, side], as timm prepares a picture for evaluation: scaled, cut to its centre, and normalized. The scaling
/// rounds where Pillow's does, since one level in a few pixels shows in the logits.
std::vector<float> preprocess(const example::Picture& picture, const Config& config);

}  // namespace resnet
