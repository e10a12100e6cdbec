#pragma once

namespace doppio {

// How many of the current GPU's largest blocks, each with that much shared memory, can form a cluster.
int MostClusterBlocks(int shared_bytes);

}  // namespace doppio
