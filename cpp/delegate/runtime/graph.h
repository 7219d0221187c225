// A partition as python/opsmith/delegate/serialize.py wrote it. It names no operator.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace opsmith::vulkan {

using Words = std::vector<uint32_t>;

constexpr uint32_t kFormat = 1;
constexpr size_t kMaxRank = 4;
// Sizes and parameters fill the 128 bytes of push constants that every device has.
constexpr size_t kMaxOperands = 6;
constexpr size_t kMaxParameters = 8;

// Sizes as shaders see them: the last dimension first, padded with ones.
using Sizes = std::array<int32_t, kMaxRank>;

enum class Dtype : uint32_t { Float32, Int32 };

// begin: graph
struct Value {
  Dtype dtype;
  bool is_texture;
  uint32_t packed_axis;        // 0 for the last dimension, 1 for the one before.
  std::vector<int32_t> shape;  // A negative size -1 - k stands for variable k.
  Words constant;              // Its contents, already in its layout, if it has any.
};

struct Step {
  uint32_t shader;
  Words operands;  // Indices of values: the result, then the inputs.
  Words parameters;
};

struct Graph {
  Words bounds;                // The largest value of each size variable.
  std::vector<Words> shaders;  // SPIR-V.
  std::vector<Value> values;
  Words inputs, outputs;
  std::vector<Step> steps;
};
// end: graph

struct BadGraph : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws BadGraph unless every index and size in the result is safe to use.
Graph parse_graph(const void* data, size_t bytes);

Sizes sizes_of(const Value& value, const Words& variables);
size_t element_count(const Sizes& sizes);

// The width and height of the texture that holds a value of these sizes.
std::array<uint32_t, 2> texture_extent(const Value& value, const Sizes& sizes);

// How many texels a texture has, or how many elements a buffer has.
size_t cell_count(const Value& value, const Sizes& sizes);

}  // namespace opsmith::vulkan
