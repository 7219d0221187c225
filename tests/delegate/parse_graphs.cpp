// Parses each length-prefixed graph on standard input, and counts those it refuses.
#include <cstdio>

#include "graph.h"

int main() {
  int refused = 0;
  for (uint32_t bytes; std::fread(&bytes, sizeof(bytes), 1, stdin) == 1;) {
    std::vector<char> blob(bytes);
    if (bytes && std::fread(blob.data(), 1, bytes, stdin) != bytes) return 1;
    try {
      const auto graph = opsmith::vulkan::parse_graph(blob.data(), blob.size());
      for (const auto& step : graph.steps) {
        (void)graph.shaders.at(step.shader);
        for (const uint32_t id : step.operands)
          sizes_of(graph.values.at(id), graph.bounds);
      }
    } catch (const opsmith::vulkan::BadGraph&) {
      ++refused;
    }
  }
  std::printf("%d\n", refused);
}
