// Reductions of rows over segments. An operator's name spells out its Form.
#include "doppio/operators/segments/segments.h"
#include "doppio/operators/segments/tables.h"
#include "doppio/utils/math/elementary.h"

namespace doppio {
namespace {

enum class Fold : uint8_t { kSum, kMax, kLogSumExp };

// The inputs are the data, [weights], [indices], and the lengths or ids.
struct Form {
  bool by_lengths, sorted, sparse, weighted, positional, averages;
  Fold fold;
  int bits = 0;  // of a fused table

  explicit Form(std::string_view type) {
    const auto has = [type](std::string_view word) { return type.find(word) != std::string_view::npos; };
    by_lengths = has("Lengths");
    sorted = has("Sorted");
    sparse = has("Sparse");
    weighted = has("Weighted");
    positional = has("Positional");
    averages = has("Mean");
    fold = has("Max") ? Fold::kMax : has("Exp") ? Fold::kLogSumExp : Fold::kSum;
    if (has("Fused")) bits = type[type.find("Bit") - 1] - '0';
  }
};

// Which rows make up each segment.
struct Members {
  Segments segments;
  const int32_t* order;  // if they were sorted
  Indices indices;       // if they are not the data's rows in turn
  int64_t rows;

  DOPPIO_INLINE int64_t At(int64_t place) const { return order != nullptr ? order[place] : place; }
  DOPPIO_INLINE int64_t RowOf(int64_t member) const { return indices ? indices.Below(member, rows) : member; }
};

template <class Table, Fold kFold>
struct ReduceSegment {
  using Value = typename Table::Value;
  static constexpr int kParts = Table::kPerCell;
  static constexpr int kWidth = math::Strip::kWidth;

  Members members;
  Table table;
  const Value* weights;
  int64_t positions;  // of weights that go by the place in a segment, or else -1
  InputCheck lengths;
  bool averages;
  bool prefetches;
  Value* y;

  DOPPIO_INLINE void operator()(int64_t segment, math::Strip strip) const {
    Segments::Range range = members.segments[segment];
    if (positions >= 0 && !lengths.Admits(range.size(), positions + 1)) range.end = range.begin;
    Value* const to = y + segment * table.columns * kParts;
    const Value share = averages && range.size() > 0 ? 1 / static_cast<Value>(range.size()) : 1;
    const auto write = [&](const auto& result) {
      ForEachValue(strip, [&](int slot, int64_t column, int part) {
        to[column * kParts + part] = result(slot, part);
      });
    };
    if constexpr (kFold == Fold::kSum) {
      const auto term = [](int /*slot*/, Value value) { return value; };
      Sum(range, strip, term, [&](const auto& sums) {
        write([&](int slot, int part) { return static_cast<Value>(sums[part][slot]) * share; });
      });
    } else {
      Value largest[kWidth];
      strip.Each(
          [&](int slot, int64_t /*column*/) { largest[slot] = range.size() > 0 ? math::kBottom<Value> : 0; });
      for (int64_t place = range.begin; place < range.end; ++place) {
        strip.Each([&, row = MemberAt(place, range.begin, strip).row](int slot, int64_t column) {
          largest[slot] = math::Max(largest[slot], row(column, 0));
        });
      }
      if (kFold == Fold::kMax || range.size() == 0)
        return write([&](int slot, int) { return largest[slot]; });
      if constexpr (kFold == Fold::kLogSumExp) {
        strip.Each(
            [&](int slot, int64_t) { largest[slot] = math::IsFinite(largest[slot]) ? largest[slot] : 0; });
        const auto term = [&](int slot, Value value) { return math::Exp(value - largest[slot]); };
        Sum(range, strip, term, [&](const auto& sums) {
          write([&](int slot, int) {
            return std::log(static_cast<Value>(sums[0][slot]) * share) + largest[slot];
          });
        });
      }
    }
  }

  template <class Body>
  DOPPIO_INLINE static void ForEachValue(math::Strip strip, const Body& body) {
    strip.Each([&](int slot, int64_t column) {
      for (int part = 0; part < kParts; ++part) body(slot, column, part);
    });
  }

  struct Member {
    typename Table::Row row;
    Value weight;
  };

  // After a bad index, which is reported, any row will do.
  DOPPIO_INLINE Member MemberAt(int64_t place, int64_t start, math::Strip strip) const {
    constexpr int kAhead = 16;  // rows; they need not be of this segment
    if (prefetches && place + kAhead < members.segments.members) {
      const int64_t ahead = members.At(place + kAhead);
      strip.Prefetch(table.Address(members.indices ? members.indices[ahead] : ahead), Table::kCellBits);
    }
    const int64_t member = members.At(place);
    return {table[std::max<int64_t>(members.RowOf(member), 0)],
            weights == nullptr ? 1 : weights[positions >= 0 ? place - start : member]};
  }

  // Gives `use` the sums. A long segment is summed in stretches, so that it stays accurate.
  template <class Term, class Use>
  DOPPIO_INLINE void Sum(Segments::Range range, math::Strip strip, const Term& term, const Use& use) const {
    constexpr int64_t kStretch = 256;
    Value sums[kParts][kWidth];
    double totals[kParts][kWidth];
    const bool is_long = range.size() > kStretch;
    if (is_long) ForEachValue(strip, [&](int slot, int64_t, int part) { totals[part][slot] = 0; });
    int64_t begin = range.begin;
    do {
      ForEachValue(strip, [&](int slot, int64_t, int part) { sums[part][slot] = 0; });
      const auto member = [&](int64_t place) { return MemberAt(place, range.begin, strip); };
      const auto add = [&](auto... some) {
        ForEachValue(strip, [&](int slot, int64_t column, int part) {
          sums[part][slot] += (... + (some.weight * term(slot, some.row(column, part))));
        });
      };
      const int64_t end = std::min(begin + kStretch, range.end);
      int64_t place = begin;
      for (; place + 4 <= end; place += 4)
        add(member(place), member(place + 1), member(place + 2), member(place + 3));
      for (; place < end; ++place) add(member(place));
      if (!is_long) return use(sums);
      ForEachValue(strip, [&](int slot, int64_t, int part) { totals[part][slot] += sums[part][slot]; });
    } while ((begin += kStretch) < range.end);
    use(totals);
  }
};

template <class Context>
class ReduceSegmentsOp final : public ScratchOperator<Context> {
 public:
  explicit ReduceSegmentsOp(const Arguments& args)
      : form_(args.type()), count_(form_.by_lengths || form_.sorted ? -1 : args.Int("num_segments", -1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &segments = in.back();
    data.ExpectRank(form_.bits > 0 ? 2 : 1, form_.bits > 0 ? 2 : kMaxRank);
    if (form_.bits == 0) data.ExpectType(kFloats);
    TensorType y = data;
    WithTable(data, [&]<class Table>(const Table& table) {
      y.dtype = kTypeOf<typename Table::Value>;
      if (form_.bits > 0) y.dims[1] = table.columns * Table::kPerCell;
    });
    if (form_.sparse) in[in.size() - 2].ExpectIndexVector();
    if (data.dims[0] == 0 && MemberCount(in) > 0) data.Refuse("have rows to pick");
    if (form_.weighted) {
      in[1].ExpectTypeIn({y.dtype});
      if (!form_.positional) in[1].ExpectDims({MemberCount(in)});
    }
    segments.ExpectIndexVector();
    if (form_.by_lengths) return {y.WithRows(segments.count())};
    segments.ExpectDims({MemberCount(in)});
    const Dims ids = segments.Integers();
    Enforce(!form_.sorted || std::ranges::is_sorted(ids), "{} must be sorted", Quoted{segments.name});
    const int64_t largest = ids.empty() ? -1 : std::clamp<int64_t>(std::ranges::max(ids), 0, INT64_MAX - 1);
    return {y.WithRows(count_ >= 0 ? count_ : largest + 1)};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t count = out[0].dims[0];
    const int last = static_cast<int>(in.size()) - 1;
    Members members{.rows = in[0].dims[0]};
    if (form_.by_lengths) {
      const LengthSegments<Context> segments(context, scratch, count);
      if (scratch.measures()) return;
      members.segments = segments.Find(Indices(context, in, last), MemberCount(in));
    } else {
      const IdSegments<Context> segments(context, scratch, MemberCount(in), count);
      if (scratch.measures()) return;
      math::ForEach(context, MemberCount(in), CheckedKey{Indices(context, in, last), count, segments.ids()});
      members.segments = segments.Find();
      members.order = segments.order();
    }
    if (form_.sparse) members.indices = Indices(context, in, last - 1);
    constexpr int64_t kCachedBytes = 1 << 20;
    const bool prefetches =
        (form_.sparse || !(form_.by_lengths || form_.sorted)) && in[0].bytes() > kCachedBytes;
    WithTable(in[0], [&]<class Table>(const Table& table) {
      using Value = typename Table::Value;
      const auto reduce = [&]<Fold kFold>() {
        math::ForEachStrip(
            context, count, table.columns, MemberCount(in) / std::max<int64_t>(count, 1) + 1,
            ReduceSegment<Table, kFold>{members, table, form_.weighted ? in[1].data<Value>() : nullptr,
                                        form_.positional ? in[1].count() : -1, InputCheck(context, last),
                                        form_.averages, prefetches, out[0].data<Value>()});
      };
      if constexpr (std::is_same_v<Table, PlainTable<Value>>) {
        if (form_.fold == Fold::kMax) return reduce.template operator()<Fold::kMax>();
        if (form_.fold == Fold::kLogSumExp) return reduce.template operator()<Fold::kLogSumExp>();
      }
      reduce.template operator()<Fold::kSum>();
    });
  }

 private:
  int64_t MemberCount(Inputs in) const { return in[form_.sparse ? in.size() - 2 : 0].dims[0]; }

  template <class Body>
  void WithTable(const Input& data, const Body& body) const {
    if (form_.fold != Fold::kSum) data.ExpectType(TypeList<float, double>());
    switch (form_.bits) {
      case 8: return body(FusedTable<8>(data));
      case 4: return body(FusedTable<4>(data));
      case 2: return body(FusedTable<2>(data));
      default: Dispatch(kFloats, data.dtype, [&]<class T>() { body(PlainTable<T>(data)); });
    }
  }

  Form form_;
  int64_t count_;
};

void DeclareForm(OperatorSchema& schema) {
  const Form form(schema.runs_as());
  const std::string_view segments = form.by_lengths ? "lengths" : "segment_ids";
  if (form.sparse && form.weighted) schema.Inputs({"data", "weights", "indices", segments});
  if (form.sparse != form.weighted) schema.Inputs({"data", form.sparse ? "indices" : "weights", segments});
  if (!form.sparse && !form.weighted) schema.Inputs({"data", segments});
  schema.Outputs({"Y"}).ChecksIndices().Ignores({"grad_on_weights"});
  if (form.by_lengths) return;
  schema.InspectedInput(1 + (form.sparse ? 1 : 0) + (form.weighted ? 1 : 0));
  if (!form.sorted) schema.Arg("num_segments", "How many there are. Default: one more than the largest id.");
}

#define DOPPIO_SEGMENTS(Name, doc) DOPPIO_OPERATOR(Name, ReduceSegmentsOp<Context>).Doc(doc).With(DeclareForm)

#define DOPPIO_SEGMENT_SUMS(Prefix, Suffix, rows)                                                          \
  DOPPIO_SEGMENTS(Prefix##Sum##Suffix, "Sums " rows ". Half types give float32, and an empty segment 0."); \
  DOPPIO_SEGMENTS(Prefix##Mean##Suffix, "Averages " rows ".");                                             \
  DOPPIO_SEGMENTS(Prefix##WeightedSum##Suffix, "Sums, each times its weight, " rows ".")

DOPPIO_SEGMENT_SUMS(Lengths, , "the rows of each segment");
DOPPIO_SEGMENT_SUMS(SortedSegment, , "the rows that have each id; the ids must be sorted");
DOPPIO_SEGMENT_SUMS(UnsortedSegment, , "the rows that have each id");
DOPPIO_SEGMENT_SUMS(SparseLengths, , "the rows that each segment of the indices picks");
DOPPIO_SEGMENT_SUMS(SparseSortedSegment, , "the picked rows that have each id; the ids must be sorted");
DOPPIO_SEGMENT_SUMS(SparseUnsortedSegment, , "the picked rows that have each id");
DOPPIO_SEGMENT_SUMS(SparseLengths, Fused8BitRowwise,
                    "the picked rows of a table of 8-bit levels, by segment");
DOPPIO_SEGMENT_SUMS(SparseLengths, Fused4BitRowwise,
                    "the picked rows of a table of 4-bit levels, by segment");
DOPPIO_SEGMENT_SUMS(SparseLengths, Fused2BitRowwise,
                    "the picked rows of a table of 2-bit levels, by segment");

DOPPIO_SEGMENTS(SparseLengthsPositionalWeightedSum,
                "SparseLengthsWeightedSum, with a weight for each place in a segment.");
DOPPIO_SEGMENTS(LengthsMax, "The largest values in the rows of each segment. An empty one gives 0.");
DOPPIO_SEGMENTS(SortedSegmentRangeSum, "The same as SortedSegmentSum.");
DOPPIO_SEGMENTS(SortedSegmentRangeMean, "The same as SortedSegmentMean.");
DOPPIO_SEGMENTS(SortedSegmentRangeMax, "The largest values in the rows that have each of the sorted ids.");
DOPPIO_SEGMENTS(SortedSegmentRangeLogSumExp,
                "log(sum(exp(row))) over the rows that have each of the sorted ids.");
DOPPIO_SEGMENTS(SortedSegmentRangeLogMeanExp,
                "log(mean(exp(row))) over the rows that have each of the sorted ids.");

}  // namespace
}  // namespace doppio
