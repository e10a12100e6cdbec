#include "doppio/utils/cudnn.h"

#include <algorithm>
#include <numeric>

namespace doppio::cudnn {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{1} << 30;

std::vector<Descriptor> EngineConfigurations(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.Finalize()) return {};
  int64_t count = 0;
  Check(cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (raw.size() < count)
    raw.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  if (count > 0) heuristics.Get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  while (configurations.size() > raw.size()) configurations.pop_back();
  return configurations;
}

bool IsAcceptable(const Descriptor& configuration, ScalarType dtype) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::vector<cudnnBackendDescriptor_t> raw = {engine.get()};
  configuration.Get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  engine.Get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes);
  return std::none_of(notes.begin(), notes.end(), [dtype](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return dtype == ScalarType::Float;  // which would mean TF32
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      case CUDNN_NUMERICAL_NOTE_FFT:  // these three spread one large value's rounding error over its
                                      // neighbours
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
      default: return false;
    }
  });
}

}  // namespace

void Check(cudnnStatus_t status) {
  Enforce(status == CUDNN_STATUS_SUCCESS, "cuDNN reports: {}", cudnnGetErrorString(status));
}

cudnnDataType_t DataType(ScalarType type) {
  switch (type) {
    case ScalarType::Half: return CUDNN_DATA_HALF;
    case ScalarType::BFloat16: return CUDNN_DATA_BFLOAT16;
    case ScalarType::Double: return CUDNN_DATA_DOUBLE;
    default: return CUDNN_DATA_FLOAT;
  }
}

Handle::Handle(CUDAContext& /*context*/) : handle_(nullptr, cudnnDestroy) {
  cudnnHandle_t handle = nullptr;
  Check(cudnnCreate(&handle));
  handle_.reset(handle);
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  Check(cudnnBackendCreateDescriptor(type, &descriptor));
  descriptor_.reset(descriptor, cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::Set(cudnnBackendAttributeName_t name, const Descriptor& other) {
  parts_.push_back(other);
  return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
}

std::optional<Plan> Plan::For(CUDAContext& context, const Descriptor& operation, ScalarType dtype) {
  cudnnHandle_t handle = context.resource<Handle>().get();
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!graph.Finalize()) return std::nullopt;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : EngineConfigurations(graph, mode)) {
      if (!IsAcceptable(configuration, dtype)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
          .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!plan.Finalize()) continue;
      std::vector<int64_t> bytes(1);
      plan.Get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, bytes);
      if (bytes[0] <= kMostWorkspaceBytes) return Plan(plan, bytes[0]);
    }
  }
  return std::nullopt;
}

void Plan::Run(CUDAContext& context, ArrayRef<const void*> tensors) const {
  Dims ids(tensors.size());
  std::iota(ids.begin(), ids.end(), 0);
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.SetInts(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .SetAll(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors)
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, context.scratch<char>(workspace_bytes_));
  Check(cudnnBackendFinalize(pack.get()));
  cudnnHandle_t handle = context.resource<Handle>().get();
  Check(cudnnSetStream(handle, context.stream()));
  Check(cudnnBackendExecute(handle, plan_.get(), pack.get()));
}

}  // namespace doppio::cudnn
