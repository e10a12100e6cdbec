// Comparisons, logical and bitwise functions, and choices.
#include <algorithm>

#include "doppio/operators/device_table.h"
#include "doppio/operators/pointwise/binary_op.h"

namespace doppio {
namespace {

using Comparable = TypeList<float, Half, BFloat16, double, int32_t, int64_t, bool>;
using Bitwise = TypeList<int32_t, int64_t, bool>;
using Logical = TypeList<bool>;

#define DOPPIO_BINARY(Name, Types, Result, symbol, doc) \
  struct Name {                                         \
    template <class T>                                  \
    DOPPIO_INLINE Result operator()(T a, T b) const {   \
      return a symbol b;                                \
    }                                                   \
  };                                                    \
  DOPPIO_OPERATOR(Name, BinaryOp<Context, Name, Types>).Doc(doc).With(Broadcasting::Declare)

DOPPIO_BINARY(EQ, Comparable, bool, ==, "Whether A equals B.");
DOPPIO_BINARY(NE, Comparable, bool, !=, "Whether A differs from B.");
DOPPIO_BINARY(LT, Comparable, bool, <, "Whether A is below B.");
DOPPIO_BINARY(LE, Comparable, bool, <=, "Whether A is at most B.");
DOPPIO_BINARY(GT, Comparable, bool, >, "Whether A is above B.");
DOPPIO_BINARY(GE, Comparable, bool, >=, "Whether A is at least B.");
DOPPIO_BINARY(And, Logical, bool, &, "Whether both are true.");
DOPPIO_BINARY(Or, Logical, bool, |, "Whether either is true.");
DOPPIO_BINARY(Xor, Logical, bool, ^, "Whether just one is true.");
DOPPIO_BINARY(BitwiseAnd, Bitwise, T, &, "The bits that both have.");
DOPPIO_BINARY(BitwiseOr, Bitwise, T, |, "The bits that either has.");
DOPPIO_BINARY(BitwiseXor, Bitwise, T, ^, "The bits that just one has.");

DOPPIO_FORMULA(Not, kBool, !x, "Whether X is false.");

struct IsNaN {
  template <class T>
  DOPPIO_INLINE uint8_t operator()(T x) const {
    return std::isnan(x) ? 1 : 0;
  }
};
DOPPIO_UNARY(IsNaN, "1 where X is NaN and else 0, as uint8.");

struct Choose {
  template <class Bits>
  DOPPIO_INLINE Bits operator()(Bits if_true, Bits if_false, uint8_t condition) const {
    return condition != 0 ? if_true : if_false;
  }
};

template <class Context>
class WhereOp final : public Operator<Context> {
 public:
  explicit WhereOp(const Arguments& args)
      : by_rows_(args.type() == "Conditional" || args.Flag("broadcast_on_rows")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &condition = in[0], &if_true = in[1];
    condition.ExpectType(kBool);
    in[2].ExpectLike(if_true);
    if (by_rows_) if_true.ExpectRank(1);
    condition.ExpectDims(IntArrayRef(if_true.dims).slice(0, by_rows_ ? 1 : if_true.rank()));
    return {if_true};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dims aligned = in[0].dims;
    aligned.resize(in[1].rank(), 1);
    DispatchUnsigned(SizeOf(in[1].dtype), [&]<class Bits>() {
      math::Map(context, Choose{}, out[0].as<Bits>(), in[1].as<Bits>(), in[2].as<Bits>(),
                in[0].as<uint8_t>(aligned));
    });
  }

 private:
  bool by_rows_;
};

void DeclareChoice(OperatorSchema& schema) {
  schema.Inputs({"condition", "A", "B"}).Outputs({"C"}).InPlace(1, 0).InPlace(2, 0);
}

DOPPIO_OPERATOR(Where, WhereOp<Context>)
    .Doc("A where the condition is true, and else B.")
    .With(DeclareChoice)
    .Arg("broadcast_on_rows", "Whether the condition is a vector, with an entry for each row. Default 0.");

DOPPIO_OPERATOR(Conditional, WhereOp<Context>)
    .Doc("The rows of A where the condition, a vector, is true, and else those of B.")
    .With(DeclareChoice);

struct Bucketize {
  using Entry = float;
  using Result = int32_t;
  static constexpr auto kTypes = kNumbers;

  DeviceTable<float>::View table;

  static std::vector<float> TableFrom(const Arguments& args) {
    const ArrayRef<float> boundaries = args.Floats("boundaries");
    Enforce(std::ranges::is_sorted(boundaries), "the boundaries must be sorted");
    return boundaries.vec();
  }

  template <class T>
  DOPPIO_INLINE int32_t operator()(T x) const {
    return static_cast<int32_t>(table.CountBelow(static_cast<float>(x)));
  }
};

struct IsMemberOf {
  using Entry = int64_t;
  using Result = bool;
  static constexpr Bitwise kTypes{};

  DeviceTable<int64_t>::View table;

  static std::vector<int64_t> TableFrom(const Arguments& args) {
    Dims members = args.Ints("value");
    std::ranges::sort(members);
    return {members.begin(), members.end()};
  }

  DOPPIO_INLINE bool operator()(int64_t x) const {
    const int64_t place = table.CountBelow(x);
    return place < table.size && table[place] == x;
  }
};

// Looks each element up in a sorted table.
template <class Context, class Lookup>
class LookupOp final : public Operator<Context> {
  using Result = typename Lookup::Result;

 public:
  explicit LookupOp(const Arguments& args) : table_(Lookup::TableFrom(args)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(Lookup::kTypes);
    return {{kTypeOf<Result>, in[0].dims}};
  }

  int64_t Prepare(Context& context, Inputs /*in*/, Outputs /*out*/) override {
    table_.Upload(context);
    return 0;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(Lookup::kTypes, in[0].dtype, [&]<class T>() {
      math::Map(context, Lookup{table_.view()}, out[0].as<Result>(), in[0].as<T>());
    });
  }

 private:
  DeviceTable<typename Lookup::Entry> table_;
};

DOPPIO_OPERATOR(Bucketize, LookupOp<Context, Bucketize>)
    .Doc("How many of the boundaries are below X, as int32.")
    .With(DeclareUnary)
    .Arg("boundaries", "A sorted list of floats.");

DOPPIO_OPERATOR(IsMemberOf, LookupOp<Context, IsMemberOf>)
    .Doc("Whether X, an integer or bool, is in a list.")
    .With(DeclareUnary)
    .Arg("value", "The list.")
    .Ignores({"dtype"});

}  // namespace
}  // namespace doppio
