add_executable(doppio_runner
  bench.cc check.cc compare.cc dot.cc image.cc image_file.cc inputs.cc inspect.cc main.cc model.cc ops.cc
  optimize.cc profile.cc run.cc shapes.cc)
set_target_properties(doppio_runner PROPERTIES OUTPUT_NAME doppio)
target_compile_definitions(doppio_runner PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(doppio_runner PRIVATE doppio CLI11::CLI11 JPEG::JPEG nlohmann_json::nlohmann_json PNG::PNG)
doppio_compile_quickly(doppio_runner)
