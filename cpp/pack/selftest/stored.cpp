#include "stored.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>

namespace stored {
namespace {

using executorch::extension::TensorPtr;
using executorch::runtime::EValue;

TensorPtr read_tensor(std::istream& line, const std::string& path) {
  int dtype = 0, rank = 0;
  line >> dtype >> rank;
  const auto type = static_cast<executorch::aten::ScalarType>(dtype);
  if (!line || rank < 0 || !executorch::runtime::isValid(type)) return nullptr;
  std::vector<executorch::aten::SizesType> sizes(rank);
  std::vector<executorch::aten::DimOrderType> order;
  size_t bytes = executorch::runtime::elementSize(type);
  for (auto& size : sizes) {
    line >> size;
    bytes *= size;
  }
  for (int dim; line >> dim;) order.push_back(dim);
  std::ifstream file(path, std::ios::binary);
  std::vector<uint8_t> data(std::istreambuf_iterator<char>(file), {});
  if (!file || data.size() != bytes || order.size() != sizes.size()) return nullptr;
  return executorch::extension::make_tensor_ptr(sizes, std::move(data), order, {},
                                                type);
}

EValue read_number(std::istream& line, const std::string& kind) {
  std::string text;
  line >> text;
  if (kind == "int") return int64_t{std::strtoll(text.c_str(), nullptr, 10)};
  if (kind == "float") return std::strtod(text.c_str(), nullptr);
  return kind == "bool" ? EValue(text == "1") : EValue();
}

}  // namespace

std::optional<Call> read_call(const std::string& folder) {
  Call call;
  std::ifstream list(folder + "/call.txt");
  std::string text, role, kind;
  if (!(list >> text >> call.tolerance)) {
    std::printf("%s/call.txt is missing or damaged\n", folder.c_str());
    return std::nullopt;
  }
  while (std::getline(list >> std::ws, text)) {
    std::istringstream line(text);
    size_t position = 0;
    line >> role >> position >> kind;
    if (role == "noise") {
      call.noise[position] = read_number(line, "float").toDouble();
      continue;
    }
    if (kind != "tensor") {
      call.inputs.push_back(read_number(line, kind));
      continue;
    }
    const std::string path =
        folder + "/" + role + "_" + std::to_string(position) + ".bin";
    const TensorPtr tensor = read_tensor(line, path);
    if (!tensor) {
      std::printf("%s is missing, or does not fit call.txt\n", path.c_str());
      return std::nullopt;
    }
    if (role == "output") {
      call.outputs[position] = tensor;
    } else {
      call.tensors.push_back(tensor);
      call.inputs.emplace_back(*tensor);
    }
  }
  return call;
}

}  // namespace stored
