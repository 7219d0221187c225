// One call of the model, as PyTorch made it. call.txt lists its values, one on a line:
//   input|output POSITION tensor DTYPE RANK SIZES... DIM_ORDER...
//   input POSITION int|float|bool|none VALUE
//   noise POSITION rms VALUE
// A tensor's elements are in input_POSITION.bin or output_POSITION.bin, little-endian.
#pragma once

#include <executorch/extension/tensor/tensor.h>
#include <executorch/runtime/core/evalue.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace stored {

struct Call {
  double tolerance = 0;
  std::vector<executorch::runtime::EValue> inputs;
  // The inputs only point to these.
  std::vector<executorch::extension::TensorPtr> tensors;
  std::map<size_t, executorch::extension::TensorPtr> outputs;
  // For an output that no tolerance holds, as in a quantized model: the root mean
  // square error that it may have. It is infinite if the output is random.
  std::map<size_t, double> noise;
};

// Prints the cause if it fails.
std::optional<Call> read_call(const std::string& folder);

}  // namespace stored
