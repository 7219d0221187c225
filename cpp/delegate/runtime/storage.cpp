#include "storage.h"

#include <cstring>

namespace opsmith::vulkan {
namespace {

constexpr VkImageSubresourceRange kWholeImage{VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

// An image layout is the driver's own arrangement of texels, and no concern of shaders.
void change_layout(VkCommandBuffer commands, VkImage image, VkImageLayout& layout,
                   VkImageLayout next) {
  const VkImageMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
      .oldLayout = layout,
      .newLayout = next,
      .srcQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED,
      .image = image,
      .subresourceRange = kWholeImage};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT,
                       VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, nullptr, 0, nullptr, 1,
                       &barrier);
  layout = next;
}

}  // namespace

Storage make_buffer(Device& device, size_t bytes, bool host_visible, Cleanup& cleanup) {
  Storage storage;
  storage.buffer = device.create(
      vkCreateBuffer, vkDestroyBuffer,
      {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
       .size = bytes,
       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                VK_BUFFER_USAGE_TRANSFER_DST_BIT},
      "vkCreateBuffer", cleanup);
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(device.handle(), storage.buffer, &needs);
  const VkDeviceMemory memory = device.allocate(needs, host_visible, cleanup);
  check(vkBindBufferMemory(device.handle(), storage.buffer, memory, 0),
        "vkBindBufferMemory");
  if (host_visible) {
    check(vkMapMemory(device.handle(), memory, 0, VK_WHOLE_SIZE, 0, &storage.host),
          "vkMapMemory");
  }
  return storage;
}

Storage make_texture(Device& device, const Value& value, const Sizes& sizes,
                     Cleanup& cleanup) {
  const auto [width, height] = texture_extent(value, sizes);
  if (std::max(width, height) > device.limits().maxImageDimension2D) {
    throw std::runtime_error("a texture of " + std::to_string(width) + " by " +
                             std::to_string(height) + " is too large for this device");
  }
  const VkFormat format = value.dtype == Dtype::Float32 ? VK_FORMAT_R32G32B32A32_SFLOAT
                                                        : VK_FORMAT_R32G32B32A32_SINT;
  Storage storage{.extent = {width, height, 1}};
  storage.image = device.create(
      vkCreateImage, vkDestroyImage,
      {.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
       .imageType = VK_IMAGE_TYPE_2D,
       .format = format,
       .extent = storage.extent,
       .mipLevels = 1,
       .arrayLayers = 1,
       .samples = VK_SAMPLE_COUNT_1_BIT,
       .usage = VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT},
      "vkCreateImage", cleanup);
  VkMemoryRequirements needs;
  vkGetImageMemoryRequirements(device.handle(), storage.image, &needs);
  const VkDeviceMemory memory = device.allocate(needs, false, cleanup);
  check(vkBindImageMemory(device.handle(), storage.image, memory, 0),
        "vkBindImageMemory");
  storage.view = device.create(vkCreateImageView, vkDestroyImageView,
                               {.sType = VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                .image = storage.image,
                                .viewType = VK_IMAGE_VIEW_TYPE_2D,
                                .format = format,
                                .subresourceRange = kWholeImage},
                               "vkCreateImageView", cleanup);
  return storage;
}

void record_setup(Device& device, VkCommandBuffer commands, const Storage& storage,
                  const Words& constant, Cleanup& staging) {
  VkImageLayout layout = VK_IMAGE_LAYOUT_UNDEFINED;
  if (!constant.empty()) {
    const size_t bytes = constant.size() * sizeof(constant[0]);
    const Storage source = make_buffer(device, bytes, true, staging);
    std::memcpy(source.host, constant.data(), bytes);
    if (storage.image) {
      const VkBufferImageCopy all{
          .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
          .imageExtent = storage.extent};
      change_layout(commands, storage.image, layout,
                    VK_IMAGE_LAYOUT_TRANSFER_DST_OPTIMAL);
      vkCmdCopyBufferToImage(commands, source.buffer, storage.image, layout, 1, &all);
    } else {
      const VkBufferCopy all{.size = bytes};
      vkCmdCopyBuffer(commands, source.buffer, storage.buffer, 1, &all);
    }
  }
  if (storage.image) {
    change_layout(commands, storage.image, layout, VK_IMAGE_LAYOUT_GENERAL);
  }
}

}  // namespace opsmith::vulkan
