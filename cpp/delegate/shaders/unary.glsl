#include "each_element.glsl"
#include "functions.glsl"

T compute(ivec4 at) {
  T x = self_get(at);
  return FORMULA;
}
