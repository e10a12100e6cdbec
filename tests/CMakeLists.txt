find_package(GTest REQUIRED)

# The references are plain loops, and the only part of the tests where time goes.
add_library(doppio_test_arrays OBJECT harness/array.cc)
target_link_libraries(doppio_test_arrays PRIVATE doppio)

add_executable(doppio_tests
  harness/allocations.cc
  harness/operator_check.cc
  cli/compiler_test.cc
  cli/images_test.cc
  cli/inspect_test.cc
  cli/runner_test.cc
  compiler/compiled_net_test.cc
  compiler/net_builder.cc
  compiler/passes_test.cc
  compiler/predictor_test.cc
  compiler/random_nets_test.cc
  core/checkpoint_test.cc
  core/net_test.cc
  core/serialization_test.cc
  operators/control_test.cc
  operators/conv_test.cc
  operators/detection_test.cc
  operators/functions_test.cc
  operators/fused_test.cc
  operators/huge_test.cc
  operators/image_test.cc
  operators/index_test.cc
  operators/layout_test.cc
  operators/linear_test.cc
  operators/norm_test.cc
  operators/pointwise_test.cc
  operators/quantized_test.cc
  operators/reduce_test.cc
  operators/segments_test.cc
  operators/sequence_test.cc
  operators/shape_test.cc
  operators/streaming_test.cc
  utils/fixed_divisor_test.cc
  utils/reduce_programs_test.cc
  utils/slice_plan_test.cc)
target_link_libraries(doppio_tests PRIVATE doppio doppio_test_arrays GTest::gtest_main JPEG::JPEG nlohmann_json::nlohmann_json PNG::PNG)
target_compile_options(doppio_tests PRIVATE -O1)
target_precompile_headers(doppio_tests PRIVATE <doppio/tests/harness/operator_check.h>)
target_compile_definitions(doppio_tests PRIVATE DOPPIO_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(doppio_tests doppio_runner kernel_bench)

include(GoogleTest)
gtest_discover_tests(doppio_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The math libraries for older CPUs, which the loader would pass over here.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(missing -AVX512F -AVX512F,-AVX2)
    add_test(NAME cpu_without${missing} COMMAND doppio_tests --gtest_filter=OnDevice.*/cpu --gtest_brief=1)
    set_tests_properties(cpu_without${missing} PROPERTIES ENVIRONMENT GLIBC_TUNABLES=glibc.cpu.hwcaps=${missing})
  endforeach()
endif()

# The operator of docs/adding-an-operator.md, built for both back ends as the ones in operators/ are.
set(example ${PROJECT_SOURCE_DIR}/examples/operator/soft_shrink)
target_sources(doppio_tests PRIVATE ${example}.cc ${example}_test.cc)
if(DOPPIO_CUDA)
  file(CONFIGURE OUTPUT soft_shrink.cu CONTENT "#include \"${example}.cc\"\n")
  add_library(doppio_example_cuda OBJECT ${CMAKE_CURRENT_BINARY_DIR}/soft_shrink.cu)
  target_compile_definitions(doppio_example_cuda PRIVATE DOPPIO_BACKEND_CUDA)
  target_link_libraries(doppio_example_cuda PUBLIC doppio_cuda CUDA::cudart_static)
  target_link_libraries(doppio_tests PRIVATE doppio_example_cuda)
endif()
