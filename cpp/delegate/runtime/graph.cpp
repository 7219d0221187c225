#include "graph.h"

#include <algorithm>
#include <cstring>

namespace opsmith::vulkan {
namespace {

constexpr uint32_t kMagic = 0x4b56504f;  // "OPVK"
constexpr uint32_t kSpirvMagic = 0x07230203;
constexpr size_t kMaxElements = size_t{1} << 25;

void require(bool condition, const char* fault) {
  if (!condition) throw BadGraph(std::string("the graph is corrupt: ") + fault);
}

uint32_t crc32(const uint8_t* bytes, size_t count) {
  std::array<uint32_t, 256> table;
  for (uint32_t i = 0; i < table.size(); ++i) {
    table[i] = i;
    for (int bit = 0; bit < 8; ++bit) {
      table[i] = (table[i] >> 1) ^ (table[i] & 1 ? 0xedb88320 : 0);
    }
  }
  uint32_t crc = ~0u;
  for (size_t i = 0; i < count; ++i) crc = (crc >> 8) ^ table[(crc ^ bytes[i]) & 0xff];
  return ~crc;
}

// Reads little-endian 32-bit words. A list is its length and then its items.
struct Reader {
  const uint8_t* next;
  size_t bytes_left;

  uint32_t word() { return words(1)[0]; }
  Words list() { return words(word()); }

  Words words(size_t count) {
    require(count <= bytes_left / 4, "it ends too soon");
    Words result(count);
    if (count) std::memcpy(result.data(), next, count * 4);
    next += count * 4;
    bytes_left -= count * 4;
    return result;
  }
};

Value read_value(Reader& reader, const Words& bounds) {
  const Words kind = reader.words(3);
  require(std::ranges::max(kind) <= 1, "a value has an unknown dtype or layout");
  const Words shape = reader.list();
  require(shape.size() <= kMaxRank, "a value has too many dimensions");
  Value value{Dtype{kind[0]},
              kind[1] == 1,
              kind[2],
              {shape.begin(), shape.end()},
              reader.list()};

  size_t elements = 1;
  for (const int32_t size : value.shape) {
    const size_t variable = -1 - size;
    require(size >= 0 || (variable < bounds.size() && value.constant.empty()),
            "a size names a variable that it cannot");
    elements *= size >= 0 ? size : bounds[variable];
    require(elements > 0 && elements <= kMaxElements, "a value is empty or too large");
  }
  const size_t cells = cell_count(value, sizes_of(value, bounds));
  require(value.constant.empty() ||
              value.constant.size() == cells * (value.is_texture ? 4 : 1),
          "a constant does not fit its shape");
  return value;
}

// Every value must be written once, and before it is read.
void check_flow(const Graph& graph) {
  std::vector<bool> written;
  for (const Value& value : graph.values) written.push_back(!value.constant.empty());
  const auto write = [&](uint32_t id) {
    require(id < written.size() && !written[id], "a value cannot be written");
    written[id] = true;
  };
  const auto read = [&](uint32_t id) {
    require(id < written.size() && written[id], "a value is read before it is written");
  };
  std::ranges::for_each(graph.inputs, write);
  for (const Step& step : graph.steps) {
    require(step.shader < graph.shaders.size(), "a step names no shader");
    require(!step.operands.empty() && step.operands.size() <= kMaxOperands &&
                step.parameters.size() <= kMaxParameters,
            "a step has the wrong number of arguments");
    std::for_each(step.operands.begin() + 1, step.operands.end(), read);
    write(step.operands[0]);
  }
  std::ranges::for_each(graph.outputs, read);

  for (const Words* ids : {&graph.inputs, &graph.outputs}) {
    for (const uint32_t id : *ids) {
      require(!graph.values[id].is_texture && graph.values[id].packed_axis == 0,
              "an input or output is not a contiguous buffer");
    }
  }
}

}  // namespace

Graph parse_graph(const void* data, size_t bytes) {
  Reader reader{static_cast<const uint8_t*>(data), bytes};
  require(reader.word() == kMagic, "it does not begin with OPVK");
  if (const uint32_t format = reader.word(); format != kFormat) {
    throw BadGraph("the graph has format " + std::to_string(format) +
                   ", and this runtime reads format " + std::to_string(kFormat));
  }
  // A driver trusts the SPIR-V that it is given, so damage must be caught here.
  const uint32_t checksum = reader.word();
  require(checksum == crc32(reader.next, reader.bytes_left), "its checksum is wrong");

  Graph graph;
  graph.bounds = reader.list();
  for (uint32_t left = reader.word(); left > 0; --left) {
    const Words& code = graph.shaders.emplace_back(reader.list());
    require(code.size() > 5 && code[0] == kSpirvMagic, "a shader is not SPIR-V");
  }
  for (uint32_t left = reader.word(); left > 0; --left) {
    graph.values.push_back(read_value(reader, graph.bounds));
  }
  graph.inputs = reader.list();
  graph.outputs = reader.list();
  for (uint32_t left = reader.word(); left > 0; --left) {
    graph.steps.push_back({reader.word(), reader.list(), reader.list()});
  }
  require(reader.bytes_left == 0, "it goes on after its end");
  check_flow(graph);
  return graph;
}

Sizes sizes_of(const Value& value, const Words& variables) {
  Sizes sizes = {1, 1, 1, 1};
  std::transform(value.shape.rbegin(), value.shape.rend(), sizes.begin(),
                 [&](int32_t size) { return size >= 0 ? size : variables[-1 - size]; });
  return sizes;
}

size_t element_count(const Sizes& sizes) {
  return static_cast<size_t>(sizes[0]) * sizes[1] * sizes[2] * sizes[3];
}

std::array<uint32_t, 2> texture_extent(const Value& value, const Sizes& sizes) {
  Sizes texels = sizes;
  texels[value.packed_axis] = (texels[value.packed_axis] + 3) / 4;
  return {static_cast<uint32_t>(texels[0]),
          static_cast<uint32_t>(texels[1] * texels[2] * texels[3])};
}

size_t cell_count(const Value& value, const Sizes& sizes) {
  if (!value.is_texture) return element_count(sizes);
  const auto [width, height] = texture_extent(value, sizes);
  return size_t{width} * height;
}

}  // namespace opsmith::vulkan
