// Any scheme, in either direction: decodes a panel of about 8,000 weights, multiplies
// many tokens by it, and moves on.
#pragma once

#include "core/kernels/multiply.h"

namespace aqlm {

// A product keeps one axis of the matrix and sums over the other. The forward pass
// keeps the outputs, and the gradient the inputs. Ranges of inputs hold whole groups.
template <typename Simd>
class Panels {
 public:
  static double cost(const Call& call) {
    const Layer& layer = call.layer;
    const double decode = (layer.has_byte_codes() ? 0.3 : 0.5) * layer.books;
    return (1.1 * divide_up(call.tokens, kBatch) +
            decode * divide_up(call.tokens, kTokens)) *
           layer.out_features() * layer.in_group;
  }

  Panels(const Call& call, Range parts, Arena& arena)
      : call_(call),
        layer_(call.layer),
        kept_(call.transposed
                  ? Range{parts.first * layer_.in_group, parts.end * layer_.in_group}
                  : outputs_of(layer_, parts)),
        summed_{0, call.transposed ? layer_.out_features() : layer_.in_features()},
        height_(call.transposed ? whole_groups(kHeight) : kHeight),
        depth_(call.transposed ? kDepth : whole_groups(kDepth)),
        // The extra line keeps the panel's rows out of one another's cache sets.
        stride_((call.transposed ? height_ : depth_) + kLineFloats),
        strip_(kPanelsInStrip * height_),
        batches_(divide_up(std::min(call.tokens, kTokens), kBatch)),
        panel_(arena.take((call.transposed ? depth_ : height_) * stride_)),
        x_(arena.take(batches_ * depth_ * kBatch)),
        sums_(arena.take(batches_ * strip_ * kBatch)) {}

  void run(MutableFloats out) {
    for (int64_t token = 0; token < call_.tokens; token += kTokens) {
      const int64_t batches =
          std::min(batches_, divide_up(call_.tokens - token, kBatch));
      for (int64_t first = kept_.first; first < kept_.end; first += strip_) {
        const Range strip = kept_.piece(first, strip_);
        std::fill_n(sums_, batches * strip_ * kBatch, 0.0f);
        for (int64_t k = 0; k < summed_.end; k += depth_) {
          add_panels(token, batches, strip, summed_.piece(k, depth_));
        }
        for (int64_t batch = 0; batch < batches; ++batch) {
          finish_batch(call_, token + batch * kBatch, strip,
                       &sums_[batch * strip_ * kBatch], out);
        }
      }
    }
  }

 private:
  static constexpr int64_t kHeight = 32;
  static constexpr int64_t kDepth = 256;
  static constexpr int64_t kPanelsInStrip = 32;  // These share one copy of the input.
  static constexpr int64_t kTokens = 128;        // These share one decoding.

  int64_t whole_groups(int64_t features) const {
    return divide_up(features, layer_.in_group) * layer_.in_group;
  }

  void add_panels(int64_t token, int64_t batches, Range strip, Range summed) {
    for (int64_t batch = 0; batch < batches; ++batch) {
      float* x = &x_[batch * depth_ * kBatch];
      read_batch(call_, token + batch * kBatch, summed, x);
      if (call_.transposed) scale(summed, x);
    }
    for (int64_t first = strip.first; first < strip.end; first += height_) {
      const Range kept = strip.piece(first, height_);
      Matrix matrix{panel_, kept.size(), summed.size(), stride_, 1};
      Range outputs = kept, inputs = summed;
      if (call_.transposed) {
        std::swap(matrix.row_stride, matrix.depth_stride);
        std::swap(outputs, inputs);
      }
      layer_.codebooks.visit([&](auto* codebooks) {
        layer_.has_byte_codes() ? decode<uint8_t>(outputs, inputs, codebooks)
                                : decode<uint16_t>(outputs, inputs, codebooks);
      });
      for (int64_t batch = 0; batch < batches; ++batch) {
        multiply<Simd, true>(matrix, &x_[batch * depth_ * kBatch],
                             &sums_[(batch * strip_ + first - strip.first) * kBatch]);
      }
    }
  }

  // The gradient meets the rows' scales before the sum, not after it.
  void scale(Range outputs, float* x) const {
    for (int64_t i = 0; i < outputs.size(); ++i) {
      const float factor = layer_.scales[(outputs.first + i) / layer_.out_group];
      for (int64_t lane = 0; lane < kBatch; ++lane) x[i * kBatch + lane] *= factor;
    }
  }

  // Writes the unscaled weights to panel_[output][input].
  template <typename Code, typename Weight>
  __attribute__((noinline)) void decode(Range outputs, Range inputs,
                                        const Weight* codebooks) {
    const int64_t size = layer_.in_group, count = outputs.size(), stride = stride_;
    const int64_t mask = layer_.entries - 1, entry_floats = layer_.entry_floats();
    int64_t code_at[kDepth], part_at[kDepth];
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = (outputs.first + i) / layer_.out_group;
      code_at[i] = row / kBlockRows * kBlockCodes + row % kBlockRows;
      part_at[i] = (outputs.first + i) % layer_.out_group * size;
    }
    int64_t column = inputs.first / size * layer_.books;
    for (int64_t input = 0; input < inputs.size(); input += size) {
      for (int64_t book = 0; book < layer_.books; ++book, ++column) {
        const Code* codes = static_cast<const Code*>(layer_.codes) +
                            layer_.code_offset(column / kTileColumns, 0) +
                            column % kTileColumns * kBlockRows;
        const Weight* codebook = &codebooks[book * layer_.entries * entry_floats];
        const auto entry = [&](int64_t i) {
          return &codebook[(codes[code_at[i]] & mask) * entry_floats + part_at[i]];
        };
        int64_t k = 0;
        for (; k + kLanes <= size; k += kLanes) {
          float* weights = &panel_[input + k];
          for (int64_t i = 0; i < count; ++i) {
            const auto value = Simd::load(entry(i) + k);
            float* place = &weights[i * stride];
            Simd::store(place, book ? Simd::load(place) + value : value);
          }
        }
        for (; k < size; ++k) {
          for (int64_t i = 0; i < count; ++i) {
            float& weight = panel_[i * stride + input + k];
            weight = (book ? weight : 0.0f) + widen(entry(i)[k]);
          }
        }
      }
    }
  }

  const Call& call_;
  const Layer& layer_;
  Range kept_;
  Range summed_;
  int64_t height_;
  int64_t depth_;
  int64_t stride_;
  int64_t strip_;
  int64_t batches_;
  float* panel_;
  float* x_;
  float* sums_;
};

}  // namespace aqlm
