#include "each_element.glsl"

#if input_PACKED_AXIS != 0
#error linear reads four features at a time, so the last dimension must be packed
#endif

// The weight was prepacked as [features / 4, outputs, 4].
T compute(ivec4 at) {
  float total = 0;
  for (int k = 0; k < input_sizes.x; k += 4) {
    total += dot(input_get4(ivec4(k, at.yzw)), weight_get4(ivec4(0, at.x, k / 4, 0)));
  }
  return total + bias_get(at);
}
