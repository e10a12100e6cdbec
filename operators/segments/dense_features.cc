// Operators that spread sparse features over the columns of a dense tensor.
#include <algorithm>

#include "doppio/operators/device_table.h"
#include "doppio/operators/segments/segments.h"
#include "doppio/utils/fixed_divisor.h"

namespace doppio {
namespace {

template <class T>
struct MatchFeature {
  Segments choices;  // of each feature
  FixedDivisor<int64_t> features;
  const T* values;
  const T* x;
  T* y;

  DOPPIO_INLINE void operator()(int64_t i) const {
    const auto [row, feature] = features.DivMod(i);
    const Segments::Range range = choices[feature];
    for (int64_t choice = range.begin; choice < range.end; ++choice)
      y[row * choices.members + choice] = x[i] == values[choice] ? 1 : 0;
  }
};

template <class Context>
class BatchOneHotOp final : public ScratchOperator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &lengths = in[1], &values = in[2];
    x.ExpectType(kIndices);
    x.ExpectRank(2, 2);
    lengths.ExpectType(kIndices);
    lengths.ExpectCount(x.dims[1]);
    values.ExpectTypeOf(x);
    return {{x.dtype, {x.dims[0], values.count()}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const LengthSegments<Context> lengths(context, scratch, x.dims[1]);
    if (scratch.measures()) return;
    const Segments choices = lengths.Find(Indices(context, in, 1), in[2].count());
    if (x.count() == 0) return;
    Dispatch(kIndices, x.dtype, [&]<class T>() {
      math::ForEach(context, x.count(),
                    MatchFeature<T>{choices, FixedDivisor<int64_t>(x.dims[1]), in[2].data<T>(), x.data<T>(),
                                    out[0].data<T>()});
    });
  }
};

struct Feature {
  int64_t id;
  int64_t column;

  DOPPIO_INLINE bool operator<(int64_t other_id) const { return id < other_id; }
};

// For one example: the member that each column takes its value from, or -1.
struct FindSources {
  Segments examples;  // without starts, all members make one example
  Indices ids;
  DeviceTable<Feature>::View features;
  int64_t* sources;

  DOPPIO_INLINE void operator()(int64_t example) const {
    int64_t* row = sources + example * features.size;
    for (int64_t column = 0; column < features.size; ++column) row[column] = -1;
    const auto range = examples.starts != nullptr ? examples[example] : Segments::Range{0, examples.members};
    for (int64_t member = range.begin; member < range.end; ++member) {
      const int64_t place = features.CountBelow(ids[member]);
      if (place < features.size && features[place].id == ids[member]) row[features[place].column] = member;
    }
  }
};

template <class Bits>
struct WriteFeature {
  const int64_t* sources;
  int64_t size;
  const Bits* values;
  const Bits* otherwise;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t cell) const {
    const Bits* from = sources[cell] >= 0 ? values + sources[cell] * size : otherwise;
    for (int64_t i = 0; i < size; ++i) y[cell * size + i] = from[i];
  }
};

struct IsFound {
  DOPPIO_INLINE bool operator()(int64_t source) const { return source >= 0; }
};

template <class Context>
class SparseToDenseMaskOp final : public ScratchOperator<Context> {
 public:
  explicit SparseToDenseMaskOp(const Arguments& args) : features_(SortedFeatures(args.Ints("mask"))) {
    Enforce(args.Flag("return_presence_mask") || args.outputs() == 1,
            "a second output needs return_presence_mask");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &ids = in[0], &values = in[1], &otherwise = in[2];
    ids.ExpectIndexVector();
    otherwise.ExpectTypeOf(values);
    values.ExpectRank(otherwise.rank() + 1, otherwise.rank() + 1);
    values.ExpectDims(values.WithRows(ids.count()).dims);
    otherwise.ExpectCount(values.row_count());
    Dims cells = {static_cast<int64_t>(features_.values().size())};
    if (in.has(3)) {
      in[3].ExpectIndexVector();
      cells.insert(cells.begin(), in[3].count());
    }
    Dims dims = cells;
    dims.append(otherwise.dims);
    return {{values.dtype, dims}, {ScalarType::Bool, cells}};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs out) override {
    features_.Upload(context);
    return ScratchOperator<Context>::Prepare(context, in, out);
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t count = in.has(3) ? in[3].count() : 1;
    const Dims cells = {Product({count, features_.view().size})};
    const LengthSegments<Context> lengths(context, scratch, count);
    auto* sources = scratch.Take<int64_t>(cells[0]);
    if (scratch.measures()) return;
    const int64_t members = in[0].count();
    const Segments examples =
        in.has(3) ? lengths.Find(Indices(context, in, 3), members) : Segments{nullptr, members};
    math::ForEach(context, count, FindSources{examples, Indices(context, in, 0), features_.view(), sources});
    DispatchUnsigned(SizeOf(in[1].dtype), [&]<class Bits>() {
      math::ForEach(context, cells[0],
                    WriteFeature<Bits>{sources, in[2].count(), in[1].data<Bits>(), in[2].data<Bits>(),
                                       out[0].data<Bits>()});
    });
    if (out.has(1))
      math::Map(context, IsFound{}, out[1].as<bool>(cells), Span<const int64_t>{sources, cells});
  }

 private:
  static std::vector<Feature> SortedFeatures(const Dims& mask) {
    std::vector<Feature> features;
    for (const int64_t id : mask) features.push_back({id, static_cast<int64_t>(features.size())});
    std::ranges::sort(features, {}, &Feature::id);
    Enforce(!features.empty() && features[0].id >= 0 &&
                std::ranges::adjacent_find(features, {}, &Feature::id) == features.end(),
            "mask must list some ids, each once, and no negative one");
    return features;
  }

  DeviceTable<Feature> features_;
};

DOPPIO_OPERATOR(BatchOneHot, BatchOneHotOp<Context>)
    .Doc(
        "Gives each of X's columns a column for each of its segment of the values, which is 1 where they are "
        "equal.")
    .Inputs({"X", "lengths", "values"})
    .Outputs({"one_hot"})
    .ChecksIndices();

DOPPIO_OPERATOR(SparseToDenseMask, SparseToDenseMaskOp<Context>)
    .Doc(
        "Gives each id in the mask its value, or else the default. Other ids are skipped, and of equal ones "
        "the last wins. With lengths, each segment makes a row.")
    .Inputs({"ids", "values", "default", "[lengths]"})
    .Outputs({"dense", "[presence_mask]"})
    .Arg("mask", "The id of each column.")
    .Arg("return_presence_mask",
         "Whether there is a second output, which is false at the defaults. Default 0.")
    .Ignores({"max_skipped_indices"})
    .ChecksIndices(3);

}  // namespace
}  // namespace doppio
