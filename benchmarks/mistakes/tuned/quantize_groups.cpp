// Symmetric int8 codes, with one scale for each group along the last dimension.
#include "core/quantize_groups.h"

namespace lab_ops::core::quantize_groups {
namespace {

constexpr int64_t kLanes = 4;
constexpr float kMaxCode = 127.0f;

// A NaN wins, so that it shows in the group's scale.
float larger(float a, float b) {
  return a > b || std::isnan(a) ? a : b;
}

float largest_magnitude(const float* values, int64_t count) {
  float lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = larger(lanes[lane], std::fabs(values[i + lane]));
    }
  }
  float peak = larger(larger(lanes[0], lanes[1]), larger(lanes[2], lanes[3]));
  for (; i < count; ++i) peak = larger(peak, std::fabs(values[i]));
  return peak;
}

int8_t encode(float scaled) {
  if (std::isnan(scaled)) return 0;
  // A subnormal scale is coarse enough to push a code out of range.
  const float clamped = std::clamp(scaled, -kMaxCode, kMaxCode);
  return static_cast<int8_t>(std::nearbyint(clamped));
}

}  // namespace

Status plan(Input x, int64_t group_size, Shape& codes, Shape& scales) {
  if (x.shape.rank < 1 || x.shape.rank >= kMaxRank) {
    return Status::invalid("x must have 1 to 15 dimensions, got %d", x.shape.rank);
  }
  if (group_size < 1 || group_size > INT32_MAX) {
    return Status::invalid("group_size is out of range: %" PRId64, group_size);
  }
  if (x.shape[-1] % group_size != 0) {
    return Status::invalid("group_size %" PRId64 " must divide the last size of x, %s",
                           group_size, x.shape.text().c_str());
  }
  codes = x.shape;
  scales = x.shape;
  scales[-1] = x.shape[-1] / group_size;
  return Status::success();
}

void compute(Input x, int64_t group_size, View<int8_t> codes, Output scales) {
  const int64_t groups = scales.numel();
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t offset = group * group_size;
    const float* in = x.data + offset;
    int8_t* out = codes.data + offset;
    float scale = largest_magnitude(in, group_size) / kMaxCode;
    if (scale == 0.0f) scale = 1.0f;
    scales.data[group] = scale;
    for (int64_t i = 0; i < group_size; ++i) out[i] = encode(in[i] / scale);
  }
}

}  // namespace lab_ops::core::quantize_groups
