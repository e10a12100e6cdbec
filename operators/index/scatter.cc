// Operators that write at indices. Where two indices are the same, the later one wins on every device.
#include "doppio/operators/segments/segments.h"
#include "doppio/utils/indexer.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

// One line of updates along the axis. Only within a line can two meet.
template <class Bits>
struct ScatterLine {
  Indexer<int64_t, int64_t, 2> lines;  // to the start in the updates, and in y
  int64_t length, update_stride, size, y_stride;
  Indices indices;
  const Bits* updates;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t line) const {
    const auto start = lines(line);
    for (int64_t i = 0, at = start[0]; i < length; ++i, at += update_stride) {
      if (const int64_t index = indices.Below(at, size); index >= 0)
        y[start[1] + index * y_stride] = updates[at];
    }
  }
};

template <class Context>
class ScatterOp final : public Operator<Context> {
 public:
  explicit ScatterOp(const Arguments& args) : axis_(args.Int("axis", 1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &indices = in[1], &updates = in[2];
    indices.ExpectType(kIndices);
    updates.ExpectTypeOf(data);
    updates.ExpectDims(indices.dims);
    updates.ExpectRank(data.rank(), data.rank());
    for (int axis = 0, along = data.Axis(axis_); axis < data.rank(); ++axis) {
      if (axis != along && updates.dims[axis] > data.dims[axis])
        updates.Refuse(fmt::format("be no larger than {} along axis {}", data.dims, axis));
    }
    return {data};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &data = in[0], &updates = in[2];
    context.Copy(out[0].pointer, data.pointer, data.bytes());
    if (updates.count() == 0) return;
    const int along = data.Axis(axis_);
    const Dims from = DenseStrides(updates.dims), to = DenseStrides(data.dims);
    DispatchUnsigned(SizeOf(data.dtype), [&]<class Bits>() {
      ScatterLine<Bits> line{{},        updates.dims[along],     from[along],          data.dims[along],
                             to[along], Indices(context, in, 1), updates.data<Bits>(), out[0].data<Bits>()};
      for (int axis = data.rank() - 1; axis >= 0; --axis) {
        if (axis != along) line.lines.Push(updates.dims[axis], {from[axis], to[axis]});
      }
      math::ForEach(context, line.lines.count(), line);
    });
  }

 private:
  int64_t axis_;
};

template <class Bits>
struct AssignRow {
  const uint64_t* targets;
  const int32_t* order;
  int64_t count, rows, columns;
  const Bits* slices;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t place, math::Strip strip) const {
    if (targets[order[count - 1]] == rows) return;  // with a bad index, the data stays as it was
    const uint64_t target = targets[order[place]];
    if (place + 1 < count && targets[order[place + 1]] == target) return;
    const Bits* from = slices + order[place] * columns;
    Bits* to = y + target * columns;
    strip.Each([&](int /*slot*/, int64_t column) { to[column] = from[column]; });
  }
};

template <class Context>
class ScatterAssignOp final : public ScratchOperator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &indices = in[1], &slices = in[2];
    data.ExpectRank(1);
    indices.ExpectType(kIndices);
    slices.ExpectTypeOf(data);
    slices.ExpectCount(Product({indices.count(), data.row_count()}));
    return {data};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& data = in[0];
    const int64_t count = in[1].count(), rows = data.dims[0];
    const math::Ranking<Context> by_target(context, scratch, {1, count, count, math::BitsFor(rows)});
    if (scratch.measures()) return;
    context.Copy(out[0].pointer, data.pointer, data.bytes());
    math::ForEach(context, count, CheckedKey{Indices(context, in, 1), rows, by_target.keys()});
    by_target.Run();
    DispatchUnsigned(SizeOf(data.dtype), [&]<class Bits>() {
      math::ForEachStrip(context, count, data.row_count(), 1,
                         AssignRow<Bits>{by_target.keys(), by_target.order(), count, rows, data.row_count(),
                                         in[2].data<Bits>(), out[0].data<Bits>()});
    });
  }
};

struct SetOne {
  Indices indices;
  int64_t size;
  float* y;

  DOPPIO_INLINE void operator()(int64_t row) const {
    if (const int64_t index = indices.Below(row, size); index >= 0) y[row * size + index] = 1;
  }
};

template <class Context>
class OneHotOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectIndexVector();
    return {{ScalarType::Float, {in[0].count(), in[1].Integer()}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Output& y = out[0];
    if (y.count() == 0) return;
    math::Fill(context, y.count(), 0.0F, y.data<float>());
    math::ForEach(context, y.dims[0], SetOne{Indices(context, in, 0), y.dims[1], y.data<float>()});
  }
};

DOPPIO_OPERATOR(Scatter, ScatterOp<Context>)
    .Doc(
        "Writes each update to its own place in the data, except that its index gives the place along one "
        "axis.")
    .Inputs({"data", "indices", "updates"})
    .Outputs({"updated"})
    .Arg("axis", "Default 1.")
    .ChecksIndices();

DOPPIO_OPERATOR(ScatterAssign, ScatterAssignOp<Context>)
    .Doc("Replaces the data's rows at the indices by the slices. Of equal indices, the last one wins.")
    .Inputs({"data", "indices", "slices"})
    .Outputs({"updated"})
    .InPlace(0, 0)
    .ChecksIndices();

DOPPIO_OPERATOR(OneHot, OneHotOp<Context>)
    .Doc("A float32 row for each index, with a 1 there and 0 elsewhere.")
    .Inputs({"indices", "size"})
    .Outputs({"one_hot"})
    .HostInput(1)
    .ChecksIndices();

}  // namespace
}  // namespace doppio
