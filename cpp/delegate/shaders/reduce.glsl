#include "each_element.glsl"
#include "functions.glsl"

// The result keeps the reduced dimension, so `at` is also a position in the input.
T compute(ivec4 at) {
  ivec4 next = ivec4(equal(ivec4(0, 1, 2, 3), ivec4(parameters.axis)));
  int count = self_sizes[parameters.axis];
  T total = count > 0 ? self_get(at) : T(0);
  for (int i = 1; i < count; ++i) {
    T x = self_get(at + i * next);
    total = COMBINE;
  }
  return FINISH;
}
