// The compiled trees of kernels/trees.py.
#pragma once
#include "common.cuh"

constexpr int TILE = 128;  // rows in a tile
constexpr u8 LEAF = 0;

// Documented at SPLIT in kernels/trees.py.
struct __align__(16) Split {
  u32 feature, low, span, slot;
  u32 right;
  u16 edge, earlier, position, known;
  u8 left_kind, right_kind;
  u16 words;
  double share, cover, left_value, right_value;
};

__device__ __forceinline__ bool rank_goes_left(const Split& split, const u32* bits, u32 rank) {
  if (split.words) return (__ldg(bits + split.span + rank / 32) >> rank % 32 & 1) != split.low;
  return rank - split.low <= split.span;
}

// ranks points at the row's rank for feature 0.
__device__ __forceinline__ bool goes_left(const Split& split, const u32* bits, const u32* ranks) {
  return rank_goes_left(split, bits, __ldg(ranks + i64(split.feature) * TILE));
}
