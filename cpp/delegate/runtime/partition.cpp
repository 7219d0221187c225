#include "partition.h"

#include <algorithm>

namespace opsmith::vulkan {
namespace {

constexpr auto kBuffer = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
constexpr auto kTexture = VK_DESCRIPTOR_TYPE_STORAGE_IMAGE;

// shaders/prelude.glsl.in has the same group size and the same push constants.
constexpr uint32_t kGroupSize = 64;
constexpr uint32_t kGroupsInRow = 1024;
struct PushConstants {
  Sizes sizes[kMaxOperands];
  uint32_t parameters[kMaxParameters];
};

bool contains(const Words& ids, uint32_t id) {
  return std::ranges::find(ids, id) != ids.end();
}

}  // namespace

// begin: prepare
Partition::Partition(Graph graph)
    : device_(Device::shared()), graph_(std::move(graph)) {
  create_pools();
  allocate_values();
  for (const Step& step : graph_.steps) dispatches_.push_back(prepare(step));
  upload_constants();
}

void Partition::allocate_values() {
  for (uint32_t id = 0; id < graph_.values.size(); ++id) {
    const Value& value = graph_.values[id];
    const Sizes largest = sizes_of(value, graph_.bounds);
    const bool host_visible =
        contains(graph_.inputs, id) || contains(graph_.outputs, id);
    const size_t bytes = 4 * element_count(largest);
    storage_.push_back(value.is_texture
                           ? make_texture(*device_, value, largest, cleanup_)
                           : make_buffer(*device_, bytes, host_visible, cleanup_));
  }
}
// end: prepare

void Partition::create_pools() {
  const uint32_t sets = graph_.steps.size() + 1;  // A pool may not be empty.
  const uint32_t operands = sets * kMaxOperands;
  const VkDescriptorPoolSize room[] = {{kBuffer, operands}, {kTexture, operands}};
  descriptors_ =
      device_->create(vkCreateDescriptorPool, vkDestroyDescriptorPool,
                      {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                       .maxSets = sets,
                       .poolSizeCount = std::size(room),
                       .pPoolSizes = room},
                      "vkCreateDescriptorPool", cleanup_);
  const VkCommandBufferAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
      .commandPool =
          device_->create(vkCreateCommandPool, vkDestroyCommandPool,
                          {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                           .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                           .queueFamilyIndex = device_->queue_family()},
                          "vkCreateCommandPool", cleanup_),
      .commandBufferCount = 1};
  check(vkAllocateCommandBuffers(device_->handle(), &info, &commands_),
        "vkAllocateCommandBuffers");
}

void Partition::upload_constants() {
  Cleanup staging;
  begin_commands();
  for (size_t id = 0; id < storage_.size(); ++id) {
    const Words constant = std::move(graph_.values[id].constant);
    record_setup(*device_, commands_, storage_[id], constant, staging);
  }
  record_barrier();
  check(vkEndCommandBuffer(commands_), "vkEndCommandBuffer");
  device_->submit(commands_);
}

Partition::Dispatch Partition::prepare(const Step& step) {
  Types types;
  for (const uint32_t id : step.operands) {
    types.push_back(graph_.values[id].is_texture ? kTexture : kBuffer);
  }
  const auto [known, is_new] = pipelines_.try_emplace({step.shader, types});
  if (is_new) known->second = compile(graph_.shaders[step.shader], types);

  Dispatch dispatch{known->second};
  const VkDescriptorSetAllocateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
      .descriptorPool = descriptors_,
      .descriptorSetCount = 1,
      .pSetLayouts = &dispatch.pipeline.bindings};
  check(vkAllocateDescriptorSets(device_->handle(), &info, &dispatch.operands),
        "vkAllocateDescriptorSets");
  for (uint32_t binding = 0; binding < types.size(); ++binding) {
    const Storage& storage = storage_[step.operands[binding]];
    const VkDescriptorBufferInfo buffer{storage.buffer, 0, VK_WHOLE_SIZE};
    const VkDescriptorImageInfo image{{}, storage.view, VK_IMAGE_LAYOUT_GENERAL};
    const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                     .dstSet = dispatch.operands,
                                     .dstBinding = binding,
                                     .descriptorCount = 1,
                                     .descriptorType = types[binding],
                                     .pImageInfo = &image,
                                     .pBufferInfo = &buffer};
    vkUpdateDescriptorSets(device_->handle(), 1, &write, 0, nullptr);
  }
  return dispatch;
}

Partition::Pipeline Partition::compile(const Words& code, const Types& types) {
  const VkPhysicalDeviceLimits& limits = device_->limits();
  const size_t buffers = std::ranges::count(types, kBuffer);
  if (buffers > limits.maxPerStageDescriptorStorageBuffers ||
      types.size() - buffers > limits.maxPerStageDescriptorStorageImages) {
    throw std::runtime_error("a shader uses more tensors than this device can bind");
  }
  std::vector<VkDescriptorSetLayoutBinding> bindings;
  for (uint32_t binding = 0; binding < types.size(); ++binding) {
    bindings.push_back({binding, types[binding], 1, VK_SHADER_STAGE_COMPUTE_BIT});
  }
  Pipeline pipeline;
  pipeline.bindings =
      device_->create(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout,
                      {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                       .bindingCount = static_cast<uint32_t>(bindings.size()),
                       .pBindings = bindings.data()},
                      "vkCreateDescriptorSetLayout", cleanup_);
  const VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(PushConstants)};
  pipeline.layout =
      device_->create(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                      {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                       .setLayoutCount = 1,
                       .pSetLayouts = &pipeline.bindings,
                       .pushConstantRangeCount = 1,
                       .pPushConstantRanges = &push},
                      "vkCreatePipelineLayout", cleanup_);

  Cleanup temporary;
  const VkShaderModule module =
      device_->create(vkCreateShaderModule, vkDestroyShaderModule,
                      {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                       .codeSize = code.size() * sizeof(code[0]),
                       .pCode = code.data()},
                      "vkCreateShaderModule", temporary);
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main"},
      .layout = pipeline.layout};
  const VkDevice device = device_->handle();
  check(vkCreateComputePipelines(device, {}, 1, &info, nullptr, &pipeline.handle),
        "vkCreateComputePipelines");
  cleanup_.add([=] { vkDestroyPipeline(device, pipeline.handle, nullptr); });
  return pipeline;
}

// begin: run
void Partition::run(const Words& variables) {
  if (recorded_for_ != variables) record(variables);
  device_->submit(commands_);
}

void Partition::record(const Words& variables) {
  recorded_for_.reset();
  begin_commands();
  for (size_t i = 0; i < graph_.steps.size(); ++i) {
    const Step& step = graph_.steps[i];
    const auto& [pipeline, operands] = dispatches_[i];
    PushConstants push{};
    std::ranges::copy(step.parameters, push.parameters);
    std::ranges::transform(step.operands, push.sizes, [&](uint32_t id) {
      return sizes_of(graph_.values[id], variables);
    });
    // One invocation for each element of a buffer, or for each texel of a texture.
    const uint32_t cells = cell_count(graph_.values[step.operands[0]], push.sizes[0]);
    const uint32_t groups = (cells + kGroupSize - 1) / kGroupSize;
    if (groups == 0) continue;

    constexpr auto kCompute = VK_PIPELINE_BIND_POINT_COMPUTE;
    vkCmdBindPipeline(commands_, kCompute, pipeline.handle);
    vkCmdBindDescriptorSets(commands_, kCompute, pipeline.layout, 0, 1, &operands, 0,
                            nullptr);
    vkCmdPushConstants(commands_, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       sizeof(push), &push);
    vkCmdDispatch(commands_, std::min(groups, kGroupsInRow),
                  (groups + kGroupsInRow - 1) / kGroupsInRow, 1);
    record_barrier();
  }
  check(vkEndCommandBuffer(commands_), "vkEndCommandBuffer");
  recorded_for_ = variables;
}
// end: run

void Partition::begin_commands() {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  check(vkBeginCommandBuffer(commands_, &info), "vkBeginCommandBuffer");
}

// Makes what was written so far visible to later shaders and to the CPU.
void Partition::record_barrier() {
  const VkMemoryBarrier barrier{
      .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
      .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
      .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT |
                       VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(
      commands_, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier,
      0, nullptr, 0, nullptr);
}

}  // namespace opsmith::vulkan
