#include "each_element.glsl"

T compute(ivec4 at) { return self_get(at.yxzw); }
