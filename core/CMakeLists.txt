target_sources(doppio PRIVATE
  arguments.cc blob.cc checkpoint.cc constant.cc devices.cc executor.cc files.cc gradient.cc minidb.cc net.cc
  net_audit.cc npy.cc operand.cc operator.cc saved_model.cc schema.cc serialization.cc step.cc spelling.cc tensor.cc
  tensor_fill.cc tensor_proto.cc tensor_text.cc workspace.cc)
set_source_files_properties(devices.cc TARGET_DIRECTORY doppio PROPERTIES COMPILE_DEFINITIONS DOPPIO_HAS_CUDA=$<BOOL:${DOPPIO_CUDA}>)
target_link_libraries(doppio PUBLIC doppio_cpu_math doppio_proto PRIVATE m ${CMAKE_DL_LIBS})
target_precompile_headers(doppio PRIVATE <c10/core/ScalarType.h> <c10/core/Storage.h> <fmt/format.h>
                                         <doppio/proto/netdef.pb.h>)
