// Registers the steps as one operator, whose first argument names the step.
#include <string>
#include <vector>

#include "steps/steps.h"
#include "support/torch.h"

namespace steps {
namespace {

using support::ScalarType;
using support::Tensor;
using torch::stable::parallel_for;

// begin: race
void split_tiles(const Problem& problem, float* out) {
  parallel_for(0, problem.columns / kTile, 1, [&](int64_t first, int64_t end) {
    for (int64_t tile = first; tile < end; ++tile) {
      add_tile(problem, tile, 0, problem.rows / kBlock, out);
    }
  });
}
// end: race

// begin: rows
void split_rows(const Problem& problem, float* out) {
  parallel_for(0, problem.rows / kBlock, 1, [&](int64_t first, int64_t end) {
    for (int64_t tile = 0; tile < problem.columns / kTile; ++tile) {
      add_tile(problem, tile, first, end, out);
    }
  });
}
// end: rows

Tensor run(std::string step, Tensor x, Tensor codes, Tensor codebooks) {
  x = support::dense("x", x);
  codes = support::dense("codes", codes, ScalarType::Byte);
  codebooks = support::dense("codebooks", codebooks);
  const int64_t columns = x.numel() / kGroup * kBooks;
  STD_TORCH_CHECK(x.numel() > 0 && x.numel() % (kTile / kBooks * kGroup) == 0,
                  "x must have a multiple of 64 elements, got ", x.numel());
  STD_TORCH_CHECK(codes.numel() % (columns * kBlock) == 0,
                  "codes must fill whole blocks of 32 rows, got ", codes.numel(),
                  " codes");
  STD_TORCH_CHECK(codebooks.numel() == kBooks * kEntries * kGroup,
                  "codebooks must have 2 x 256 x 8 elements, got ", codebooks.numel());
  const Problem problem{support::input(x).data, support::input<uint8_t>(codes).data,
                        support::input(codebooks).data, codes.numel() / columns,
                        columns};

  const Tensor result = support::allocate({1, {problem.rows}});
  float* out = support::output(result).data;
  std::fill_n(out, problem.rows, 0.0f);
  if (step == "naive") {
    naive(problem, out);
  } else if (step == "tables") {
    with_tables(problem, std::vector<float>(columns * kEntries).data(), out);
  } else if (step == "split tiles") {
    split_tiles(problem, out);
  } else {
    STD_TORCH_CHECK(step == "tiles",
                    "step must be 'naive', 'tables', 'tiles' or "
                    "'split tiles', got '",
                    step, "'");
    split_rows(problem, out);
  }
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY(aqlm_steps, m) {
  m.def("run(str step, Tensor x, Tensor codes, Tensor codebooks) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(aqlm_steps, CPU, m) {
  m.impl("run", TORCH_BOX(&run));
}

}  // namespace steps
