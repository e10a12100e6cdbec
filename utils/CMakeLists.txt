add_library(doppio_utils SHARED
  context.cc cpu_context.cc dims.cc error.cc types.cc
  math/broadcast_layout.cc math/permutation.cc math/slice_layout.cc math/tiling.cc
  math/cpu/lookahead.cc math/cpu/order.cc math/cpu/slice_plan.cc math/cuda/conv/tile_plan.cc
  math/cuda/piece_plan.cc math/cuda/row_plan.cc math/cuda/slice_plan.cc)
target_link_libraries(doppio_utils PUBLIC doppio_options PRIVATE OpenMP::OpenMP_CXX)
target_precompile_headers(doppio_utils PRIVATE <c10/core/Allocator.h> <c10/core/ScalarType.h> <fmt/core.h>)

set(math_for_both math/copy.cc math/normalize.cc math/normalize_gradient.cc math/reduce.cc)

# The CPU's math is one library built per instruction set. The loader picks from the glibc-hwcaps folders, so
# there is no dispatch code, and Eigen's templates for different levels never meet in one process.
function(doppio_add_cpu_math target packs)
  add_library(${target} SHARED math/cpu/gemm.cc math/cpu/map.cc math/cpu/quantized_product.cc
    math/cpu/conv/choose.cc math/cpu/conv/depthwise.cc math/cpu/conv/direct.cc math/cpu/conv/panel.cc
    math/cpu/conv/fold.cc math/cpu/conv/pool.cc math/cpu/conv/winograd.cc $<TARGET_OBJECTS:${packs}>)
  target_link_libraries(${target} PUBLIC doppio_utils PRIVATE Eigen3::Eigen m)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME doppio_cpu_math VISIBILITY_INLINES_HIDDEN ON)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
endfunction()

# The part that works in packs. They are no wider than AVX2's, so AVX-512 takes the same objects.
function(doppio_add_cpu_packs target)
  add_library(${target} OBJECT ${math_for_both}
    math/cpu/copy.cc math/cpu/copy_rows.cc math/cpu/simd.cc math/cpu/tile_mover.cc math/cpu/transpose.cc)
  target_link_libraries(${target} PRIVATE doppio_utils)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
endfunction()

doppio_add_cpu_packs(doppio_cpu_packs)
doppio_add_cpu_math(doppio_cpu_math doppio_cpu_packs)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  doppio_add_cpu_packs(doppio_cpu_packs_v3)
  target_compile_options(doppio_cpu_packs_v3 PRIVATE -march=x86-64-v3)
  foreach(level v3 v4)
    doppio_add_cpu_math(doppio_cpu_math_${level} doppio_cpu_packs_v3)
    # GCC 12 warns about its own AVX-512 intrinsics.
    target_compile_options(doppio_cpu_math_${level} PRIVATE -march=x86-64-${level} -Wno-uninitialized)
    set_target_properties(doppio_cpu_math_${level} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/glibc-hwcaps/x86-64-${level})
    add_dependencies(doppio_cpu_math doppio_cpu_math_${level})
  endforeach()
endif()

doppio_cuda_sources(
  PLAIN cuda_clusters.cu cuda_context.cc cudnn.cc math/cuda/copy.cu math/cuda/gemm.cc math/cuda/order.cu
        math/cuda/conv/channelwise.cu math/cuda/conv/gpu_conv.cu math/cuda/conv/tiles.cu math/cuda/skewed_transpose.cu
        math/cuda/transpose.cu
  FUNCTORS ${math_for_both})
