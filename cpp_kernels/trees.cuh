// The compiled trees of kernels/trees.py, and the tiling that the TreeSHAP kernels share.
#pragma once
#include "common.cuh"

constexpr int TILE = 128;  // rows in a tile, and threads in a block
constexpr u8 LEAF = 0;

// Documented at SPLIT in kernels/trees.py.
struct __align__(16) Split {
  u32 feature, low, span, slot;
  u32 right;
  unsigned short edge, earlier, position, known;
  u8 left_kind, right_kind;
  unsigned short words;
  double share, cover, left_value, right_value;
};

// ranks points at the row's rank for feature 0.
__device__ __forceinline__ bool goes_left(const Split& split, const u32* bits, const u32* ranks) {
  const u32 rank = __ldg(ranks + i64(split.feature) * TILE);
  if (split.words) return (__ldg(bits + split.span + rank / 32) >> rank % 32 & 1) != split.low;
  return rank - split.low <= split.span;
}

// Filled in by plan_grid in kernels/cuda/tiles.py.
#define TILE_PARAMETERS                                                                        \
  const u32 *__restrict__ ranks, const i64 *bounds, i64 parts, i64 tiles, i64 n_features,      \
      i64 n_slots, i64 stack_bytes, i64 stack_is_shared, i64 credit_is_shared, u8 *spill,      \
      double *credit
#define TILE_ARGUMENTS                                                                         \
  ranks, bounds, parts, tiles, n_features, n_slots, stack_bytes, stack_is_shared,              \
      credit_is_shared, spill, credit

// Calls walk(first, last, row, ranks, stack, credit) for each tile and part that falls to this
// block. Arrays are interleaved by thread, so item i of a thread's own is at [i * TILE]. Threads
// share nothing, which is why there is no barrier.
template <class Walk>
__device__ __forceinline__ void for_each_tile(TILE_PARAMETERS, Walk walk) {
  u8* shared = dynamic_shared();
  u8* stack = stack_is_shared ? shared : spill + blockIdx.x * stack_bytes;
  for (i64 job = blockIdx.x; job < parts * tiles; job += gridDim.x) {
    const i64 part = job / tiles, tile = job % tiles;
    double* result = credit + job * n_slots * TILE + threadIdx.x;
    double* running = result;
    if (credit_is_shared)
      running = reinterpret_cast<double*>(shared + stack_is_shared * stack_bytes) + threadIdx.x;
    for (i64 slot = 0; slot < n_slots; ++slot) running[slot * TILE] = 0;
    walk(bounds[part], bounds[part + 1], tile * TILE + threadIdx.x,
         ranks + tile * n_features * TILE + threadIdx.x, stack, running);
    if (credit_is_shared)
      for (i64 slot = 0; slot < n_slots; ++slot) result[slot * TILE] = running[slot * TILE];
  }
}
