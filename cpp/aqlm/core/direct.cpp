#include <algorithm>

#include "core/kernels.h"

namespace aqlm {
namespace {

template <typename Code>
float row_product(const Layer& layer, int64_t output, const float* x) {
  const int64_t row = output / layer.out_group;
  const Code* codes = static_cast<const Code*>(layer.codes) + row % kBlockRows;
  double sum = 0;
  for (int64_t column = 0; column < layer.columns(); ++column) {
    const int64_t offset = layer.code_offset(column / kTileColumns, row / kBlockRows);
    const int64_t code = codes[offset + column % kTileColumns * kBlockRows];
    const int64_t entry = column % layer.books * layer.entries + code % layer.entries;
    const float* weights =
        layer.codebooks +
        (entry * layer.out_group + output % layer.out_group) * layer.in_group;
    const float* inputs = x + column / layer.books * layer.in_group;
    for (int64_t i = 0; i < layer.in_group; ++i) sum += weights[i] * inputs[i];
  }
  return static_cast<float>(sum);
}

}  // namespace

void direct_kernel(const Layer& layer, const Share& share) {
  const auto product =
      layer.entries <= kByteCodes ? row_product<uint8_t> : row_product<uint16_t>;
  const int64_t first = share.first_block * kBlockRows * layer.out_group;
  const int64_t end =
      std::min(share.end_block * kBlockRows, layer.rows) * layer.out_group;
  for (int64_t token = 0; token < share.tokens; ++token) {
    const float* x = share.x + token * layer.in_features();
    float* out = share.out + token * layer.out_features();
    for (int64_t output = first; output < end; ++output) {
      out[output] = layer.finish(output, product(layer, output, x));
    }
  }
}

}  // namespace aqlm
