// One invocation does a whole line, and writes it an element at a time.
void main() {
  ivec4 at;
  if (!invocation(at) || at[parameters.axis] != 0) return;
  ivec4 next = ivec4(equal(ivec4(0, 1, 2, 3), ivec4(parameters.axis)));
  int count = self_sizes[parameters.axis];

  float peak = self_get(at), total = 0;
  for (int i = 1; i < count; ++i) peak = max(peak, self_get(at + i * next));
  for (int i = 0; i < count; ++i) total += exp(self_get(at + i * next) - peak);
  for (int i = 0; i < count; ++i) {
    out_set(at + i * next, exp(self_get(at + i * next) - peak) / total);
  }
}
