# protoc wants the files under the names that they import each other by.
set(generated)
foreach(name netdef metanet)
  configure_file(${name}.proto ${DOPPIO_INCLUDE_DIR}/doppio/proto/${name}.proto COPYONLY)
  set(stem ${DOPPIO_INCLUDE_DIR}/doppio/proto/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc --proto_path=${DOPPIO_INCLUDE_DIR} --cpp_out=${DOPPIO_INCLUDE_DIR} ${stem}.proto
    DEPENDS ${stem}.proto)
  list(APPEND generated ${stem}.pb.cc)
endforeach()

add_library(doppio_proto SHARED ${generated})
target_include_directories(doppio_proto PUBLIC ${DOPPIO_INCLUDE_DIR})
target_compile_options(doppio_proto PRIVATE -O2)
target_link_libraries(doppio_proto PUBLIC protobuf::libprotobuf)
