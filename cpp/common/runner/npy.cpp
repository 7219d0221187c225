#include "npy.h"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "../support/dtype.h"

namespace runner {
namespace {

using executorch::aten::ScalarType;
using executorch::aten::SizesType;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 1 << 16;

constexpr struct {
  std::string_view descr;
  ScalarType dtype;
} kDtypes[] = {
#define ROW(name, Type, enumerator, scalar_type, number, descr) \
  {descr, ScalarType::scalar_type},
    SUPPORT_DTYPES(ROW)
#undef ROW
};

[[noreturn]] void fail(const std::string& path, const std::string& fault) {
  throw std::runtime_error(path + ": " + fault);
}

std::string read_header(std::istream& file, const std::string& path) {
  char start[8] = {};
  file.read(start, sizeof(start));
  if (!file || std::string_view(start, kMagic.size()) != kMagic) {
    fail(path, "not a .npy file; write it with numpy.save");
  }
  uint32_t length = 0;  // Little-endian, in two bytes for version 1 and four after.
  file.read(reinterpret_cast<char*>(&length), start[6] == 1 ? 2 : 4);
  if (length > kMaxHeaderBytes) fail(path, "the header is damaged");
  std::string header(length, '\0');
  if (!file.read(header.data(), length)) fail(path, "the header is cut short");
  return header;
}

// The header is a Python dict. Returns the text of one value, up to `end`.
std::string field(std::string header, const std::string& key, const std::string& path,
                  std::string_view end) {
  std::replace(header.begin(), header.end(), '"', '\'');
  const auto is_space = [](unsigned char character) { return std::isspace(character); };
  header.erase(std::remove_if(header.begin(), header.end(), is_space), header.end());
  const size_t name = header.find("'" + key + "':");
  if (name == std::string::npos) fail(path, "the header has no " + key);
  const size_t first = header.find_first_not_of("'(", name + key.size() + 3);
  const size_t last = header.find_first_of(end, first);
  if (last == std::string::npos) fail(path, "the header is damaged");
  return header.substr(first, last - first);
}

ScalarType parse_dtype(const std::string& descr, const std::string& path) {
  // Every target is little-endian, so that is also the native order and the default.
  const size_t start = std::min(descr.find_first_not_of("<=|"), descr.size());
  for (const auto& entry : kDtypes) {
    if (entry.descr.empty()) continue;
    const bool has_order = entry.descr[0] != '|';
    const size_t skipped = !has_order && descr[0] == '>' ? 1 : start;
    if (entry.descr.substr(1) == descr.substr(skipped)) return entry.dtype;
  }
  fail(path, "dtype '" + descr + "' is not supported; save little-endian numbers");
}

std::vector<SizesType> parse_sizes(const std::string& text, const std::string& path) {
  std::vector<SizesType> sizes;
  for (const char* next = text.c_str(); *next; next += std::strspn(next, ", ")) {
    char* end = nullptr;
    const long long size = std::strtoll(next, &end, 10);
    if (end == next || size < 0 || size > std::numeric_limits<SizesType>::max()) {
      fail(path, "shape (" + text + ") is not usable");
    }
    sizes.push_back(static_cast<SizesType>(size));
    next = end + (*end == 'L');  // Python 2 wrote a long as 2L.
  }
  return sizes;
}

// Copies the elements of a tensor with any strides into row-major order.
std::vector<uint8_t> row_major(const uint8_t* data, size_t count, size_t element_size,
                               const std::vector<SizesType>& sizes,
                               const std::vector<size_t>& strides) {
  std::vector<uint8_t> ordered(count * element_size);
  for (size_t index = 0; index < count; ++index) {
    size_t offset = 0;
    for (size_t dim = sizes.size(), rest = index; dim-- > 0; rest /= sizes[dim]) {
      offset += rest % sizes[dim] * strides[dim];
    }
    std::memcpy(&ordered[index * element_size], data + offset * element_size,
                element_size);
  }
  return ordered;
}

}  // namespace

executorch::extension::TensorPtr read_npy(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) fail(path, std::strerror(errno));
  const std::streamoff file_size = file.tellg();
  file.seekg(0);
  const std::string header = read_header(file, path);
  const ScalarType dtype = parse_dtype(field(header, "descr", path, "'"), path);
  std::vector<SizesType> sizes = parse_sizes(field(header, "shape", path, ")"), path);

  const size_t element_size = executorch::runtime::elementSize(dtype);
  const size_t stored = file_size - file.tellg();
  std::vector<size_t> column_major;
  size_t needed = element_size;
  for (const SizesType size : sizes) {
    column_major.push_back(needed / element_size);
    if (__builtin_mul_overflow(needed, size, &needed)) fail(path, "shape is too large");
  }
  if (needed != stored) {
    fail(path, "its shape needs " + std::to_string(needed) +
                   " bytes of data, but it has " + std::to_string(stored));
  }

  std::vector<uint8_t> data(stored);
  if (!file.read(reinterpret_cast<char*>(data.data()), stored))
    fail(path, "cannot read");
  // numpy.save writes a transposed matrix this way.
  const std::string order = field(header, "fortran_order", path, ",}");
  if (order != "True" && order != "False") fail(path, "the header is damaged");
  if (order == "True") {
    data = row_major(data.data(), stored / element_size, element_size, sizes,
                     column_major);
  }
  data.reserve(1);  // The runtime refuses a null pointer, even for an empty tensor.
  return executorch::extension::make_tensor_ptr(std::move(sizes), std::move(data),
                                                dtype);
}

void write_npy(const std::string& path, const executorch::aten::Tensor& tensor) {
  std::string header;
  for (const auto& entry : kDtypes) {
    if (entry.dtype == tensor.scalar_type()) header = entry.descr;
  }
  if (header.empty()) {
    fail(path, std::string("NumPy has no dtype for ") +
                   executorch::runtime::toString(tensor.scalar_type()));
  }
  header = "{'descr': '" + header + "', 'fortran_order': False, 'shape': (";
  for (const SizesType size : tensor.sizes()) header += std::to_string(size) + ",";
  header += ")}";
  // With the ten bytes before it and its newline, the header fills 64-byte blocks.
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');

  const std::vector<uint8_t> data =
      row_major(static_cast<const uint8_t*>(tensor.const_data_ptr()), tensor.numel(),
                tensor.element_size(), {tensor.sizes().begin(), tensor.sizes().end()},
                {tensor.strides().begin(), tensor.strides().end()});

  // Written beside its place and renamed, so that a failure leaves no half file.
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size() & 0xff)
       << static_cast<char>(header.size() >> 8) << header;
  file.write(reinterpret_cast<const char*>(data.data()), data.size());
  file.close();
  if (!file || std::rename(partial.c_str(), path.c_str()) != 0) {
    const std::string cause = std::strerror(errno);
    std::remove(partial.c_str());
    fail(path, "cannot write: " + cause);
  }
}

}  // namespace runner
