// The main function of a shader that computes each element of its result separately.
T compute(ivec4 at);

void main() {
  ivec4 at;
  if (!invocation(at)) return;
#if out_IS_TEXTURE
  T four[4];
  for (int lane = 0; lane < 4; ++lane) {
    ivec4 element = at;
    element[out_PACKED_AXIS] += lane;
    bool inside = element[out_PACKED_AXIS] < out_sizes[out_PACKED_AXIS];
    four[lane] = inside ? compute(element) : T(0);
  }
  out_set4(at, four);
#else
  out_set(at, compute(at));
#endif
}
