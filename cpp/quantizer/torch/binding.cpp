// Registers the quantizer's loops with PyTorch, through the stable ABI.
#include "core/search.h"
#include "core/sums.h"
#include "support/torch.h"

namespace quantizer {
namespace {

using support::ScalarType;
using support::Tensor;

// The fewest vectors that are worth waking a thread for.
constexpr int64_t kSearchGrain = 16;
constexpr int64_t kDecodeGrain = 8192;

bool is_power_of_two(int64_t n) {
  return n > 0 && (n & (n - 1)) == 0;
}

void prepare(const char* name, Tensor& tensor, ScalarType dtype, int64_t dims) {
  tensor = support::dense(name, tensor, dtype);
  STD_TORCH_CHECK(tensor.dim() == dims, name, " must have ", dims, " dimensions, got ",
                  tensor.dim());
}

Books checked(Books shape) {
  STD_TORCH_CHECK(is_power_of_two(shape.entries),
                  "a codebook's entries must be a power of two, got ", shape.entries);
  return shape;
}

Books prepare_codebooks(Tensor& codebooks) {
  prepare("codebooks", codebooks, ScalarType::Float, 3);
  return checked({codebooks.size(0), codebooks.size(1), codebooks.size(2)});
}

Tensor search_cpu(Tensor targets, Tensor codebooks, int64_t width) {
  prepare("targets", targets, ScalarType::Float, 2);
  const Books shape = prepare_codebooks(codebooks);
  STD_TORCH_CHECK(shape.books <= kMaxBooks && shape.size <= kMaxSize,
                  "codebooks must number at most ", kMaxBooks,
                  " with entries of up to ", kMaxSize, " values, got ", shape.books,
                  " and ", shape.size);
  STD_TORCH_CHECK(targets.size(1) == shape.size, "targets must have ", shape.size,
                  " columns, got ", targets.size(1));
  STD_TORCH_CHECK(is_power_of_two(width) && width <= kMaxWidth,
                  "width must be a power of two up to ", kMaxWidth, ", got ", width);

  const Tensor codes = torch::stable::new_empty(targets, {targets.size(0), shape.books},
                                                ScalarType::Int);
  // A tensor is aligned to cache lines, which the search is a third faster for.
  const Tensor table = torch::stable::new_empty(targets, {table_floats(shape)});
  fill_table(shape, codebooks.const_data_ptr<float>(), table.mutable_data_ptr<float>());
  const Search job{
      shape, codebooks.const_data_ptr<float>(), table.mutable_data_ptr<float>(),
      width, targets.const_data_ptr<float>(),   codes.mutable_data_ptr<int32_t>()};
  torch::stable::parallel_for(
      0, targets.size(0), kSearchGrain,
      [&](int64_t first, int64_t end) { search(job, first, end); });
  return codes;
}

Tensor decode_cpu(Tensor codes, Tensor codebooks) {
  prepare("codes", codes, ScalarType::Int, 2);
  const Books shape = prepare_codebooks(codebooks);
  STD_TORCH_CHECK(codes.size(1) == shape.books, "codes must have ", shape.books,
                  " columns, got ", codes.size(1));

  const Tensor vectors =
      torch::stable::new_empty(codebooks, {codes.size(0), shape.size});
  const float* entries = codebooks.const_data_ptr<float>();
  const int32_t* in = codes.const_data_ptr<int32_t>();
  float* out = vectors.mutable_data_ptr<float>();
  torch::stable::parallel_for(0, codes.size(0), kDecodeGrain,
                              [&](int64_t first, int64_t end) {
                                decode(shape, entries, in + first * shape.books,
                                       end - first, out + first * shape.size);
                              });
  return vectors;
}

Tensor collect_cpu(Tensor codes, Tensor vectors, int64_t entries) {
  prepare("codes", codes, ScalarType::Int, 2);
  prepare("vectors", vectors, ScalarType::Float, 2);
  const int64_t count = codes.size(0);
  STD_TORCH_CHECK(vectors.size(0) == count, "vectors must have ", count, " rows, got ",
                  vectors.size(0));
  const Books shape = checked({codes.size(1), entries, vectors.size(1)});

  const Tensor sums =
      torch::stable::new_empty(vectors, {shape.books, entries, shape.size});
  const float* values = vectors.const_data_ptr<float>();
  const int32_t* in = codes.const_data_ptr<int32_t>();
  float* out = sums.mutable_data_ptr<float>();
  // A thread takes whole codebooks, so the order of each sum is fixed.
  torch::stable::parallel_for(0, shape.books, 1, [&](int64_t first, int64_t end) {
    for (int64_t book = first; book < end; ++book) {
      collect(shape, book, values, in, count, out);
    }
  });
  return sums;
}

}  // namespace

STABLE_TORCH_LIBRARY(opsmith_quantizer, m) {
  m.def("search(Tensor targets, Tensor codebooks, int width) -> Tensor");
  m.def("decode(Tensor codes, Tensor codebooks) -> Tensor");
  m.def("collect(Tensor codes, Tensor vectors, int entries) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(opsmith_quantizer, CPU, m) {
  m.impl("search", TORCH_BOX(&search_cpu));
  m.impl("decode", TORCH_BOX(&decode_cpu));
  m.impl("collect", TORCH_BOX(&collect_cpu));
}

}  // namespace quantizer
