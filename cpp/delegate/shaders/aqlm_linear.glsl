#include "each_element.glsl"

// Codes are a checkpoint's [rows, groups, books], with each row's packed into words.
int code(int row, int column) {
  int bit = column * parameters.code_bits;
  uint word = uint(codes_get(ivec4(bit / 32, row, 0, 0)));
  return int(bitfieldExtract(word, bit % 32, parameters.code_bits));
}

// The codebooks are [books, entries, out_group, in_group].
T compute(ivec4 at) {
  int in_group = codebooks_sizes.x, out_group = codebooks_sizes.y;
  int books = codebooks_sizes.w, row = at.x / out_group;
  float total = 0;
  for (int column = 0; column < x_sizes.x / in_group * books; ++column) {
    ivec3 vector = ivec3(at.x % out_group, code(row, column), column % books);
    int first = column / books * in_group;
    for (int i = 0; i < in_group; ++i) {
      total += x_get(ivec4(first + i, at.yzw)) * codebooks_get(ivec4(i, vector));
    }
  }
  return total * scales_get(ivec4(0, 0, 0, row)) + bias_get(at);
}
