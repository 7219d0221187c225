#include "each_element.glsl"

T compute(ivec4 at) {
  int column = at.x, row = at.y;
  float total = 0;
  for (int k = 0; k < self_sizes.x; ++k) {
    total += self_get(ivec4(k, row, 0, 0)) * mat2_get(ivec4(column, k, 0, 0));
  }
  return total;
}
