# What every target of the project shares, and the two targets that several folders add sources to.

# Headers are included as doppio/core/workspace.h. A link supplies that prefix.
set(DOPPIO_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${DOPPIO_INCLUDE_DIR}/doppio)
foreach(folder utils core operators compiler cli benchmarks tests)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${DOPPIO_INCLUDE_DIR}/doppio/${folder} SYMBOLIC)
endforeach()

add_library(doppio_options INTERFACE)
target_include_directories(doppio_options INTERFACE ${DOPPIO_INCLUDE_DIR})
target_link_libraries(doppio_options INTERFACE doppio_c10 fmt::fmt)
# Without errno and traps the compiler can vectorise sqrt and selects; neither changes a result.
set(host_flags -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi -Wno-maybe-uninitialized -Wno-array-bounds
               -Wno-stringop-overflow -fwrapv -fno-math-errno -fno-trapping-math -fopenmp-simd $<$<BOOL:${DOPPIO_WERROR}>:-Werror>)
set(nvcc_flags --expt-relaxed-constexpr $<$<BOOL:${DOPPIO_WERROR}>:--Werror=all-warnings>)
target_compile_options(doppio_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>"
                                                "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
# fmt 9 turns constexpr off under nvcc, and then does not compile as C++20.
target_compile_definitions(doppio_options INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1;FMT_CONSTEVAL=>")

# The core and the CPU's operators.
add_library(doppio SHARED)

# The CUDA back end, which the core loads when a net asks for it.
if(DOPPIO_CUDA)
  add_library(doppio_cuda SHARED)
  target_compile_definitions(doppio_cuda PRIVATE DOPPIO_BACKEND_CUDA DOPPIO_CUDA_ARCHS=${DOPPIO_CUDA_ARCHS})
  target_include_directories(doppio_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
  target_link_libraries(doppio_cuda PUBLIC doppio PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
endif()

# doppio_cuda_sources(PLAIN files... FUNCTORS files...) adds to the CUDA back end, if there is one.
# nvcc is slow, so only the .cc files under FUNCTORS go through it.
function(doppio_cuda_sources)
  cmake_parse_arguments(arg "" "" "PLAIN;FUNCTORS" ${ARGN})
  if(NOT DOPPIO_CUDA)
    return()
  endif()
  target_sources(doppio_cuda PRIVATE ${arg_PLAIN})
  foreach(file ${arg_FUNCTORS})
    file(CONFIGURE OUTPUT ${file}.cu CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${file}\"\n")
    target_sources(doppio_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file}.cu)
  endforeach()
endfunction()

# For programs in which no time is spent.
function(doppio_compile_quickly target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<doppio/core/serialization.h$<ANGLE-R>>")
endfunction()
