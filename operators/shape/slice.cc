#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

template <class Context>
class SliceOp final : public Operator<Context> {
 public:
  explicit SliceOp(const Arguments& args) : starts_(args.Ints("starts")), ends_(args.Ints("ends")) {
    Enforce(args.inputs() != 2, "it needs both starts and ends as inputs, or neither");
  }

  TensorTypes Infer(Inputs in) const override {
    TensorType y = in[0];
    const Cut cut = CutOf(in);
    if (cut.axis < y.rank()) y.dims[cut.axis] = cut.size;
    return {y};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const Cut cut = CutOf(in);
    if (cut.axis == x.rank()) return context.Copy(out[0].pointer, x.pointer, x.bytes());
    const int64_t entry = x.count(cut.axis + 1, x.rank()) * SizeOf(x.dtype);
    math::CopyMatrix(context, x.count(0, cut.axis), cut.size * entry, x.data<char>() + cut.start * entry,
                     x.dims[cut.axis] * entry, out[0].pointer, cut.size * entry);
  }

 private:
  struct Cut {
    int axis;  // the rank, if all is kept
    int64_t start;
    int64_t size;
  };

  Cut CutOf(Inputs in) const {
    const Input& x = in[0];
    const Dims starts = in.has(1) ? in[1].Integers() : starts_;
    const Dims ends = in.has(2) ? in[2].Integers() : ends_;
    Enforce(starts.size() == ends.size(), "the starts {} and the ends {} differ in length", starts, ends);
    x.ExpectRank(static_cast<int>(starts.size()));
    Cut cut{x.rank(), 0, 0};
    for (int axis = 0; axis < starts.size(); ++axis) {
      const int64_t size = x.dims[axis];
      const auto place = [size](int64_t index) {
        return std::min(index < 0 ? index + size + 1 : index, size);
      };
      const int64_t start = place(starts[axis]), end = place(ends[axis]);
      if (size == 0 || (start == 0 && end == size)) continue;
      if (start < 0 || end < start) x.Refuse(fmt::format("have a slice from {} to {}", starts, ends));
      Enforce(cut.axis == x.rank(), "it cuts only one axis, and from {} to {} would cut more", starts, ends);
      cut = {axis, start, end - start};
    }
    return cut;
  }

  Dims starts_;
  Dims ends_;
};

DOPPIO_OPERATOR(Slice, SliceOp<Context>)
    .Doc("Keeps a range along one axis. A negative place counts from past the end, so -1 is the end itself.")
    .Inputs({"X", "[starts]", "[ends]"})
    .Outputs({"Y"})
    .Arg("starts", "The first place that is kept along each axis, unless that is an input.")
    .Arg("ends", "The first place that is not.")
    .HostInput(1)
    .HostInput(2);

}  // namespace
}  // namespace doppio
