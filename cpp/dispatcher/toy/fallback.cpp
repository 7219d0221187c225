// What the toy device does with every operator that it has no kernel for.
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUFallback.h>
#include <torch/library.h>

namespace {

// begin: fallback
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Copies each tensor on the stack to the CPU, calls op, and copies results back.
  // A copy cannot stand in for a view, so view operators are refused.
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}
// end: fallback

// begin: fallthrough
TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFallthrough());
}
// end: fallthrough

}  // namespace
