#pragma once

#include "doppio/utils/dims.h"

namespace doppio {

// An element q of a quantized tensor stands for scale * (q - zero_point).
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;

  bool operator==(const Quantization&) const = default;
};

// All there is to a tensor but its elements.
struct TensorType {
  ScalarType dtype = ScalarType::Float;
  Dims dims;
  Quantization quantization{};  // of QUInt8 and QInt32

  bool is_quantized() const { return c10::isQIntType(dtype); }
  int rank() const { return static_cast<int>(dims.size()); }
  int64_t count() const { return Product(dims); }

  // The product of the sizes of the axes from `begin` up to `end`.
  int64_t count(int begin, int end) const { return Product(IntArrayRef(dims).slice(begin, end - begin)); }

  // The size of an entry along the first axis, and the same type with another number of those.
  int64_t row_count() const { return count(1, rank()); }
  int64_t row_bytes() const { return row_count() * SizeOf(dtype); }
  TensorType WithRows(int64_t rows) const {
    TensorType type = *this;
    type.dims[0] = rows;
    return type;
  }

  // Fails if the tensor could not exist.
  int64_t bytes() const {
    Enforce(rank() <= kMaxRank, "a tensor has at most {} axes, and {} has {}", kMaxRank, dims, rank());
    int64_t size = 0;
    Enforce(!__builtin_mul_overflow(count(), SizeOf(dtype), &size), "the shape {} is too large", dims);
    return size;
  }

  bool operator==(const TensorType&) const = default;
};

// "float32 [2, 3]"
inline std::string TypeText(const TensorType& type) { return fmt::format("{} {}", type.dtype, type.dims); }

}  // namespace doppio

template <>
struct fmt::formatter<doppio::TensorType>
    : doppio::DescribingFormatter<const doppio::TensorType&, doppio::TypeText> {};
