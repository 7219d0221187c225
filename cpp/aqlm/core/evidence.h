// What the integer kernel's workers note down, from which each token's error follows.
#pragma once

#include "core/integers.h"

namespace aqlm {

// It lies in the call's shared memory, with a place for each block of rows, so that its
// sums do not follow the number of workers.
struct Evidence {
  // One span of rounded numbers: the square of their step, and the sum of their
  // squares.
  struct Rounded {
    float step;
    float squares;
  };

  explicit Evidence(const Call& call);
  static int64_t floats(const Call& call) { return Evidence(call).used_; }

  // Leaves the totals in the first block's places. Call it once, before is_precise.
  void add_up_blocks();
  // Whether the token's outputs are finite, and large enough for their rounding.
  bool is_precise(int64_t token) const;

  float* signals;    // [block][token], the sum of the squared outputs.
  Rounded* weights;  // [block][span], summed over rows times their squared scales.
  Rounded* inputs;   // [token][span]

 private:
  const Call& call_;
  int64_t used_;
  float margin_ = 0;
};

}  // namespace aqlm
