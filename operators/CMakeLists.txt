# Each file of these two lists is compiled once per back end. Those under FUNCTORS include utils/math/functors.h.
set(PLAIN
  conv/conv_transpose.cc
  conv/im2col.cc
  layout/channel_shuffle.cc
  layout/transpose.cc
  linear/matmul.cc
  norm/group_norm.cc
  norm/layer_norm.cc
  norm/softmax.cc
  shape/concat_split.cc
  shape/fill.cc
  shape/measure.cc
  shape/repeat.cc
  shape/slice.cc
  shape/view.cc)
set(FUNCTORS
  conv/conv.cc
  conv/pool.cc
  conv/unfold.cc
  detection/bbox_transform.cc
  detection/box_with_nms_limit.cc
  detection/fpn.cc
  detection/generate_proposals.cc
  detection/keypoints.cc
  detection/roi_align.cc
  detection/roi_pool.cc
  image/pad.cc
  image/resize.cc
  image/stylizer.cc
  index/gather.cc
  index/scatter.cc
  index/select.cc
  layout/reverse_packed_segs.cc
  norm/channel_affine.cc
  norm/channel_stats.cc
  norm/lrn.cc
  norm/spatial_bn.cc
  norm/vector_norm.cc
  pointwise/activations.cc
  pointwise/arithmetic.cc
  pointwise/cast.cc
  pointwise/combine.cc
  pointwise/functions.cc
  pointwise/logic.cc
  pointwise/parametric.cc
  reduce/matrix_reduce.cc
  reduce/reduce.cc
  segments/dense_features.cc
  segments/fused_rows.cc
  segments/ragged.cc
  segments/reduce_segments.cc
  sequence/ctc_greedy.cc
  sequence/gated_units.cc
  sequence/sequence_mask.cc
  shape/boolean_mask.cc
  shape/generate.cc)
set(HOST_ONLY
  control/if.cc
  control/recurrent_layout.cc
  control/recurrent_network.cc
  control/scopes.cc
  control/while.cc
  conv/conv_shape.cc
  conv/window.cc
  io/load_save.cc
  io/print.cc
  sequence/ctc_beam_search.cc)

# These extend other files' schemas, which must be declared first. Files start up in the order they are linked.
set(QUANTIZED
  quantized/products.cc
  quantized/quantize.cc
  quantized/wrappers.cc)

target_sources(doppio PRIVATE ${PLAIN} ${FUNCTORS} ${HOST_ONLY} ${QUANTIZED})
doppio_cuda_sources(PLAIN ${PLAIN} conv/conv_cudnn.cc FUNCTORS ${FUNCTORS})

if(DOPPIO_ONEDNN)
  target_sources(doppio PRIVATE conv/conv_onednn.cc)
  target_include_directories(doppio SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(doppio PRIVATE ${DNNL_LIBRARY})
endif()
