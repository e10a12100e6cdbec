# Each file here is compiled once per back end. Those under FUNCTORS include utils/math/functors.h.
set(PLAIN
  layout/channel_shuffle.cc
  layout/transpose.cc
  linear/matmul.cc
  norm/group_norm.cc
  norm/layer_norm.cc
  norm/softmax.cc
  shape/concat_split.cc
  shape/fill.cc
  shape/repeat.cc
  shape/view.cc)
set(FUNCTORS
  conv/conv.cc
  conv/pool.cc
  layout/reverse_packed_segs.cc
  norm/channel_affine.cc
  norm/channel_stats.cc
  norm/spatial_bn.cc
  pointwise/activations.cc
  pointwise/arithmetic.cc
  reduce/reduce.cc
  shape/boolean_mask.cc)

target_sources(doppio PRIVATE ${PLAIN} ${FUNCTORS} control/if.cc conv/window.cc)
doppio_cuda_sources(PLAIN ${PLAIN} conv/conv_cudnn.cc FUNCTORS ${FUNCTORS})

if(DOPPIO_ONEDNN)
  target_sources(doppio PRIVATE conv/conv_onednn.cc)
  target_include_directories(doppio SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(doppio PRIVATE ${DNNL_LIBRARY})
endif()
