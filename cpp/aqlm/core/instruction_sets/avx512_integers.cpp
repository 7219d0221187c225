#include "core/instruction_sets/avx512.h"

#if defined(__x86_64__)
#include "core/instruction_sets/vnni.h"

namespace aqlm::avx512 {

// 32 rows times eight tokens. One vpdpbusd makes 64 products, and adds them in fours.
AQLM_VNNI void multiply_panel(PanelProduct job) {
  for (int64_t token = 0; token < job.tokens; token += kPanelTokens) {
    const RoundedInputs* inputs = &job.inputs[token];
    __m512i totals[kPanelTokens][2];
#pragma GCC unroll 8
    for (int t = 0; t < kPanelTokens; ++t) {
      totals[t][0] = totals[t][1] = _mm512_set1_epi32(inputs[t].starts[0]);
    }
#pragma GCC unroll 2
    for (int64_t feature = 0; feature < job.features; feature += 4) {
      const int8_t* weights = &job.panel.weights[feature * kBlockRows];
      const __m512i first = _mm512_loadu_si512(weights);
      const __m512i second = _mm512_loadu_si512(weights + 64);
#pragma GCC unroll 8
      for (int t = 0; t < kPanelTokens; ++t) {
        int32_t four;
        std::memcpy(&four, &inputs[t].values[feature], sizeof four);
        add_products(totals[t][0], first, _mm512_set1_epi32(four));
        add_products(totals[t][1], second, _mm512_set1_epi32(four));
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kPanelTokens; ++i) {
      const int t = i / 2, row = i % 2 * 16;
      float* sums = &job.sums[(token + t) * kBlockRows + row];
      const __m512 steps = _mm512_loadu_ps(&job.panel.steps[row]) * inputs[t].step;
      _mm512_storeu_ps(sums, _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[t][i % 2]),
                                             steps, _mm512_loadu_ps(sums)));
    }
  }
}

}  // namespace aqlm::avx512

#endif
