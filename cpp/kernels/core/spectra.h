// What the Fourier kernels share: the signals are taken eight at a time.
#pragma once

#include "core/bluestein.h"
#include "core/dimension.h"
#include "support/host.h"

namespace ready_ops::core::spectra {

using namespace support;
using stockham::Planes;

inline constexpr int kLanes = 8;

// Some signals, and the room to transform them in.
template <int kCount>
struct Batch {
  Planes values, spare, roots;
  const bluestein::Chirp& chirp;
  int64_t first, last;

  // Lanes past the last signal repeat it.
  int64_t line(int lane) const { return std::min(first + lane, last); }

  // Copies points between the lines of a tensor and their rows, row(0), row(1) and so
  // on.
  template <typename Element, typename Row>
  void exchange(Element* tensor, const Lines& lines, const Row& row) const {
    constexpr bool kReads = std::is_const_v<Element>;
    const auto move = [](Element* outer, float* inner, int count) VECTOR_INLINE {
      if constexpr (kReads)
        std::memcpy(inner, outer, count * sizeof(float));
      else
        std::memcpy(outer, inner, count * sizeof(float));
    };
    const int64_t length = lines.length, stride = lines.stride;
    Element* starts[kCount];
    for (int l = 0; l < kCount; ++l) starts[l] = tensor + lines.start(line(l));
    int64_t i = 0;
    if (stride > 1 && starts[kCount - 1] - starts[0] == kCount - 1 &&
        first % stride + kCount <= stride) {
      for (; i < length; ++i) move(starts[0] + i * stride, row(i), kCount);
    }
    for (; kCount > 1 && stride == 1 && i + 4 <= length; i += 4) {
      for (int l = 0; l + 4 <= kCount; l += 4) {
        Element* const outer[] = {starts[l] + i, starts[l + 1] + i, starts[l + 2] + i,
                                  starts[l + 3] + i};
        float* const inner[] = {row(i) + l, row(i + 1) + l, row(i + 2) + l,
                                row(i + 3) + l};
        if constexpr (kReads)
          transpose(outer, inner);
        else
          transpose(inner, outer);
      }
    }
    for (; i < length; ++i) {
      for (int l = 0; l < kCount; ++l) move(starts[l] + i * stride, row(i) + l, 1);
    }
  }

  static auto rows_of(float* plane) {
    return [=](int64_t i) { return plane + i * kCount; };
  }

  // Even points are the real parts, and odd points the imaginary ones.
  auto paired() const {
    return [planes = values](int64_t i) {
      return (i & 1 ? planes.imag : planes.real) + (i >> 1) * kCount;
    };
  }

  void transform(int64_t length, int64_t root_step) {
    if (chirp.padded) {
      chirp.transform(values, spare, kCount);
    } else {
      stockham::transform(values, spare, length, kCount, roots, root_step);
    }
    // The first point is the sum. Which parts NaN would reach depends on the algorithm.
    for (int l = 0; l < kCount; ++l) {
      if (std::isfinite(values.real[l]) && std::isfinite(values.imag[l])) continue;
      for (int64_t i = 0; i < length; ++i) {
        values.real[i * kCount + l] = values.imag[i * kCount + l] = NAN;
      }
    }
  }

  void invert(int64_t length, int64_t root_step) {
    values = values.swapped();
    transform(length, root_step);
    values = values.swapped();
  }

  // An even number of reals is transformed as half as many complex numbers. This turns
  // that transform's points into the reals' (sign -1), or back (sign 1).
  void untangle(int64_t half, float sign, float scale) {
    const Planes from = values, to = spare, turns = roots;
    const auto loop = [=](auto floats) VECTOR_INLINE {
      using F = decltype(floats);
      for (int64_t k = 0; k <= half; ++k) {
        for (int l = 0; l < kCount; l += F::kWidth) {
          stockham::Complex<F> own, other;
          own.load(from, k * kCount + l), other.load(from, (half - k) * kCount + l);
          other.imag = -other.imag;
          const auto odd = (own - other).times(-turns.imag[k], -sign * turns.real[k]);
          ((own + other - odd) * scale).store(to, k * kCount + l);
        }
      }
    };
    if constexpr (kCount == 1)
      loop(Floats<1>{});
    else
      with_vectors(loop);
    std::swap(values, spare);
  }
};

struct Job {
  // `points` is the length of the complex transform.
  int64_t signals, length, points, padded, lanes, batches, parts;

  Job(int64_t signals, int64_t length, bool is_real, const Parallel& parallel)
      : signals(signals),
        length(length),
        points(is_real && length % 2 == 0 ? length / 2 : length),
        padded(bluestein::padded_length(points)),
        lanes(signals > 2 ? kLanes : 1) {
    constexpr int64_t kLeastElements = 1 << 15;
    batches = (signals + lanes - 1) / lanes;
    parts = std::min({batches, signals * length / kLeastElements + 1,
                      std::max<int64_t>(parallel.threads, 1)});
  }

  // The extra points keep the planes from sharing cache sets.
  int64_t plane() const { return (std::max(length, padded) + 18) * lanes; }

  void reserve(Scratch& scratch) const {
    scratch.reserve<float>(2 * length + bluestein::Chirp::kPlanes * padded);
    scratch.reserve<float>(4 * plane() * parts);
  }

  template <typename Body>
  void run(Scratch scratch, const Parallel& parallel, const Body& body) const {
    float* const table =
        scratch.take<float>(2 * length + bluestein::Chirp::kPlanes * padded);
    float* const room = scratch.take<float>(4 * plane() * parts);
    const Planes roots{table, table + length};
    stockham::fill_roots(roots, length);
    const bluestein::Chirp chirp(points, table + 2 * length);
    parallel(parts, 1, [&](int64_t begin, int64_t end) {
      float* const own = room + 4 * plane() * begin;
      const Planes a{own, own + plane()}, b{own + 2 * plane(), own + 3 * plane()};
      for (int64_t at = batches * begin / parts; at < batches * end / parts; ++at) {
        if (lanes == 1) {
          body(Batch<1>{a, b, roots, chirp, at, signals - 1});
        } else {
          body(Batch<kLanes>{a, b, roots, chirp, at * kLanes, signals - 1});
        }
      }
    });
  }
};

inline Status check_signal(const char* name, const Shape& shape, int64_t dim) {
  if (const Status status = check_dim(shape, dim); !status.ok()) return status;
  if (shape.rank > 0 && shape[dim] > 0) return Status::success();
  return Status::invalid("%s must have at least one point, got %s", name,
                         shape.text().c_str());
}

inline Status check_parts(const Shape& real, const Shape& imag, int64_t dim) {
  if (real == imag) return check_signal("real", real, dim);
  return Status::invalid("imag must have shape %s, got %s", real.text().c_str(),
                         imag.text().c_str());
}

}  // namespace ready_ops::core::spectra
