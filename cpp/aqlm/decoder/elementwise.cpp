#include "decoder/decoder.h"
#include "decoder/vectors.h"

namespace aqlm::decoder {
namespace {

// SiLU and the tanh form of GELU are both x * sigmoid(something).
AQLM_INLINE void activate(Activation activation, Vector& x) {
  Vector decay = -x;
  if (activation == Activation::GeluTanh) decay *= 1.59576912f + 0.0713548163f * x * x;
  exponentiate(decay);
  x /= 1.0f + decay;
}

AQLM_INLINE void gate_range(Activation activation, const float* gate, const float* up,
                            Range elements, float* out) {
  int64_t i = elements.first;
  for (; i + kLanes <= elements.end; i += kLanes) {
    Vector x, factor;
    load(gate + i, x), load(up + i, factor);
    activate(activation, x);
    store(x * factor, out + i);
  }
  for (; i < elements.end; ++i) {
    Vector x = Vector{} + gate[i];
    activate(activation, x);
    out[i] = x[0] * up[i];
  }
}

AQLM_WIDE void gate_range_wide(Activation activation, const float* gate,
                               const float* up, Range elements, float* out) {
  gate_range(activation, gate, up, elements, out);
}

}  // namespace

void rms_norm(const float* x, const float* gain, int64_t rows, int64_t width,
              float epsilon, float* out) {
  for (int64_t row = 0; row < rows; ++row, x += width, out += width) {
    const float factor = 1 / std::sqrt(dot(x, x, width) / width + epsilon);
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] * factor * gain[i];
  }
}

std::optional<Activation> activation_named(std::string_view name) {
  if (name == "silu") return Activation::Silu;
  if (name == "gelu") return Activation::Gelu;
  if (name == "gelu_tanh") return Activation::GeluTanh;
  return std::nullopt;
}

void gated(Activation activation, const float* gate, const float* up, Range elements,
           float* out) {
  if (activation == Activation::Gelu) {
    for (int64_t i = elements.first; i < elements.end; ++i) {
      out[i] = 0.5f * gate[i] * (1 + std::erf(gate[i] * 0.707106781f)) * up[i];
    }
  } else if (avx2_kernels()) {
    gate_range_wide(activation, gate, up, elements, out);
  } else {
    gate_range(activation, gate, up, elements, out);
  }
}

}  // namespace aqlm::decoder
