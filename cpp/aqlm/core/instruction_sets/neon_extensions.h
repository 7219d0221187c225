// Arm's dot products of bytes, which a CPU may or may not have. They are in assembly,
// since older compilers offer the intrinsics only to a whole file.
#pragma once

#include <arm_neon.h>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif

#if defined(__clang__)
#define AQLM_DOTPROD __attribute__((target("dotprod")))
#define AQLM_I8MM __attribute__((target("i8mm")))
#elif defined(__ARM_FEATURE_DOTPROD)
#define AQLM_DOTPROD
#define AQLM_I8MM __attribute__((target("+i8mm")))
#else  // GNU's assembler takes them only from Armv8.2 on.
#define AQLM_DOTPROD __attribute__((target("arch=armv8.2-a+dotprod")))
#define AQLM_I8MM __attribute__((target("arch=armv8.2-a+i8mm")))
#endif

namespace aqlm {

#if defined(__APPLE__)
inline bool has_feature(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
}
inline bool has_dotprod() {
  return has_feature("hw.optional.arm.FEAT_DotProd");
}
inline bool has_i8mm() {
  return has_feature("hw.optional.arm.FEAT_I8MM");
}
#else
// HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
inline bool has_dotprod() {
  return getauxval(AT_HWCAP) >> 20 & 1;
}
inline bool has_i8mm() {
  return getauxval(AT_HWCAP2) >> 13 & 1;
}
#endif

// Adds to each lane the products of its four weights and one half of `x`.
template <int kHalf>
AQLM_DOTPROD inline void add_products(int32x4_t& total, int8x16_t weights, int8x8_t x) {
  asm("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(total) : "w"(weights), "w"(x), "n"(kHalf));
}

// Adds a 2 × 8 matrix times the transpose of another to a 2 × 2 one.
AQLM_I8MM inline void add_matrix_product(int32x4_t& total, int8x16_t left,
                                         int8x16_t right) {
  asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(left), "w"(right));
}

}  // namespace aqlm
