// The ways in which a table stores its rows. A row is `columns` cells, each of which holds kPerCell values.
#pragma once

#include <cstring>

#include "doppio/core/operand.h"

namespace doppio {

template <class T>
struct PlainTable {
  using Value = Wide<T>;
  static constexpr int kPerCell = 1;
  static constexpr int kCellBits = 8 * sizeof(T);

  struct Row {
    const T* cells;

    DOPPIO_INLINE Value operator()(int64_t column, int /*part*/) const { return cells[column]; }
  };

  const T* data;
  int64_t columns;

  explicit PlainTable(const Input& table) : data(table.data<T>()), columns(table.row_count()) {}

  DOPPIO_INLINE const void* Address(int64_t row) const { return data + row * columns; }
  DOPPIO_INLINE Row operator[](int64_t row) const { return {data + row * columns}; }
};

// A row is bytes of kBits-bit levels, lowest first, and then its scale and its bias: float32 for 8 bits, and
// float16 for fewer.
template <int kBits>
struct FusedTable {
  using Value = float;
  using Factor = std::conditional_t<kBits == 8, float, Half>;
  static constexpr int kPerCell = 8 / kBits;
  static constexpr int kCellBits = 8;
  static constexpr int64_t kFactorBytes = 2 * sizeof(Factor);

  struct Row {
    const uint8_t* cells;
    float scale;
    float bias;

    DOPPIO_INLINE float operator()(int64_t column, int part) const {
      return scale * static_cast<float>(cells[column] >> part * kBits & ((1 << kBits) - 1)) + bias;
    }
  };

  const uint8_t* data;
  int64_t columns;

  explicit FusedTable(const Input& table) : data(table.data<uint8_t>()) {
    table.ExpectType(TypeList<uint8_t>());
    table.ExpectRank(1);
    columns = table.dims.back() - kFactorBytes;
    if (columns < 0)
      table.Refuse(fmt::format("have rows that end in {} bytes of scale and bias", kFactorBytes));
  }

  DOPPIO_INLINE const void* Address(int64_t row) const { return data + row * (columns + kFactorBytes); }

  DOPPIO_INLINE Row operator[](int64_t row) const {
    const auto* cells = static_cast<const uint8_t*>(Address(row));
    Factor factors[2];
    memcpy(static_cast<void*>(factors), cells + columns, kFactorBytes);
    return {cells, factors[0], factors[1]};
  }
};

}  // namespace doppio
