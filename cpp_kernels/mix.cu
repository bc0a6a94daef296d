// Rows mixed from two sources: a cell comes from `first` where its mask is set, else from `second`.
//
//   first row  1 2 3
//   second row 7 8 9   ->   1 8 3
//   mask       1 0 1
//
// One thread writes one cell, so stores are coalesced. Cells move as integers, which keeps
// subnormal numbers that float instructions would flush to zero.
#include "common.cuh"

// Output row i * n_entries + e mixes first[i] with second[second_rows[e]] under masks[e].
template <class Cell>
__device__ void cross(const Cell* first, const Cell* second, const i64* second_rows,
                      const bool* masks, i64 n_first, i64 n_entries, i64 width, Cell* mixed) {
  const i64 cell = thread_in_grid();
  if (cell >= n_entries * width) return;
  const i64 column = cell % width;
  const bool keeps = masks[cell];
  const Cell other = second[second_rows[cell / width] * width + column];
  for (i64 row = blockIdx.y; row < n_first; row += gridDim.y)
    mixed[row * n_entries * width + cell] = keeps ? first[row * width + column] : other;
}

// Output row r mixes first[first_rows[r]] with second[second_rows[r]] under masks[mask_rows[r]].
template <class Cell>
__device__ void paired(const Cell* first, const Cell* second, const bool* masks,
                       const i64* first_rows, const i64* second_rows, const i64* mask_rows,
                       i64 n_rows, i64 width, Cell* mixed) {
  const i64 cell = thread_in_grid();
  if (cell >= n_rows * width) return;
  const i64 row = cell / width, column = cell % width;
  mixed[cell] = masks[mask_rows[row] * width + column] ? first[first_rows[row] * width + column]
                                                       : second[second_rows[row] * width + column];
}

// For each game and each of n_pairs coalitions from `start`, its row and then its complement's.
// Bit p % 32 of members[p / 32][seat] says whether coalition p holds the column in that seat.
template <class Cell>
__device__ void coalitions(const Cell* first, const Cell* second, const i64* first_rows,
                           const i64* second_rows, const i64* seats, const u32* members,
                           i64 n_seats, i64 start, i64 n_games, i64 n_pairs, i64 width,
                           Cell* mixed) {
  if (thread_in_grid() >= n_games * n_pairs * width) return;
  const u32 cell = thread_in_grid();  // a batch is small, and 32-bit division is much cheaper
  const u32 row = cell / u32(width), column = cell % u32(width);
  const i64 game = row / u32(n_pairs), pair = start + row % u32(n_pairs);
  const Cell own = first[first_rows[game] * width + column];
  const Cell other = second[second_rows[game] * width + column];
  const u32 word = members[(pair >> 5) * n_seats + seats[game * width + column]];
  const bool is_member = word >> (pair & 31) & 1;
  mixed[2 * width * row + column] = is_member ? own : other;
  mixed[2 * width * row + width + column] = is_member ? other : own;
}

#define ENTRY_POINTS(Cell, bytes)                                                                \
  extern "C" __global__ void cross_##bytes(const Cell* first, const Cell* second,                \
                                           const i64* second_rows, const bool* masks,            \
                                           i64 n_first, i64 n_entries, i64 width, Cell* mixed) { \
    cross(first, second, second_rows, masks, n_first, n_entries, width, mixed);                  \
  }                                                                                              \
  extern "C" __global__ void paired_##bytes(                                                     \
      const Cell* first, const Cell* second, const bool* masks, const i64* first_rows,           \
      const i64* second_rows, const i64* mask_rows, i64 n_rows, i64 width, Cell* mixed) {        \
    paired(first, second, masks, first_rows, second_rows, mask_rows, n_rows, width, mixed);      \
  }                                                                                              \
  extern "C" __global__ void coalitions_##bytes(                                                 \
      const Cell* first, const Cell* second, const i64* first_rows, const i64* second_rows,      \
      const i64* seats, const u32* members, i64 n_seats, i64 start, i64 n_games, i64 n_pairs,    \
      i64 width, Cell* mixed) {                                                                  \
    coalitions(first, second, first_rows, second_rows, seats, members, n_seats, start, n_games,  \
               n_pairs, width, mixed);                                                           \
  }

ENTRY_POINTS(u32, 4)
ENTRY_POINTS(u64, 8)
