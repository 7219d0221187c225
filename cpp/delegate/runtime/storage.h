// The device memory behind one value: a buffer or a texture.
#pragma once

#include "device.h"
#include "graph.h"

namespace opsmith::vulkan {

struct Storage {
  VkBuffer buffer = VK_NULL_HANDLE;
  void* host = nullptr;  // Where the CPU sees the buffer, if it can.
  VkImage image = VK_NULL_HANDLE;
  VkImageView view = VK_NULL_HANDLE;
  VkExtent3D extent{};
};

Storage make_buffer(Device& device, size_t bytes, bool host_visible, Cleanup& cleanup);
Storage make_texture(Device& device, const Value& value, const Sizes& sizes,
                     Cleanup& cleanup);

// Records what must happen once before a shader uses `storage`. `staging` holds the
// buffer that a constant is copied from, and must outlive the commands.
void record_setup(Device& device, VkCommandBuffer commands, const Storage& storage,
                  const Words& constant, Cleanup& staging);

}  // namespace opsmith::vulkan
