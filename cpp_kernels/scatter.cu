// Compact tiles of slots to rows of the user's result: see kernels/cuda/scatter.py.
//
// A thread takes one cell of four rows, which is one 32-byte sector of each of its slots. A warp
// takes up to CELLS cells, so that it also writes whole sectors.
#include "trees.cuh"

constexpr int ROWS = 4, CELLS = 8;
#define EACH_ROW _Pragma("unroll") for (int r = 0; r < ROWS; ++r)

struct __align__(16) Cell { i64 place; u32 first_term, terms; };
struct __align__(16) Sector { i64 bits[ROWS]; };

// A term is twice its slot, plus 1 to subtract it. Signs and zeros are handled as bits, because
// most GPUs take 32 or 64 times as long over a float64 operation.
template <class Real>
__device__ __forceinline__ void scatter(const double* __restrict__ credit, i64 parts, i64 tiles,
                                        i64 n_slots, const Cell* __restrict__ cells, i64 n_cells,
                                        const u32* __restrict__ terms, i64 n_rows, i64 row_cells,
                                        Real* __restrict__ out) {
  const u32 across = blockDim.x / (TILE / ROWS);  // a power of two
  const i64 nth = i64(blockIdx.x) * across + (threadIdx.x & (across - 1));
  if (nth >= n_cells) return;
  const Cell cell = cells[nth];
  for (i64 tile = blockIdx.y; tile < tiles; tile += gridDim.y) {
    const i64 in_tile = (threadIdx.x >> __popc(across - 1)) * ROWS, row = tile * TILE + in_tile;
    if (row >= n_rows) return;
    Real* target = out + row * row_cells + cell.place;
    Real before[ROWS];
    EACH_ROW before[r] = row + r < n_rows ? target[r * row_cells] : 0;
    double value[ROWS];
    const auto load = [&](i64 part, u32 term, double* loaded) {
      const i64 line = (part * tiles + tile) * n_slots + term / 2;
      const Sector sector = *reinterpret_cast<const Sector*>(credit + line * TILE + in_tile);
      EACH_ROW loaded[r] = __longlong_as_double(sector.bits[r] ^ i64(u64(term) << 63));
    };
    load(0, terms[cell.first_term], value);
    for (i64 part = 0; part < parts; ++part)
      for (u32 term = part == 0; term < cell.terms; ++term) {
        double more[ROWS];
        load(part, terms[cell.first_term + term], more);
        EACH_ROW value[r] += more[r];
      }
    i64 held = 0;
    EACH_ROW held |= __double_as_longlong(before[r]);
    if (held) {
      keep_branch();
      EACH_ROW value[r] += before[r];
    }
    EACH_ROW if (row + r < n_rows) target[r * row_cells] = value[r];
  }
}

#define SCATTER(NAME, REAL)                                                                   \
  extern "C" __global__ void __launch_bounds__(TILE / ROWS * CELLS)                           \
      NAME(const double* credit, i64 parts, i64 tiles, i64 n_slots, const Cell* cells,        \
           i64 n_cells, const u32* terms, i64 n_rows, i64 row_cells, REAL* out) {             \
    scatter(credit, parts, tiles, n_slots, cells, n_cells, terms, n_rows, row_cells, out);    \
  }

SCATTER(scatter_float32, float)
SCATTER(scatter_float64, double)
