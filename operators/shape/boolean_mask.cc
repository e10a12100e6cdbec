#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

struct SelectedRow {
  const int64_t* indices;
  const int64_t* count;

  DOPPIO_INLINE int64_t operator()(int64_t row) const { return row < *count ? indices[row] : -1; }
};

template <class Context>
class BooleanMaskOp final : public Operator<Context> {
 public:
  // No more rows can be kept than there are.
  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &mask = in[1];
    data.ExpectRank(1);
    mask.ExpectType(kBool);
    mask.ExpectDims({data.dims[0]});
    return {data, {ScalarType::Long, mask.dims}};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs /*out*/) override {
    indices_at_ = math::SelectIndicesScratch(context, in[1].count()) / sizeof(int64_t);
    return (indices_at_ + in[1].count()) * sizeof(int64_t);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& data = in[0];
    const int64_t rows = data.dims[0];
    int64_t* indices = out.has(1) ? out[1].data<int64_t>()
                                  : context.template scratch<int64_t>(indices_at_ + rows) + indices_at_;
    math::SelectIndices(context, rows, in[1].data<bool>(), indices, out[0].rows);
    math::GatherRows(context, rows, data.row_bytes(), SelectedRow{indices, out[0].rows}, data.pointer,
                     out[0].pointer);
    if (out.has(1)) context.Copy(out[1].rows, out[0].rows, sizeof(int64_t));
  }

 private:
  int64_t indices_at_ = 0;
};

DOPPIO_OPERATOR(BooleanMask, BooleanMaskOp<Context>)
    .Doc("Keeps the rows of data where the mask is true.")
    .Inputs({"data", "mask"})
    .Outputs({"kept", "[indices]"})
    .BoundsRows();

}  // namespace
}  // namespace doppio
