# Stages a private copy of c10 in the build tree, as the target doppio_c10.
#
# Only c10's own headers are taken, because PyTorch's include folder holds an old protobuf too. The library gets
# another soname, so that it and any PyTorch can be loaded into one process.
set(C10_ROOT "" CACHE PATH "A folder with include/c10 and lib/libc10.so (2.7 or later); empty to fetch one")

set(c10_source ${C10_ROOT})
if(NOT c10_source)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/fetch-c10 OUTPUT_VARIABLE c10_source
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()

set(c10_include ${PROJECT_BINARY_DIR}/c10)
set(c10_library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libdoppio_c10.so)
if(NOT c10_source STREQUAL c10_staged_from OR NOT EXISTS ${c10_library})
  find_program(PATCHELF patchelf REQUIRED)
  file(REMOVE_RECURSE ${c10_include})
  file(COPY ${c10_source}/include/c10 DESTINATION ${c10_include})
  if(EXISTS ${c10_source}/include/torch/headeronly)
    file(COPY ${c10_source}/include/torch/headeronly DESTINATION ${c10_include}/torch)
  endif()
  file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  file(COPY_FILE ${c10_source}/lib/libc10.so ${c10_library})
  execute_process(COMMAND ${PATCHELF} --set-soname libdoppio_c10.so ${c10_library} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${PATCHELF} --remove-rpath ${c10_library} COMMAND_ERROR_IS_FATAL ANY)
  set(c10_staged_from ${c10_source} CACHE INTERNAL "")
endif()

add_library(doppio_c10 SHARED IMPORTED)
set_target_properties(doppio_c10 PROPERTIES IMPORTED_LOCATION ${c10_library}
                                            INTERFACE_INCLUDE_DIRECTORIES ${c10_include})
