// To and from tables whose rows each have their own scale and bias.
#include "doppio/core/operator.h"
#include "doppio/operators/segments/tables.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

struct QuantizeRow {
  int64_t columns;
  const float* x;
  uint8_t* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Team team) const {
    const float* from = x + row * columns;
    uint8_t* to = y + row * (columns + FusedTable<8>::kFactorBytes);
    const float lowest = -team.Best(columns, [&](int64_t i) { return -from[i]; }).score;
    const float range = team.Best(columns, [&](int64_t i) { return from[i]; }).score - lowest;
    const float levels_per_unit = 255 / (range + 1e-8F);
    team.Each(0, columns, [&](int64_t i) {
      const float level = std::nearbyint((from[i] - lowest) * levels_per_unit),
                  raised = level > 0 ? level : 0;
      to[i] = static_cast<uint8_t>(static_cast<int>(raised < 255 ? raised : 255));
    });
    const float factors[] = {range / 255, lowest};
    team.Once([&] { memcpy(to + columns, factors, sizeof(factors)); });
  }
};

template <class Context>
class QuantizeRowsOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloat32);
    in[0].ExpectRank(1);
    Dims dims = in[0].dims;
    if (dims.back() == 0) in[0].Refuse("have rows with elements");
    dims.back() += FusedTable<8>::kFactorBytes;
    return {{ScalarType::Byte, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const int64_t columns = in[0].dims.back();
    math::ForEachTeam(context, in[0].count() / columns, columns,
                      QuantizeRow{columns, in[0].data<float>(), out[0].data<uint8_t>()});
  }
};

template <class Table>
struct DequantizeRow {
  Table table;
  float* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const typename Table::Row from = table[row];
    float* to = y + row * table.columns * Table::kPerCell;
    strip.Each([&](int /*slot*/, int64_t column) {
      for (int part = 0; part < Table::kPerCell; ++part)
        to[column * Table::kPerCell + part] = from(column, part);
    });
  }
};

template <class Context, class Table>
class DequantizeRowsOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Table table(in[0]);
    Dims dims = in[0].dims;
    dims.back() = table.columns * Table::kPerCell;
    return {{ScalarType::Float, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Table table(in[0]);
    math::ForEachStrip(context, in[0].count(0, in[0].rank() - 1), table.columns, 1,
                       DequantizeRow<Table>{table, out[0].data<float>()});
  }
};

DOPPIO_OPERATOR(FloatToFused8BitRowwiseQuantized, QuantizeRowsOp<Context>)
    .Doc(
        "Turns each row into 256 levels from its least to its largest value, followed by a float32 scale and "
        "bias.")
    .Inputs({"X"})
    .Outputs({"table"});

#define DOPPIO_DEQUANTIZE_ROWS(bits)                                                                    \
  DOPPIO_OPERATOR(Fused##bits##BitRowwiseQuantizedToFloat, DequantizeRowsOp<Context, FusedTable<bits>>) \
      .Doc("The float32 values of a table of " #bits "-bit levels.")                                    \
      .Inputs({"table"})                                                                                \
      .Outputs({"Y"})

DOPPIO_DEQUANTIZE_ROWS(8);
DOPPIO_DEQUANTIZE_ROWS(4);
DOPPIO_DEQUANTIZE_ROWS(2);

}  // namespace
}  // namespace doppio
