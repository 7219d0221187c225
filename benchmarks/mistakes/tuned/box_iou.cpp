// The intersection over union of every box of a with every box of b.
#include "core/box_iou.h"

namespace lab_ops::core::box_iou {
namespace {

constexpr int64_t kRows = 16;
constexpr int64_t kColumns = 64;

struct Box {
  float left, top, right, bottom, area;
};

float extent(float low, float high, float offset) {
  const float length = high - low + offset;
  return length < 0 ? 0.0f : length;
}

Box load(const float* p, bool centered, float offset) {
  Box box{p[0], p[1], p[2], p[3], 0};
  if (centered) {
    box = {p[0] - p[2] / 2, p[1] - p[3] / 2, p[0] + p[2] / 2, p[1] + p[3] / 2, 0};
  }
  box.area = extent(box.left, box.right, offset) * extent(box.top, box.bottom, offset);
  return box;
}

// A NaN corner reaches the result through its box's area.
inline void tile(const Box* a, int64_t rows, const Box* b, int64_t columns,
                 float offset, float* out, int64_t stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const Box &p = a[i], &q = b[j];
      const float w =
          extent(std::max(p.left, q.left), std::min(p.right, q.right), offset);
      const float h =
          extent(std::max(p.top, q.top), std::min(p.bottom, q.bottom), offset);
      const float shared = w * h;
      const float united = p.area + q.area - shared;
      out[i * stride + j] = united == 0 ? 0.0f : shared / united;
    }
  }
}

}  // namespace

Status plan(Input a, Input b, bool /*centered*/, double /*offset*/, Shape& out,
            Scratch& scratch) {
  if (a.shape.rank != 2 || a.shape[1] != 4) {
    return Status::invalid("a must be [n, 4], got %s", a.shape.text().c_str());
  }
  if (b.shape.rank != 2 || b.shape[1] != 4) {
    return Status::invalid("b must be [m, 4], got %s", b.shape.text().c_str());
  }
  out = Shape::of(a.shape[0], b.shape[0]);
  scratch.reserve<Box>(b.shape[0]);
  return Status::success();
}

void compute(Input a, Input b, bool centered, double offset, Output out,
             Scratch scratch) {
  const int64_t n = a.shape[0], m = b.shape[0];
  const float pad = static_cast<float>(offset);
  Box* others = scratch.take<Box>(m);
  for (int64_t j = 0; j < m; ++j) others[j] = load(b.data + 4 * j, centered, pad);
  for (int64_t row = 0; row < n; row += kRows) {
    const int64_t rows = std::min(kRows, n - row);
    Box block[kRows];
    for (int64_t i = 0; i < rows; ++i) {
      block[i] = load(a.data + 4 * (row + i), centered, pad);
    }
    for (int64_t column = 0; column < m; column += kColumns) {
      const int64_t columns = std::min(kColumns, m - column);
      float* corner = out.data + row * m + column;
      if (rows == kRows && columns == kColumns) {
        // Constant bounds let the compiler unroll.
        tile(block, kRows, others + column, kColumns, pad, corner, m);
      } else {
        tile(block, rows, others + column, columns, pad, corner, m);
      }
    }
  }
}

}  // namespace lab_ops::core::box_iou
