// What a decoder needs besides its linear layers. Like core/, this includes no
// framework and allocates nothing. Arrays are dense, and a binding has checked the
// sizes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/call.h"

namespace aqlm::decoder {

// out = x / sqrt(mean(x²) + epsilon) * gain, for each row.
void rms_norm(const float* x, const float* gain, int64_t rows, int64_t width,
              float epsilon, float* out);

enum class Activation { Silu, Gelu, GeluTanh };
std::optional<Activation> activation_named(std::string_view name);

// out = activation(gate) * up
void gated(Activation activation, const float* gate, const float* up, Range elements,
           float* out);

// Causal attention for `tokens` new tokens, the first of which stands at `position`.
struct Attention {
  const float* queries;      // [tokens][heads][size]
  const float* keys;         // [tokens][key_heads][size]
  const float* values;       // [tokens][key_heads][size]
  const float* frequencies;  // [pairs], of the rotary embedding.
  MutableFloats cache;       // [keys, values][key_heads][context][size]
  int64_t tokens;
  int64_t heads;
  int64_t key_heads;
  int64_t size;
  int64_t pairs;  // The first 2 * pairs of a head's features are rotated.
  int64_t context;
  int64_t position;
  int64_t window;  // A token sees this many, itself included.
  float scale;

  int64_t scratch_floats() const { return std::max(context, 2 * size) + 2 * kLanes; }
};

// Rotates the keys into the cache, copies the values there, and rotates the queries
// into `out`.
void remember(const Attention& job, float* scratch, float* out);

// Replaces every `step`-th query in `out`, from the `first`, with what it attends to.
void attend(const Attention& job, int64_t first, int64_t step, float* scratch,
            float* out);

}  // namespace aqlm::decoder
