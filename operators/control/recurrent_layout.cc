#include "doppio/operators/control/recurrent_layout.h"

#include "doppio/proto/netdef.pb.h"

namespace doppio {

RecurrentLayout::RecurrentLayout(const Arguments& args) : timestep(args.String("timestep", "timestep")) {
  const auto names = args.Strings("recurrent_states");
  const Dims inputs = args.Ints("initial_recurrent_state_ids");
  Enforce(names.size() == inputs.size(), "recurrent_states and initial_recurrent_state_ids differ in length");
  for (size_t i = 0; i < names.size(); ++i) {
    Enforce(inputs[i] >= 0 && inputs[i] < args.inputs(), "it has no input {} to start a state from",
            inputs[i]);
    states.push_back({names[i], args.def().input(static_cast<int>(inputs[i]))});
  }

  const auto blobs = args.Strings("link_internal"), linked = args.Strings("link_external");
  const Dims offsets = args.Ints("link_offset");
  const Dims windows = args.Has("link_window") ? args.Ints("link_window") : Dims(blobs.size(), 1);
  Enforce(linked.size() == blobs.size() && offsets.size() == blobs.size() && windows.size() == blobs.size(),
          "the link_ arguments differ in length");
  for (size_t i = 0; i < blobs.size(); ++i) {
    Enforce(offsets[i] >= 0 && windows[i] > 0 && std::max(offsets[i], windows[i]) <= INT32_MAX,
            "the link of {} has the offset {} and the window {}", Quoted{blobs[i]}, offsets[i], windows[i]);
    links.push_back({blobs[i], linked[i], offsets[i], windows[i]});
  }

  const auto sources = args.Strings("alias_src"), outputs = args.Strings("alias_dst");
  const Dims starts = args.Ints("alias_offset");
  Enforce(outputs.size() == sources.size() && starts.size() == sources.size(),
          "the alias_ arguments differ in length");
  for (size_t i = 0; i < sources.size(); ++i) results.push_back({sources[i], outputs[i], starts[i]});
}

int64_t RecurrentLayout::Result::FirstRow(const TensorType& type) const {
  const int64_t rows = type.rank() > 0 ? type.dims[0] : -1;
  Enforce(offset >= -rows && offset <= rows, "{} is {}, and has no row {}", Quoted{sequence}, type, offset);
  return offset < 0 ? rows + offset : offset;
}

TensorType RecurrentLayout::StateType(const Input& first, const Input& initial) {
  first.ExpectRank(2);
  initial.ExpectType(kAllTypes);
  initial.ExpectRank(1, 3);
  const int64_t batch = first.dims[1];
  if (initial.rank() > 1 && initial.dims[initial.rank() - 2] != batch)
    initial.Refuse(fmt::format("have the batch of {}, which is {}", Quoted{first.name}, batch));
  return {initial.dtype,
          {first.dims[0] + (initial.rank() == 3 ? initial.dims[0] : 1), batch, initial.dims.back()}};
}

}  // namespace doppio
