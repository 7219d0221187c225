// Makes PrivateUse1 a device that PyTorch can allocate on. Its memory is the host's.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/Allocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

namespace {

// begin: device
const c10::Device kDevice(c10::kPrivateUse1, 0);

struct ToyAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, &c10::free_cpu, kDevice};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;
REGISTER_ALLOCATOR(c10::kPrivateUse1, &allocator)

// Switches between devices and streams. We have one of each.
struct ToyGuard : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  void record(void**, const c10::Stream&, c10::DeviceIndex,
              c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, ToyGuard);

// The autograd engine asks this before it runs a backward pass.
struct ToyHooks : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
} hooks;
const bool kHooksRegistered = (at::RegisterPrivateUse1HooksInterface(&hooks), true);
// end: device

}  // namespace
