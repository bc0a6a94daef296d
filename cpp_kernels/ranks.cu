// Values to ranks, and ranks down the trees. One thread a row.
#include "trees.cuh"

// CuPy compiles with flush-to-zero, which would make a subnormal float equal to 0.
__device__ inline double exactly(const float* value) {
  const u32 bits = *reinterpret_cast<const u32*>(value);
  if (bits & 0x7F800000) return *value;
  return (bits & 0x7FFFFF) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}
__device__ inline double exactly(const double* value) { return *value; }

// With edges [2.5, 7.0], the values NaN, 1, 2.5, 3 and 9 get ranks 0, 1, 1, 2 and 3.
#define RANK_ROWS(NAME, REAL)                                                                   \
  extern "C" __global__ void NAME(const REAL* matrix, i64 n_rows, i64 row_step,                 \
                                  i64 column_step, const i64* columns, i64 n_features,          \
                                  const i64* starts, const double* edges,                       \
                                  const double* missing_range, u32* ranks) {                    \
    const i64 row = thread_in_grid();                                                           \
    for (i64 feature = blockIdx.y; feature < n_features; feature += gridDim.y) {                \
      u32 rank = 0;                                                                             \
      if (row < n_rows)                                                                         \
        rank = rank_of(exactly(matrix + row * row_step + columns[feature] * column_step),       \
                       edges + starts[feature], starts[feature + 1] - starts[feature],          \
                       missing_range + 2 * feature);                                            \
      ranks[(blockIdx.x * n_features + feature) * TILE + threadIdx.x] = rank;                   \
    }                                                                                           \
  }

__device__ inline u32 rank_of(double value, const double* edges, u32 count, const double* missing) {
  if (value != value || (value >= missing[0] && value <= missing[1])) return 0;
  u32 below = 0;
  for (u32 remaining = count + 1; remaining > 1; remaining -= remaining / 2)
    if (edges[below + remaining / 2 - 1] < value) below += remaining / 2;
  return below + 1;
}

RANK_ROWS(rank_rows_float32, float)
RANK_ROWS(rank_rows_float64, double)

extern "C" __global__ void sum_trees(const Split* __restrict__ splits, const u32* bits,
                                     const i64* starts, const i64* output, i64 n_trees,
                                     const u32* ranks, i64 n_features, i64 n_rows, i64 n_outputs,
                                     double* sums) {
  const i64 row = thread_in_grid();
  if (row >= n_rows) return;
  ranks += blockIdx.x * n_features * TILE + threadIdx.x;
  double sum = 0;
  for (i64 tree = 0; tree < n_trees; ++tree) {
    for (const Split* split = splits + starts[tree];;) {
      const bool left = goes_left(*split, bits, ranks);
      if ((left ? split->left_kind : split->right_kind) == LEAF) {
        sum += left ? split->left_value : split->right_value;
        break;
      }
      split = left ? split + 1 : splits + split->right;
    }
    if (tree + 1 == n_trees || output[tree + 1] != output[tree]) {
      sums[row * n_outputs + output[tree]] = sum;
      sum = 0;
    }
  }
}
