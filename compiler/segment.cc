#include "doppio/compiler/segment.h"

#include <c10/util/ScopeExit.h>

#include "doppio/compiler/passes.h"

namespace doppio::compiler {
namespace {

bool IsSame(const Tensor& a, const Tensor& b) { return a.defined() && a.Shares(b) && a.type() == b.type(); }

}  // namespace

Segment::Segment(SegmentDef def, Workspace& workspace, const CompileOptions& options)
    : def_(std::move(def)), workspace_(workspace), options_(options), sources_(def_.inputs.size()) {}

// A blob stays where it is once it exists.
bool Segment::FindBlobs() {
  for (size_t index = 0; index < sources_.size(); ++index) {
    sources_[index].blob = workspace_.FindBlob(def_.inputs[index].name);
    if (sources_[index].blob == nullptr) return false;
  }
  std::unordered_multimap<const Blob*, std::string_view> names;
  for (size_t index = 0; index < sources_.size(); ++index) {
    names.emplace(sources_[index].blob, def_.inputs[index].name);
    if (!def_.inputs[index].is_constant) variables_.push_back(sources_[index].blob);
  }
  const auto find_written = [&](const std::string& name) {
    Target target{&workspace_.FindOrCreateBlob(name)};
    for (auto [other, end] = names.equal_range(target.blob); other != end; ++other)
      (other->second == name ? target.is_read : has_twin_names_) = true;
    names.emplace(target.blob, name);
    return target;
  };
  for (const std::string& name : def_.outputs) targets_.push_back(find_written(name));
  for (const std::string& name : def_.dropped) dropped_.push_back(find_written(name).blob);
  held_.resize(variables_.size());
  return has_blobs_ = true;
}

bool Segment::IsRunnable() const {
  return !has_twin_names_ &&
         std::ranges::all_of(sources_,
                             [](const Source& source) { return source.blob->tensor() != nullptr; }) &&
         std::ranges::none_of(targets_, &Blob::is_aliased, &Target::blob) &&
         std::ranges::none_of(dropped_, &Blob::is_aliased);
}

std::unique_ptr<Graph> Segment::Import(ArrayRef<TensorType> types, CompileReport& report) {
  auto graph = std::make_unique<Graph>(workspace_, def_.device, options_.folds_shapes);
  std::unordered_map<std::string_view, Value*> current;
  for (size_t index = 0; const auto& [name, is_constant] : def_.inputs) {
    const Tensor& constant = sources_[index++].constant;
    Value* value = is_constant ? graph->AddConstant(name, Constant::Of(constant))
                               : graph->AddInput(name, types[graph->inputs().size()]);
    value->is_given = true;
    current[name] = value;
  }
  for (int index = def_.begin; index < def_.end; ++index) {
    const OperatorDef& op = def_.net->op(index);
    Values in;
    for (const std::string& name : op.input()) in.push_back(current.at(name));
    const bool are_known =
        std::ranges::all_of(in, [](const Value* value) { return value->constant != nullptr; });
    const bool folds = options_.Folds(are_known, OperatorSchema::Get(op.type()).measures());
    report.changes("constants") += folds ? 1 : 0;
    const Values out = Within([&] { return Activity(index, op).Describe(); },
                              [&] { return graph->Append({def_.net, &op}, index, in, folds); });
    for (int place = 0; Value * value : out) {
      value->origin = index;
      const bool is_input = place == 0 && !folds && value->producer->facts.is_identity;
      current[op.output(place++)] = is_input ? in[0] : value;
    }
  }
  for (const std::string& name : def_.outputs) graph->AddOutput(name, current.at(name));
  Simplify(*graph, options_, report);
  return graph;
}

std::unique_ptr<Graph> Segment::Simplified() {
  CompileReport report;
  return Import(plans_.front().types, report);
}

Segment::Plan& Segment::CurrentPlan() {
  std::list<Plan> outdated;  // kept until the new one has found the weights that did not change
  for (size_t index = 0; index < sources_.size(); ++index) {
    Source& source = sources_[index];
    if (!def_.inputs[index].is_constant || IsSame(source.constant, *source.blob->tensor())) continue;
    source.constant = *source.blob->tensor();
    outdated.splice(outdated.end(), plans_);
  }
  const auto type_of = [](const Blob* blob) -> const TensorType& { return blob->tensor()->type(); };
  const auto fits = [&](const Plan& plan) {
    return std::ranges::equal(plan.types, variables_, {}, {}, type_of);
  };
  if (const auto found = std::ranges::find_if(plans_, fits); found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    plans_.front().report.plans = plans_made_;
    return plans_.front();
  }

  std::vector<TensorType> types;
  std::ranges::transform(variables_, std::back_inserter(types), type_of);
  CompileReport report{.plans = ++plans_made_};
  const std::unique_ptr<Graph> graph = Import(types, report);
  Schedule(*graph, options_, report);
  Program program(*graph, options_, report,
                  def_.fell_back_to_host ? Program::Role::kFallback : Program::Role::kSegment);
  plans_.push_front({std::move(types), report, std::move(program)});
  if (plans_.size() > std::max<size_t>(options_.most_plans, 1)) plans_.pop_back();
  return plans_.front();
}

// Blobs that are only written give up their tensors, which a failing operator would leave half overwritten.
void Segment::ProvideBuffers(Program& program, DeviceContext& context) {
  const std::vector<Program::Buffer>& wanted = program.buffers();
  buffers_.resize(wanted.size());
  for (size_t index = 0; index < targets_.size(); ++index) {
    auto* old = targets_[index].blob->GetMutable<Tensor>();
    if (const int place = program.results()[index].outside - static_cast<int>(held_.size()); place >= 0) {
      Buffer& buffer = buffers_[place];
      const bool is_ours = old != nullptr && old->defined() && old->raw_data() == buffer.last;
      if (is_ours) buffer.current = *old;
      buffer.is_held |= !is_ours && buffer.last != nullptr;
    }
    if (old != nullptr && !targets_[index].is_read) *old = {};
  }
  for (size_t index = 0; index < wanted.size(); ++index) {
    Buffer& buffer = buffers_[index];
    const auto& [type, device] = wanted[index];
    if (!buffer.current.IsFreeFor(type, device)) std::swap(buffer.current, buffer.spare);
    if (!buffer.current.IsFreeFor(type, device))
      buffer.current = device.is_cpu() ? Tensor(type) : Tensor(type, context);
    buffer.last = buffer.current.raw_data();
    program.outside()[held_.size() + index] = const_cast<void*>(buffer.last);
  }
}

void Segment::Publish(const Program& program) {
  for (size_t index = 0; index < targets_.size(); ++index) {
    const Program::Result& result = program.results()[index];
    const int buffer = result.outside - static_cast<int>(held_.size());
    Blob& blob = *targets_[index].blob;
    blob.Set(result.outside < 0
                 ? result.constant
                 : (buffer >= 0 ? buffers_[buffer].current : held_[result.outside]).View(result.type));
  }
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_held) buffer.current = {};
  }
  for (Blob* blob : dropped_) {
    if (blob->Get<OptimisedAway>() == nullptr) blob->Set(OptimisedAway{});
  }
}

bool Segment::Queue() {
  if ((!has_blobs_ && !FindBlobs()) || !IsRunnable()) {
    plans_.clear();
    return false;
  }
  Program& program = CurrentPlan().program;
  const auto let_go = c10::make_scope_exit([&] { std::ranges::fill(held_, Tensor()); });
  const auto where = [&] { return fmt::format("operators {} to {}", def_.begin, def_.end - 1); };
  DeviceContext* context = nullptr;
  void* arena = Within(where, [&] {
    for (size_t index = 0; index < held_.size(); ++index) {
      const Tensor& tensor = *variables_[index]->tensor();
      held_[index] = tensor.device() == def_.device ? tensor : workspace_.To(tensor, def_.device);
      program.outside()[index] = const_cast<void*>(held_[index].raw_data());
    }
    context = &workspace_.context(def_.device);
    ProvideBuffers(program, *context);
    context->ReserveScratch(program.scratch_bytes());
    return context->ReserveArena(program.arena_bytes());
  });
  program.Run(*context, arena, workspace_.observer());
  Publish(program);
  return true;
}

}  // namespace doppio::compiler
