// Group normalization of [N, C, ...] with a weight and bias, and optionally a SiLU.
#include "core/group_norm.h"

namespace lab_ops::core::group_norm {
namespace {

constexpr int64_t kLanes = 4;

// Independent lanes keep the adder busy.
template <typename T, typename Term>
double total(const T* data, int64_t count, Term term) {
  double lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int64_t l = 0; l < kLanes; ++l) lanes[l] += term(data[i + l]);
  }
  double sum = 0;
  for (; i < count; ++i) sum += term(data[i]);
  for (const double lane : lanes) sum += lane;
  return sum;
}

double swish(double y) {
  return y / (1 + std::exp(-y));
}

}  // namespace

template <typename T>
Status plan(View<const T> x, View<const T> weight, View<const T> bias, int64_t groups,
            double eps, bool /*silu*/, Shape& out) {
  if (x.shape.rank < 2) return Status::invalid("x must be [N, C, ...]");
  if (groups < 1 || x.shape[1] < groups || x.shape[1] % groups != 0) {
    return Status::invalid("groups must divide the channels, got %" PRId64, groups);
  }
  const Shape per_channel = Shape::of(x.shape[1]);
  if (weight.shape != per_channel || bias.shape != per_channel) {
    return Status::invalid("weight and bias must be %s", per_channel.text().c_str());
  }
  if (!(eps > 0)) return Status::invalid("eps must be positive, got %g", eps);
  out = x.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<const T> weight, View<const T> bias, int64_t groups,
             double eps, bool silu, View<T> out, const Parallel& parallel) {
  if (x.numel() == 0) return;
  const int64_t members = x.shape[1] / groups;
  const int64_t area = x.numel() / (x.shape[0] * x.shape[1]);
  const int64_t count = members * area;
  parallel(x.shape[0] * groups, 4096 / count, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const T* in = x.data + item * count;
      T* to = out.data + item * count;
      // Two passes, because activations can sit far from zero.
      const double mean = total(in, count, [](double v) { return v; }) / count;
      const auto square = [&](double v) { return (v - mean) * (v - mean); };
      const double variance = total(in, count, square) / count;
      const double inverse = 1 / std::sqrt(variance + eps);
      const int64_t group = item % groups;
      for (int64_t m = 0; m < members; ++m, in += area, to += area) {
        const double gain = inverse * weight.data[group * members + m];
        const double shift = bias.data[group * members + m];
        if (silu) {
          for (int64_t i = 0; i < area; ++i) {
            to[i] = convert<T>(swish((in[i] - mean) * gain + shift));
          }
        } else {
          for (int64_t i = 0; i < area; ++i) {
            to[i] = convert<T>((in[i] - mean) * gain + shift);
          }
        }
      }
    }
  });
}

}  // namespace lab_ops::core::group_norm
