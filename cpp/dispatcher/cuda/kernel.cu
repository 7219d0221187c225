// The CUDA kernel of demo::squared_norm, through the stable ABI.
#include <cuda_runtime.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace {

namespace accelerator = torch::stable::accelerator;
using torch::headeronly::ScalarType;
using torch::stable::Tensor;

constexpr int kThreads = 256;

// begin: kernel
__global__ void squared_norm(const float* x, const float* y, float* out,
                             int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = x[i] * x[i] + y[i] * y[i];
}

Tensor squared_norm_cuda(Tensor x, Tensor y) {
  // One CUDA argument is enough to select this kernel, so check the other.
  STD_TORCH_CHECK(y.device() == x.device(), "y must be on the device of x");
  STD_TORCH_CHECK(y.sizes().equals(x.sizes()), "y must have the shape of x");
  STD_TORCH_CHECK(
      x.scalar_type() == ScalarType::Float && y.scalar_type() == ScalarType::Float,
      "x and y must be float32");
  const accelerator::DeviceGuard guard(x.get_device_index());
  x = torch::stable::contiguous(x);
  y = torch::stable::contiguous(y);
  Tensor out = torch::stable::new_empty(x, x.sizes());
  if (out.numel() == 0) return out;  // CUDA refuses to launch no blocks.

  const auto stream = static_cast<cudaStream_t>(
      accelerator::getCurrentStream(x.get_device_index()).nativeHandle());
  squared_norm<<<(out.numel() + kThreads - 1) / kThreads, kThreads, 0, stream>>>(
      x.const_data_ptr<float>(), y.const_data_ptr<float>(),
      out.mutable_data_ptr<float>(), out.numel());
  const cudaError_t status = cudaGetLastError();
  STD_TORCH_CHECK(status == cudaSuccess, cudaGetErrorString(status));
  return out;
}

STABLE_TORCH_LIBRARY_IMPL(demo, CUDA, m) {
  m.impl("squared_norm", TORCH_BOX(&squared_norm_cuda));
}
// end: kernel

}  // namespace
