// The planners run on the host, so these tests need no GPU.
#include "doppio/utils/math/cuda/slice_plan.h"

#include <set>

#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/slice_shapes.h"
#include "doppio/utils/math/broadcast_layout.h"
#include "doppio/utils/math/cpu/slice_plan.h"
#include "doppio/utils/math/cuda/hardware.h"

namespace doppio::testing {
namespace {

using namespace math;  // NOLINT(google-build-using-namespace)

constexpr GpuTraits kH100 = {132, 228 << 10, 227 << 10, true, 16};
constexpr GpuTraits kRtx3090 = {82, 100 << 10, 99 << 10, false};

constexpr ProgramTraits kMoments = {c10::kFloat, 1, 0, 3, 0, 0, false, Writes::kNothing};
constexpr ProgramTraits kNorm = {c10::kFloat, 1, 2, 3, 0, 0, false, Writes::kAfterReducing};
constexpr ProgramTraits kNormGradient = {c10::kFloat, 2, 3, 2, 0, 0, false, Writes::kAfterReducing, true};
constexpr ProgramTraits kAffineGradient = {c10::kFloat, 2, 3, 2, 0, 0, false, Writes::kWhileReading};
constexpr ProgramTraits kSoftmax = {c10::kFloat, 1, 0, 2, 0, 0, true, Writes::kAfterReducing};
constexpr ProgramTraits kRowGradient = {c10::kFloat, 2, 2, 2, 1, 2, true, Writes::kAfterReducing};

SliceLayout RandomLayout(int64_t most) {
  const Dims dims = RandomDims(static_cast<int>(RandomInt(1, 8)), most);
  Dims kept = dims;
  for (int64_t& size : kept) size = RandomInt(0, 1) == 0 ? 1 : size;
  return SliceLayout::OfReduction(dims, kept);
}

std::set<std::string> PathsOf(const GpuSlicePlan& plan) {
  if (plan.rows) {
    const RowPlan& rows = *plan.rows;
    return {rows.is_ragged        ? "ragged rows"
            : rows.runs_are_cells ? "rows of cells"
            : rows.gap > 0        ? "rows of runs"
                                  : "rows",
            rows.teams > 1     ? "several teams"
            : rows.cluster > 1 ? "clustered team"
                               : "one team"};
  }
  constexpr std::array kSharing = {"alone", "cluster", "partials"};
  constexpr std::array kAccess = {"elements", "along", "across"};
  const StagedPlan &first = plan.passes.front(), &last = plan.passes.back();
  return {std::string(kSharing[static_cast<int>(first.sharing)]) +
              (first.chunks_per_part > 1 ? " streaming" : ""),
          kAccess[static_cast<int>(first.access)],
          last.walk.owns_slices       ? "owned slices"
          : last.walk.writes_directly ? "direct"
                                      : "buffered"};
}

// The paths that some layouts take on all the test targets together.
std::set<std::string> PathsOf(const std::vector<SliceLayout>& layouts, ProgramTraits program) {
  std::set<std::string> paths;
  for (const auto& [multiprocessors, hopper] :
       {std::pair(132, true), {kFewMultiprocessors, true}, {1, false}}) {
    GpuTraits gpu = kH100;
    gpu.multiprocessors = multiprocessors;
    if (!hopper) gpu.cluster_blocks = 1;
    for (const SliceLayout& layout : layouts) {
      for (const ScalarType dtype : {c10::kFloat, c10::kHalf, c10::kDouble}) {
        program.dtype = dtype;
        paths.merge(PathsOf(PlanSlices(gpu, layout, program)));
      }
    }
  }
  return paths;
}

void ExpectReached(const std::set<std::string>& paths, const std::vector<std::string>& wanted) {
  for (const std::string& path : wanted)
    EXPECT_TRUE(paths.contains(path)) << path << " is not in " << ::testing::PrintToString(paths);
}

TEST(GpuSlicePlan, TestShapesReachEveryPath) {
  std::vector<SliceLayout> reductions;
  std::vector<SliceLayout> norms;
  std::vector<SliceLayout> rows;
  for (const ReductionShape& shape : kReductionShapes)
    reductions.push_back(SliceLayout::OfReduction(shape.dims, shape.kept()));
  for (const auto& [dims, groups] : kImageShapes) {
    norms.push_back(NormShape{dims[0], 1, groups, dims[1] / groups, dims[2] * dims[3]}.Layout());
    norms.push_back(NormShape{dims[0], dims[2] * dims[3], groups, dims[1] / groups, 1}.Layout());
    norms.push_back(NormShape{1, dims[0] * dims[2] * dims[3], dims[1], 1, 1}.Layout());
  }
  for (const Dims& dims : kRowShapes)
    rows.push_back(NormShape{.batch = dims[0], .channels = dims[1]}.Layout());

  ExpectReached(PathsOf(reductions, kMoments),
                {"rows", "rows of runs", "along", "across", "elements", "owned slices", "alone",
                 "alone streaming", "cluster", "partials", "partials streaming"});
  ExpectReached(PathsOf(norms, kNorm),
                {"along", "across", "elements", "rows of cells", "direct", "buffered", "alone",
                 "alone streaming", "cluster", "partials", "partials streaming"});
  ExpectReached(PathsOf(norms, kNormGradient),
                {"along", "across", "elements", "direct", "buffered", "alone", "cluster", "partials"});
  ExpectReached(PathsOf(rows, kSoftmax),
                {"rows", "ragged rows", "along", "elements", "alone", "cluster", "partials"});
  ExpectReached(PathsOf(rows, kRowGradient),
                {"rows", "ragged rows", "one team", "several teams", "clustered team", "along", "elements",
                 "alone", "alone streaming", "partials", "partials streaming"});
}

TEST(GpuSlicePlan, FitsTheHardwareForAnyLayout) {
  SeedRandom(1);
  for (int draw = 0; draw < 3000; ++draw) {
    const GpuTraits& gpu = draw % 2 == 0 ? kH100 : kRtx3090;
    const int64_t most = int64_t{1} << RandomInt(4, 34);
    const Dims dims = RandomDims(4, most);
    for (auto [layout, program] :
         {std::pair(RandomLayout(most), kMoments),
          {NormShape{dims[0], 1, dims[1], dims[2], dims[3]}.Layout(), kNorm},
          {NormShape{dims[0], dims[1], dims[2], dims[3], 1}.Layout(), kNorm},
          {NormShape{dims[0], dims[1], dims[2], dims[3], 1}.Layout(), kNormGradient},
          {NormShape{1, dims[0] * dims[1], dims[2], 1, dims[3]}.Layout(), kNorm},
          {NormShape{1, dims[0] * dims[1], dims[2], 1, dims[3]}.Layout(), kAffineGradient},
          {SliceLayout::OfReduction({dims[0], dims[1] * dims[2]}, {dims[0], 1}), kSoftmax},
          {NormShape{.batch = dims[0] * dims[1], .channels = 2 * dims[2] * dims[3]}.Layout(),
           kRowGradient}}) {
      program.dtype = std::array{c10::kFloat, c10::kHalf, c10::kDouble}[draw % 3];
      const GpuSlicePlan plan = PlanSlices(gpu, layout, program);
      SCOPED_TRACE(fmt::format("draw {}, {}", draw, ::testing::PrintToString(PathsOf(plan))));
      const int most_shared_bytes = gpu.shared_bytes_per_block - kStaticSharedBytes;
      ASSERT_LE(plan.rows ? plan.rows->shared_bytes : 0, most_shared_bytes);
      for (const StagedPlan& pass : plan.passes) {
        ASSERT_LE(pass.shared_bytes, most_shared_bytes);
        ASSERT_TRUE(pass.sharing != Sharing::kCluster || pass.parts <= gpu.cluster_blocks);
        ASSERT_GE(pass.parts * pass.chunks_per_part, pass.tiling.chunks());
        if (pass.sharing != Sharing::kPartials || !pass.reduces) continue;
        const int64_t state_bytes = program.state_words * SizeOf(WideType(program.dtype));
        ASSERT_LE(pass.parts * layout.slices * state_bytes, CUDAContext::kExchangeBytes);
      }
    }
  }
}

TEST(CpuSlicePlan, TestShapesReachEveryLoop) {
  const CPUContext context(3);
  std::set<PieceLoops::Lanes> lanes;
  std::set<bool> shares_tiles;
  std::set<bool> deep;
  for (const ReductionShape& shape : kReductionShapes) {
    const CpuSlicePlan plan =
        PlanSlices(context, SliceLayout::OfReduction(shape.dims, shape.kept()), kMoments);
    PieceLoops loops;
    loops.Update(plan, plan.tiling.Largest());
    lanes.insert(loops.lanes);
    shares_tiles.insert(plan.parts > 1);
    deep.insert(plan.deep);
  }
  EXPECT_EQ(lanes.size(), 3);
  EXPECT_EQ(shares_tiles.size(), 2);
  EXPECT_EQ(deep.size(), 2);
}

TEST(CpuSlicePlan, PiecesFitTheTables) {
  SeedRandom(3);
  const CPUContext context(3);
  for (int draw = 0; draw < 2000; ++draw) {
    const CpuSlicePlan plan =
        PlanSlices(context, RandomLayout(100'000'000), draw % 2 == 0 ? kMoments : kNorm);
    const Piece piece = plan.tiling.Largest();
    ASSERT_LE(piece.cells(), CpuSlicePlan::kMaxCells) << "draw " << draw;
    ASSERT_TRUE(plan.deep || piece.rows * piece.run <= CpuSlicePlan::kCapacity) << "draw " << draw;
    PieceLoops loops;
    loops.Update(plan, piece);
    ASSERT_LE(loops.width * loops.fold, PieceLoops::kMaxWidth) << "draw " << draw;
  }
}

TEST(Tiling, PiecesCoverEveryElementOnce) {
  SeedRandom(2);
  for (int draw = 0; draw < 500; ++draw) {
    const SliceLayout layout = RandomLayout(20000);
    const TileLimits limits = {RandomInt(64, 3000), RandomInt(0, 8), RandomInt(1, 64), 8, RandomInt(0, 64)};
    const Tiling tiling(layout, limits);
    std::vector<int> visits(layout.elements());
    for (int index = 0; index < tiling.tiles() * tiling.chunks(); ++index) {
      const Piece piece = tiling.Locate(index / tiling.chunks(), index % tiling.chunks());
      ASSERT_LE(piece.rows * piece.run + piece.cells() * limits.cell_cost, limits.capacity)
          << "draw " << draw;
      for (int i = 0; i < piece.rows * piece.run; ++i)
        ++visits.at(piece.offset + i / piece.run * tiling.pitch() + i % piece.run);
    }
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), layout.elements()) << "draw " << draw;
  }
}

TEST(Tiling, SplitsALongerAxisWhereTheNextIsShort) {
  const SliceLayout layout = SliceLayout::OfReduction({50, 3, 2, 9000}, {1, 3, 1, 9000});
  EXPECT_EQ(Tiling(layout, {10000, 3, 32, 32, 0}).Largest().depth, 2);
  EXPECT_EQ(Tiling(layout, {10000, 3, 32, 32, 48}).Largest().depth, 50);
}

TEST(BroadcastLayout, PartsCoverTheOutputInOrder) {
  const BroadcastLayout layout({3, 50, 7}, {{3, 1, 7}, {50, 1}});
  int64_t next = 0;
  layout.ForEachPart(150, [&](const BroadcastLayout& part, int64_t y_offset, IntArrayRef x_offsets) {
    EXPECT_LE(part.elements(), 150);
    EXPECT_EQ(y_offset, next);
    EXPECT_EQ(x_offsets[0], next / 350 * 7);
    EXPECT_EQ(x_offsets[1], next / 7 % 50);
    next += part.elements();
  });
  EXPECT_EQ(next, 3 * 50 * 7);
}

}  // namespace
}  // namespace doppio::testing
