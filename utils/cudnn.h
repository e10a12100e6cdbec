// cuDNN's graph API, behind RAII.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <optional>
#include <vector>

#include "doppio/utils/cuda_context.h"

namespace doppio::cudnn {

void Check(cudnnStatus_t status);

cudnnDataType_t DataType(ScalarType type);

// A context's handle, by way of CUDAContext::resource.
class Handle {
 public:
  explicit Handle(CUDAContext& context);

  cudnnHandle_t get() const { return handle_.get(); }

 private:
  std::unique_ptr<cudnnContext, cudnnStatus_t (*)(cudnnHandle_t)> handle_;
};

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

  template <class T>
  Descriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return SetAll(name, type, ArrayRef<T>(&value, 1));
  }
  template <class T>
  Descriptor& SetAll(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, ArrayRef<T> values) {
    Check(cudnnBackendSetAttribute(get(), name, type, static_cast<int64_t>(values.size()), values.data()));
    return *this;
  }
  Descriptor& SetInts(cudnnBackendAttributeName_t name, IntArrayRef values) {
    return SetAll(name, CUDNN_TYPE_INT64, values);
  }

  // Keeps `other` alive for as long as this.
  Descriptor& Set(cudnnBackendAttributeName_t name, const Descriptor& other);

  // Fills at most values.size() of them, and drops the rest.
  template <class T>
  void Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T>& values) const {
    int64_t count = 0;
    Check(cudnnBackendGetAttribute(get(), name, type, static_cast<int64_t>(values.size()), &count,
                                   values.data()));
    values.resize(std::min<size_t>(count, values.size()));
  }

  // Whether cuDNN supports what was described.
  bool Finalize() { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

 private:
  std::shared_ptr<void> descriptor_;
  std::vector<Descriptor> parts_;
};

// A way to run a graph that repeats to the bit and keeps the accuracy of its type.
class Plan {
 public:
  // The first such plan that cuDNN's heuristics offer for a finalised operation.
  static std::optional<Plan> For(CUDAContext& context, const Descriptor& operation, ScalarType dtype);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // The graph's tensors have the ids 0, 1, 2 and so on. The workspace is the context's scratch.
  void Run(CUDAContext& context, ArrayRef<const void*> tensors) const;

 private:
  Plan(Descriptor plan, int64_t workspace_bytes)
      : plan_(std::move(plan)), workspace_bytes_(workspace_bytes) {}

  Descriptor plan_;
  int64_t workspace_bytes_;
};

}  // namespace doppio::cudnn
