#include "core/paths/portable.h"

#include "core/kernels/all.h"

namespace aqlm {

const Path* portable_path() {
  static constexpr Path path = path_of<Portable>("portable");
  return &path;
}

}  // namespace aqlm
