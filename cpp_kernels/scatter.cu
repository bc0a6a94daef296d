// Compact tiles of slots to rows of the user's result: see Layout in kernels/layout.py.
#include "trees.cuh"

template <class Real>
__device__ void scatter(const double* credit, const i64* cells, i64 n_cells, const i64* starts,
                        const i64* slots, const double* signs, i64 parts, i64 tiles, i64 n_slots,
                        i64 n_rows, i64 n_outputs, i64 row_cells, Real* out, double* totals) {
  const i64 row = thread_in_grid();
  if (row >= n_rows) return;
  credit += blockIdx.x * n_slots * TILE + threadIdx.x;
  for (i64 c = 0; c < n_cells; ++c) {
    double value = 0;
    for (i64 term = starts[c]; term < starts[c + 1]; ++term)
      for (i64 part = 0; part < parts; ++part)
        value += signs[term] * credit[(part * tiles * n_slots + slots[term]) * TILE];
    out[row * row_cells + cells[c]] += value;
    totals[row * n_outputs + cells[c] % n_outputs] += value;
  }
}

#define SCATTER(NAME, REAL)                                                                      \
  extern "C" __global__ void NAME(const double* credit, const i64* cells, i64 n_cells,           \
                                  const i64* starts, const i64* slots, const double* signs,      \
                                  i64 parts, i64 tiles, i64 n_slots, i64 n_rows, i64 n_outputs,  \
                                  i64 row_cells, REAL* out, double* totals) {                    \
    scatter(credit, cells, n_cells, starts, slots, signs, parts, tiles, n_slots, n_rows,         \
            n_outputs, row_cells, out, totals);                                                  \
  }

SCATTER(scatter_float32, float)
SCATTER(scatter_float64, double)
