// The element types of a core, with no framework behind them.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

namespace support {
namespace detail {

template <typename To, typename From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// Drops the low `count` bits, rounding to the nearest and ties to even.
inline uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

}  // namespace detail

// The 16-bit floats only store. They convert to and from float, which does their sums.
struct Half {
  uint16_t bits;

  Half() = default;
  Half(float value) {
    const uint32_t whole = detail::same_bits<uint32_t>(value);
    const uint32_t magnitude = whole & 0x7fffffff;
    uint32_t half;
    if (magnitude >= (127 + 16) << 23) {
      half = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude >= (127 - 14) << 23) {
      half = detail::round_off(magnitude - ((127 - 15) << 23), 13);
    } else {  // Subnormal: a count of steps of 2^-24.
      half = static_cast<uint32_t>(std::lrint(std::fabs(value) * 0x1p24f));
    }
    bits = static_cast<uint16_t>(half | ((whole >> 16) & 0x8000));
  }

  operator float() const {
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    const float value =
        magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24f
                          : detail::same_bits<float>((magnitude << 13) + (bias << 23));
    return bits & 0x8000 ? -value : value;
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  BFloat16(float value) {
    const uint32_t whole = detail::same_bits<uint32_t>(value);
    const bool is_nan = (whole & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>(is_nan ? 0x7fc0 : detail::round_off(whole, 16));
  }

  operator float() const { return detail::same_bits<float>(uint32_t{bits} << 16); }
};

// The type to do an element's arithmetic in: float for the 16-bit floats.
template <typename Element>
using Wide = std::conditional_t<std::is_class_v<Element>, float, Element>;

// Converts as Tensor.to() does. A negative double has no defined unsigned value.
template <typename Element>
Element convert(double value) {
  if constexpr (std::is_integral_v<Element> && !std::is_same_v<Element, bool>) {
    return static_cast<Element>(static_cast<int64_t>(value));
  } else {
    return static_cast<Wide<Element>>(value);
  }
}

// Every dtype, for Opsmith's Python too: PyTorch's name, the element, the enumerator,
// the frameworks' ScalarType and its number, and NumPy's descr.
#define SUPPORT_DTYPES(DTYPE)                            \
  DTYPE(float32, float, kFloat32, Float, 6, "<f4")       \
  DTYPE(float16, Half, kFloat16, Half, 5, "<f2")         \
  DTYPE(bfloat16, BFloat16, kBFloat16, BFloat16, 15, "") \
  DTYPE(float64, double, kFloat64, Double, 7, "<f8")     \
  DTYPE(int64, int64_t, kInt64, Long, 4, "<i8")          \
  DTYPE(int32, int32_t, kInt32, Int, 3, "<i4")           \
  DTYPE(int16, int16_t, kInt16, Short, 2, "<i2")         \
  DTYPE(int8, int8_t, kInt8, Char, 1, "|i1")             \
  DTYPE(uint8, uint8_t, kUInt8, Byte, 0, "|u1")          \
  DTYPE(bool, bool, kBool, Bool, 11, "|b1")

// A schema's ScalarType.
enum class Dtype : int8_t {
#define SUPPORT_ENUMERATE(name, Type, enumerator, scalar_type, number, descr) \
  enumerator = number,
  SUPPORT_DTYPES(SUPPORT_ENUMERATE)
#undef SUPPORT_ENUMERATE
};

template <typename Element>
constexpr Dtype dtype_of() {
#define SUPPORT_MATCH(name, Type, enumerator, ...) \
  if (std::is_same_v<Element, Type>) return Dtype::enumerator;
  SUPPORT_DTYPES(SUPPORT_MATCH)
#undef SUPPORT_MATCH
  return Dtype::kFloat32;
}

template <typename ScalarType>
Dtype dtype(ScalarType type) {
  return static_cast<Dtype>(type);
}

template <typename ScalarType>
std::optional<Dtype> dtype(const std::optional<ScalarType>& type) {
  if (!type) return std::nullopt;
  return dtype(*type);
}

// A schema's Scalar: a float, or an int or a bool with every digit kept.
struct Scalar {
  double real = 0;
  std::optional<int64_t> integer;

  template <typename Element>
  Element to() const {
    return integer ? Element(static_cast<Wide<Element>>(*integer))
                   : convert<Element>(real);
  }
};

inline Scalar scalar(double real, std::optional<int64_t> integer) {
  return {real, integer};
}

inline std::optional<Scalar> scalar(std::optional<double> real,
                                    std::optional<int64_t> integer) {
  if (!real) return std::nullopt;
  return Scalar{*real, integer};
}

}  // namespace support
