// The one Vulkan device that all loaded partitions share.
#pragma once

#include <vulkan/vulkan.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace opsmith::vulkan {

// Throws an error that names the call, unless it succeeded.
void check(VkResult result, const char* call);

// Destroys Vulkan objects in the opposite order to their creation, even when a
// constructor throws halfway.
class Cleanup {
 public:
  Cleanup() = default;
  Cleanup(const Cleanup&) = delete;
  ~Cleanup() {
    for (; !actions_.empty(); actions_.pop_back()) actions_.back()();
  }
  void add(std::function<void()> action) { actions_.push_back(std::move(action)); }

 private:
  std::vector<std::function<void()>> actions_;
};

class Device {
 public:
  // Opens the best device, or returns the one that is open. Throws if there is none.
  static std::shared_ptr<Device> shared();
  Device();

  VkDevice handle() const { return device_; }
  uint32_t queue_family() const { return family_; }
  const VkPhysicalDeviceLimits& limits() const { return properties_.limits; }

  // Calls a vkCreate function, and leaves the matching vkDestroy with `cleanup`.
  template <typename Info, typename Handle, typename Destroy>
  Handle create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*,
                                 Handle*),
                Destroy destroy, const Info& info, const char* what, Cleanup& cleanup) {
    Handle made;
    check(make(device_, &info, nullptr, &made), what);
    cleanup.add([=, this] { destroy(device_, made, nullptr); });
    return made;
  }

  VkDeviceMemory allocate(const VkMemoryRequirements& needs, bool host_visible,
                          Cleanup& cleanup);

  // Runs the commands and waits for them. Throws if validation has complained.
  void submit(VkCommandBuffer commands);

 private:
  void open_instance();
  void choose_physical_device();
  void open_device();

  VkInstance instance_ = VK_NULL_HANDLE;
  VkPhysicalDevice physical_ = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties_{};
  uint32_t family_ = 0;
  VkDevice device_ = VK_NULL_HANDLE;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
  std::atomic<uint32_t> allocations_ = 0;
  std::atomic<bool> complained_ = false;
  Cleanup cleanup_;
};

}  // namespace opsmith::vulkan
