// What the integer kernel's workers note down, from which each token's error follows.
#pragma once

#include "core/integers.h"

namespace aqlm {

// It lies in the call's shared memory, with a place for each block of rows, so that its
// sums do not follow the number of workers.
class Evidence {
 public:
  // Over some rows, of a number that the variance of each one's error is proportional
  // to.
  struct Spread {
    float sum;
    float peak;
    float norm;
  };
  // For one span. Weights are rounded to a step, and multiply the inputs' rounding.
  struct Weights {
    Spread steps;
    Spread squares;
  };
  struct Inputs {
    float squared_step;
    float squares;
  };

  explicit Evidence(const Call& call);
  static int64_t floats(const Call& call) { return Evidence(call).used_; }

  // Lists the tokens whose outputs are too small for the rounding that they carry, as
  // when large products cancel, or are beyond a float's range.
  void find_doubtful();

  float* signals;    // [block][token], the sum of the squared outputs.
  Weights* weights;  // [block][span]
  Inputs* inputs;    // [token][span]
  int64_t* doubtful_count;
  int64_t* doubtful;

 private:
  const Call& call_;
  int64_t used_;
};

}  // namespace aqlm
