// The lists of kernels/patterns.py, and what a row earns against one of their entries.
//
// A row and a background row can be mixed to reach a leaf only if no player fails in both. If the
// row fails {0} and the background row {2, 3}, players 2 and 3 gain and player 0 loses.
#pragma once
#include "trees.cuh"

#define LIST_PARAMETERS                                                                         \
  i64 first_split, const i64 *__restrict__ starts, const i64 *__restrict__ counts,              \
      const u32 *__restrict__ keys, i64 words, i64 entries, const Real *__restrict__ weights,   \
      const i64 *__restrict__ table_starts, const Real *__restrict__ coefficients, i64 side

// A table has a row of credit for each key, in groups of this many cells.
constexpr int GROUP = 8;

// One word of the players that a key fails on the way to a leaf, from bit 1 on.
__device__ __forceinline__ u32 leaf_word(u32 key, int word, int position, u32 strays) {
  return (key & ~u32(word == 0)) | (((position + 1) / 32 == word) & strays) << (position + 1) % 32;
}

// A row's cells are its positions j, or with pairs (0,0), (1,0), (1,1), (2,0) and so on.
struct Positions { u32 j, k; };

__device__ __forceinline__ Positions positions_of(u32 cell, bool with_pairs) {
  if (!with_pairs) return {cell, cell};
  u32 j = 0;
  while (cell > j) cell -= ++j;
  return {j, cell};
}
