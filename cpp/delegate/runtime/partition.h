// A graph made ready to run: its memory, its pipelines and its commands.
#pragma once

#include <map>
#include <optional>

#include "device.h"
#include "graph.h"
#include "storage.h"

namespace opsmith::vulkan {

class Partition {
 public:
  explicit Partition(Graph graph);

  const Graph& graph() const { return graph_; }

  // Where the CPU writes an input or reads an output. No other value has such a place.
  void* host_memory(uint32_t value) const { return storage_[value].host; }

  // Runs every step, with these values for the size variables, and waits for the end.
  void run(const Words& variables);

 private:
  struct Pipeline {
    VkDescriptorSetLayout bindings;
    VkPipelineLayout layout;
    VkPipeline handle;
  };
  struct Dispatch {
    Pipeline pipeline;
    VkDescriptorSet operands;
  };
  using Types = std::vector<VkDescriptorType>;

  void create_pools();
  void allocate_values();
  void upload_constants();
  Dispatch prepare(const Step& step);
  Pipeline compile(const Words& code, const Types& types);
  void record(const Words& variables);
  void begin_commands();
  void record_barrier();

  std::shared_ptr<Device> device_;
  Cleanup cleanup_;
  Graph graph_;
  VkDescriptorPool descriptors_ = VK_NULL_HANDLE;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  std::vector<Storage> storage_;
  std::map<std::pair<uint32_t, Types>, Pipeline> pipelines_;
  std::vector<Dispatch> dispatches_;
  std::optional<Words> recorded_for_;
};

}  // namespace opsmith::vulkan
