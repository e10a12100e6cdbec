#include "doppio/cli/shapes.h"

#include "doppio/core/operator.h"
#include "doppio/core/step.h"
#include "doppio/operators/control/recurrent_layout.h"

namespace doppio::cli {

std::string ShapeAnalysis::Known::Describe() const {
  return !type ? "?" : fmt::format("{}{}", *type, is_bound ? " at most" : "");
}

std::vector<ShapeAnalysis::Row> ShapeAnalysis::Follow(const NetDef& net) {
  std::vector<Row> rows;
  Follow(net, 0, 1, rows);
  return rows;
}

void ShapeAnalysis::Follow(const NetDef& net, int depth, double repeats, std::vector<Row>& rows) {
  for (const OperatorDef& op : net.op()) {
    const size_t index = rows.size();
    rows.push_back({&op, depth, std::vector<Known>(op.output_size())});
    const OperatorSchema* schema = OperatorSchema::Find(op.type());
    try {
      if (schema != nullptr && !schema->net_arguments().empty()) {
        FollowNested(op, depth + 1, repeats, rows);
        for (int output = 0; output < op.output_size(); ++output)
          rows[index].outputs[output] = blobs_[op.output(output)];
      } else if (schema != nullptr) {
        Infer(op, rows[index]);
      }
    } catch (const Error& error) {
      rows[index].problem = error.what();
    }
    rows[index].multiply_adds *= repeats;
    for (int output = 0; output < op.output_size(); ++output)
      blobs_[op.output(output)] = rows[index].outputs[output];
  }
}

void ShapeAnalysis::FollowNested(const OperatorDef& op, int depth, double repeats, std::vector<Row>& rows) {
  if (op.type() == "RecurrentNetwork") return FollowRecurrent(op, depth, repeats, rows);
  const OperatorSchema& schema = OperatorSchema::Get(op.type());
  const Arguments args(op);
  for (const std::string& name : schema.ProvidedInside(args)) blobs_.try_emplace(name);
  const size_t first = rows.size();
  for (const std::string_view argument : schema.net_arguments()) {
    if (const auto net = nested_.emplace_back(args.Net(argument))) Follow(*net, depth, repeats, rows);
  }
  // What a branch or a loop leaves in a blob is not a constant.
  for (size_t index = first; index < rows.size(); ++index) {
    for (const std::string& name : rows[index].op->output()) blobs_[name].value = {};
  }
}

void ShapeAnalysis::FollowRecurrent(const OperatorDef& op, int depth, double repeats,
                                    std::vector<Row>& rows) {
  const Arguments args(op);
  OperatorSchema::Get(op.type()).Verify(op);
  const RecurrentLayout layout(args);
  const std::optional<TensorType> first = blobs_[op.input(0)].type;
  for (const RecurrentLayout::State& state : layout.states) {
    const std::optional<TensorType> initial = blobs_[state.initial].type;
    blobs_[state.name] =
        first && initial ? Known{RecurrentLayout::StateType({*first, op.input(0)}, {*initial, state.initial})}
                         : Known{};
  }
  const auto rows_of = [&](const std::string& sequence, const auto& count) {
    const std::optional<TensorType> type = blobs_[sequence].type;
    return type && type->rank() > 0 ? Known{type->WithRows(count(*type))} : Known{};
  };
  blobs_[layout.timestep] = {TensorType{ScalarType::Int, {1}}};
  for (const RecurrentLayout::Link& link : layout.links)
    blobs_[link.blob] = rows_of(link.sequence, [&](const TensorType& /*type*/) { return link.window; });
  const double steps = first && first->rank() > 0 ? static_cast<double>(first->dims[0]) : 1;
  if (const auto net = nested_.emplace_back(args.Net("step_net"))) Follow(*net, depth, repeats * steps, rows);
  for (const RecurrentLayout::Result& result : layout.results)
    blobs_[result.output] = rows_of(
        result.sequence, [&](const TensorType& type) { return type.dims[0] - result.FirstRow(type); });
}

void ShapeAnalysis::Infer(const OperatorDef& op, Row& row) {
  constexpr int64_t kMostComputed = 4096;  // elements
  const OperatorSchema& schema = OperatorSchema::Get(op.type());
  const std::unique_ptr<OperatorBase> instance = CreateOperator(op, DeviceType::CPU);
  if (schema.runs_as() == "Alias") row.outputs[0] = blobs_[op.input(0)];
  if (instance == nullptr) return;

  std::vector<Input> in;
  bool is_bound = false;
  bool is_constant = true;
  for (const std::string& name : op.input()) {
    const Known& known = blobs_[name];
    const auto index = static_cast<int>(in.size());
    const bool needs_value = schema.IsHostInput(index, Arguments(op)) || schema.IsInspectedInput(index);
    if (!known.type || (needs_value && !known.value.defined())) return;
    in.push_back({*known.type, name, known.value.defined() ? known.value.raw_data() : nullptr});
    is_bound |= known.is_bound;
    is_constant &= known.value.defined() && known.type->count() <= kMostComputed;
  }
  const TensorTypes types = InferOutputs(*instance, schema, in, op.output_size());
  row.multiply_adds = instance->MultiplyAdds(in);
  for (int index = 0; index < op.output_size(); ++index) {
    row.outputs[index] = {types[index], (is_bound || schema.bounds_rows()) && types[index].rank() > 0};
    is_constant &= types[index].count() <= kMostComputed;
  }

  // A shape can be an input's value, so what is small and known is worked out.
  const bool measures = schema.measures() && !is_bound;
  if (!is_constant && !measures) return;
  Workspace workspace(1);
  if (measures) {  // which reads no elements
    Tensor value(types[0]);
    const Output out{types[0], value.mutable_raw_data()};
    instance->RunOn(workspace.context(kHost), in, Outputs(&out, 1));
    row.outputs[0].value = value;
    return;
  }
  for (const std::string& name : op.input()) workspace.Feed(name, blobs_[name].value);
  CreateStep(op, workspace, {kHost})->Run();
  for (int index = 0; index < op.output_size(); ++index) {
    const Tensor& value = workspace.Get(op.output(index));
    row.outputs[index] = {value.type(), false, value};
  }
}

}  // namespace doppio::cli
