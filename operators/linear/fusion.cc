#include "doppio/operators/linear/fusion.h"

#include "doppio/core/schema.h"

namespace doppio {

math::Limits LimitsFrom(const Arguments& args, const std::string& prefix) {
  const math::Limits limits{args.Float32(prefix + "min", math::kBottom<float>),
                            args.Float32(prefix + "max", math::kTop<float>)};
  Enforce(limits.low <= limits.high, "{0}min is {1}, and must not be above {0}max", prefix, limits.low);
  return limits;
}

void DeclareLimits(OperatorSchema& schema) {
  schema.Arg("min", "Y is held at or above this. Default: no limit.").Arg("max", "And at or below this.");
}

void DeclareRelu(OperatorSchema& schema) {
  schema.Arg("relu", "Whether a ReLU follows, as the compiler arranges. Default 0.");
}

void RefuseRelu(const Arguments& args) { Enforce(!args.Flag("relu"), "with relu it has no gradient"); }

Epilogue::Epilogue(const Arguments& args) : has_residual(HasResidual(args.inputs())) {
  if (OperatorSchema::Get(args.type()).Declares("tf32")) {
    limits = LimitsFrom(args);
    allows_tf32 = args.Flag("tf32");
  }
  if (args.type().ends_with("Relu")) limits = math::kRelu;
}

void Epilogue::Declare(OperatorSchema& schema) {
  schema.With(DeclareLimits).Arg("tf32", "Whether a GPU may round float32 factors to TF32. Default 0.");
}

void Epilogue::Check(Inputs in, const TensorType& y) const {
  if (has_residual) in[kResidual].ExpectLike({y, "Y"});
}

}  // namespace doppio
