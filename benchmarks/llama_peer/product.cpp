// One token through one ggml matrix product, for ctypes to call.
#include <ggml-cpu.h>
#include <ggml.h>

#include <cstring>
#include <vector>

struct Product {
  ggml_cgraph* graph;
  ggml_tensor* result;
  std::vector<uint8_t> work;
};

// Quantizing is slow, so the matrix repeats `sample_rows` rows. It lives until exit.
extern "C" Product* make_product(bool iq2_xxs, const float* sample, int sample_rows,
                                 int rows, int columns, const float* x) {
  ggml_cpu_init();
  const ggml_type type = iq2_xxs ? GGML_TYPE_IQ2_XXS : GGML_TYPE_Q2_K;
  const size_t row_bytes = ggml_row_size(type, columns);
  ggml_context* context = ggml_init({rows * row_bytes + (4 << 20), nullptr, false});
  ggml_tensor* weights = ggml_new_tensor_2d(context, type, columns, rows);
  const std::vector<float> importance(columns, 1);
  auto* data = static_cast<char*>(weights->data);
  ggml_quantize_chunk(type, sample, data, 0, sample_rows, columns, importance.data());
  for (int row = sample_rows; row < rows; ++row) {
    std::memcpy(data + row * row_bytes, data + row % sample_rows * row_bytes,
                row_bytes);
  }
  ggml_tensor* input = ggml_new_tensor_1d(context, GGML_TYPE_F32, columns);
  std::memcpy(input->data, x, columns * sizeof(float));
  auto* product =
      new Product{ggml_new_graph(context), ggml_mul_mat(context, weights, input), {}};
  ggml_build_forward_expand(product->graph, product->result);
  return product;
}

extern "C" const void* run_product(Product* product, int threads) {
  ggml_cplan plan = ggml_graph_plan(product->graph, threads, nullptr);
  product->work.resize(plan.work_size);
  plan.work_data = product->work.data();
  ggml_graph_compute(product->graph, &plan);
  return product->result->data;
}
