// cuBLASLt is column-major, so it is asked for the transposed product: c' = b' a'.
#include "doppio/utils/math/gemm.h"

#include <cublasLt.h>

#include <map>

#include "doppio/utils/backend.h"
#include "doppio/utils/cuda_error.h"
#include "doppio/utils/math/copy.h"

namespace doppio::math {
namespace {

void CheckCublas(cublasStatus_t status) {
  Enforce(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt reports: {}", cublasLtGetStatusString(status));
}

cudaDataType CudaType(ScalarType type) {
  switch (type) {
    case ScalarType::Half: return CUDA_R_16F;
    case ScalarType::BFloat16: return CUDA_R_16BF;
    case ScalarType::Double: return CUDA_R_64F;
    default: return CUDA_R_32F;
  }
}

struct Problem {
  GemmShape shape;
  ScalarType dtype;
  bool has_bias;
  uint32_t alignment;  // of all pointers

  auto operator<=>(const Problem&) const = default;
};

// The descriptors are opaque structs that need no destruction when initialised in place.
struct Plan {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  cublasLtMatmulAlgo_t algorithm;
};

class Cublas {
 public:
  static constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what NVIDIA recommends for Hopper

  explicit Cublas(CUDAContext& context) : workspace_(context.Allocate(kWorkspaceBytes)) {
    CheckCublas(cublasLtCreate(&handle_));
  }
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() { cublasLtDestroy(handle_); }

  void Run(const Problem& problem, const void* a, const void* b, const void* bias, void* c,
           cudaStream_t stream) {
    constexpr size_t kMostPlans = 4096;
    if (!plans_.contains(problem)) {
      if (plans_.size() == kMostPlans) plans_.clear();
      plans_.emplace(problem, MakePlan(problem, bias));
    }
    Plan& plan = plans_.at(problem);
    if (bias != nullptr) Set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    const double wide_one = 1;
    const float one = 1;
    const double zero = 0;  // as a float too
    const void* alpha = problem.dtype == ScalarType::Double ? static_cast<const void*>(&wide_one) : &one;
    CheckCublas(cublasLtMatmul(handle_, &plan.operation, alpha, b, &plan.b, a, &plan.a, &zero, c, &plan.c, c,
                               &plan.c, &plan.algorithm, workspace_.get(), kWorkspaceBytes, stream));
  }

 private:
  template <class T>
  static void Set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t name,
                  const T& value) {
    CheckCublas(cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof(value)));
  }

  Plan MakePlan(const Problem& problem, const void* bias) const {
    const GemmShape& shape = problem.shape;
    const bool wide = problem.dtype == ScalarType::Double;
    Plan plan{};
    CheckCublas(cublasLtMatmulDescInit(&plan.operation, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                       wide ? CUDA_R_64F : CUDA_R_32F));
    Set(plan.operation, CUBLASLT_MATMUL_DESC_TRANSA, shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    Set(plan.operation, CUBLASLT_MATMUL_DESC_TRANSB, shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (problem.has_bias) {
      Set(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      Set(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    const auto describe = [&](cublasLtMatrixLayoutOpaque_t& layout, const MatrixLayout& matrix, int64_t rows,
                              int64_t columns, int64_t stride) {
      if (matrix.transposed) std::swap(rows, columns);
      const auto batch = static_cast<int32_t>(shape.batch);
      CheckCublas(cublasLtMatrixLayoutInit(&layout, CudaType(problem.dtype), columns, rows, stride));
      CheckCublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                                   sizeof(batch)));
      CheckCublas(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                   &matrix.batch_stride, sizeof(matrix.batch_stride)));
    };
    describe(plan.a, shape.a, shape.m, shape.k, shape.a_stride());
    describe(plan.b, shape.b, shape.k, shape.n, shape.b_stride());
    describe(plan.c, shape.c, shape.m, shape.n, shape.c_stride());

    cublasLtMatmulPreferenceOpaque_t preference;
    CheckCublas(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, const auto& value) {
      CheckCublas(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof(value)));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, problem.alignment);
    }
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    CheckCublas(cublasLtMatmulAlgoGetHeuristic(handle_, &plan.operation, &plan.b, &plan.a, &plan.c, &plan.c,
                                               &preference, 1, &best, &found));
    Enforce(found > 0, "cuBLASLt has no kernel for a {} product of {} x {} by {} x {}", problem.dtype,
            shape.m, shape.k, shape.k, shape.n);
    plan.algorithm = best.algo;
    return plan;
  }

  cublasLtHandle_t handle_ = nullptr;
  c10::DataPtr workspace_;
  std::map<Problem, Plan> plans_;
};

}  // namespace

template <class Context>
void PrepareGemm(Context& context) {
  context.template resource<Cublas>();
}
DOPPIO_INSTANTIATE(PrepareGemm);

template <class Context>
void Gemm(Context& context, const GemmShape& shape, ConstData a, ConstData b, const void* bias, Data c) {
  if (shape.m == 0 || shape.n == 0 || shape.batch == 0) return;
  const int64_t size = SizeOf(c.dtype);
  if (shape.k == 0) {
    for (int64_t index = 0; index < shape.batch; ++index) {
      char* to = static_cast<char*>(c.pointer) + index * shape.c.batch_stride * size;
      CheckCuda(cudaMemset2DAsync(to, shape.c_stride() * size, 0, shape.n * size, shape.m, context.stream()));
      if (bias != nullptr) CopyMatrix(context, shape.m, shape.n * size, bias, 0, to, shape.c_stride() * size);
    }
    return;
  }
  uintptr_t bits = 16;
  for (const void* pointer : {a.pointer, b.pointer, bias, static_cast<const void*>(c.pointer)}) {
    bits |= reinterpret_cast<uintptr_t>(pointer);
  }
  const Problem problem{shape, c.dtype, bias != nullptr, static_cast<uint32_t>(bits & -bits)};
  context.template resource<Cublas>().Run(problem, a.pointer, b.pointer, bias, c.pointer, context.stream());
}
DOPPIO_INSTANTIATE(Gemm);

}  // namespace doppio::math
