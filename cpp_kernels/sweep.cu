// Path-dependent TreeSHAP by the sweep of docs/algorithms.md. One thread a row.
//
// Every thread visits the same splits in the same order, so warps never diverge and each load of
// a split is a broadcast. The current reach or mean stays in registers; the stack is touched only
// by splits that have a split below them.
#include "trees.cuh"

constexpr int POINTS = 4;
#define EACH_POINT _Pragma("unroll") for (int q = 0; q < POINTS; ++q)

struct Pass { u32 root, size, rule, points; i32 output; };  // PASS in kernels/quadrature.py
struct Partners { const i64* starts; const u32* slot; const u32* edge; };  // kernels/pairs.py
template <class Real> struct __align__(16) Points { Real at[POINTS]; };

// Where a row stands at a split: it left the path at an earlier split on the same player, or it
// goes one way. The stack keeps this in the low bits of the split's index.
constexpr u32 STRAYED = 0, WENT_LEFT = 1, WENT_RIGHT = 2;

__device__ __forceinline__ float reciprocal(float x) { return __fdividef(1.f, x); }
__device__ __forceinline__ double reciprocal(double x) { return 1 / x; }

template <class Real, bool WITH_PAIRS>
struct Sweep {
  const Split* __restrict__ splits;
  const u32* bits;
  Partners partners;
  const u32* ranks;
  Points<Real>*reach_at, *left_mean_at;
  u32* visit_at;
  double* credit;
  Points<Real> t, weight;

  __device__ __forceinline__ bool followed(u32 edge) const {
    return edge == 0 || (visit_at[(edge / 2 - 1) * TILE] & 3) == WENT_LEFT + edge % 2;
  }

  __device__ __forceinline__ Real mass(Real cover, int q) const {
    return t.at[q] + cover * (1 - t.at[q]);
  }

  static __device__ __forceinline__ Real pull(const Split& split, u32 way) {
    const Real share = split.share;
    return way == STRAYED ? Real(0) : way == WENT_LEFT ? 1 - share : -share;
  }

  __device__ __forceinline__ Points<Real> chance_of_left(const Split& split, u32 way) const {
    const Real share = split.share, cover = split.cover, u = pull(split, way);
    Points<Real> chance;
    EACH_POINT chance.at[q] = share + u * t.at[q] * reciprocal(mass(cover, q));
    return chance;
  }

  // Credits a split, and returns its mean.
  __device__ __forceinline__ Points<Real> finish(u32 index, const Split& split, u32 way,
                                                 const Points<Real>& reach,
                                                 const Points<Real>& left,
                                                 const Points<Real>& right) const {
    const Real share = split.share, cover = split.cover, u = pull(split, way);
    Points<Real> mean, gradient;
    Real own = 0;
    EACH_POINT {
      const Real inverse = reciprocal(mass(cover, q)), gap = left.at[q] - right.at[q];
      mean.at[q] = right.at[q] + (share + u * t.at[q] * inverse) * gap;
      gradient.at[q] = weight.at[q] * inverse * inverse * (u * cover) * reach.at[q] * gap;
      own += gradient.at[q];
    }
    if (WITH_PAIRS) credit_pairs(index, split, gradient, own);
    else credit[i64(split.slot) * TILE] += own;
    return mean;
  }

  __device__ __forceinline__ void credit_pairs(u32 index, const Split& split,
                                               const Points<Real>& gradient, Real own) const {
    Real strayed = 0;
    EACH_POINT strayed -= gradient.at[q] * reciprocal(1 - t.at[q]);
    const i64 first = partners.starts[index], last = partners.starts[index + 1];
    for (i64 entry = first; entry < last; ++entry) {
      Real joint = own;
      if (entry - first != split.position) {
        const u32 edge = partners.edge[entry];
        const Split& other = splits[visit_at[(edge / 2 - 1) * TILE] / 4];
        const Real cover = other.cover * (edge % 2 ? 1 - other.share : other.share);
        Real kept = 0;
        EACH_POINT kept += gradient.at[q] * reciprocal(mass(cover, q));
        joint = (followed(edge) ? kept * (1 - cover) : strayed) / 2;
      }
      credit[i64(partners.slot[entry]) * TILE] += joint;
    }
  }

  static __device__ __forceinline__ Points<Real> all(Real value) {
    Points<Real> points;
    EACH_POINT points.at[q] = value;
    return points;
  }

  __device__ __forceinline__ void walk(u32 index) const {
    Points<Real> reach = all(1);
    for (;;) {
      Split split = splits[index];
      const u32 side = goes_left(split, bits, ranks) ? WENT_LEFT : WENT_RIGHT;
      const u32 way = followed(split.earlier) ? side : STRAYED;
      if (split.left_kind != LEAF) {
        const int level = split.edge / 2 * TILE;
        reach_at[level] = reach;
        visit_at[level] = index * 4 + way;
        const Points<Real> chance = chance_of_left(split, way);
        EACH_POINT reach.at[q] *= chance.at[q];
        ++index;
        continue;
      }
      Points<Real> mean = finish(index, split, way, reach, all(split.left_value),
                                 all(split.right_value));
      for (;;) {
        if (split.edge == 0) return;
        const bool from_left = split.edge % 2 == 0;
        const int level = (split.edge / 2 - 1) * TILE;
        const u32 visit = visit_at[level];
        split = splits[visit / 4];
        reach = reach_at[level];
        if (from_left && split.right_kind != LEAF) {
          left_mean_at[level] = mean;
          const Points<Real> chance = chance_of_left(split, visit % 4);
          EACH_POINT reach.at[q] -= reach.at[q] * chance.at[q];
          index = split.right;
          break;
        }
        Points<Real> left = mean, right = mean;
        if (from_left) right = all(split.right_value);
        else left = left_mean_at[level];
        mean = finish(visit / 4, split, visit % 4, reach, left, right);
      }
    }
  }
};

#define SWEEP_PARAMETERS                                                                \
  TILE_PARAMETERS, const Split *__restrict__ splits, const u32 *bits, const Pass *passes, \
      const double *rules, i64 levels
#define SWEEP_ARGUMENTS TILE_ARGUMENTS, splits, bits, passes, rules, levels

template <class Real, bool WITH_PAIRS>
__device__ __forceinline__ void sweep(SWEEP_PARAMETERS, Partners partners) {
  for_each_tile(TILE_ARGUMENTS, [&](i64 first, i64 last, i64, const u32* row, u8* stack, double* sums) {
    auto* points = reinterpret_cast<Points<Real>*>(stack);
    u32* visits = reinterpret_cast<u32*>(points + 2 * levels * TILE);
    Sweep<Real, WITH_PAIRS> state{splits, bits, partners, row, points + threadIdx.x,
                                  points + levels * TILE + threadIdx.x, visits + threadIdx.x, sums};
    for (i64 pass = first; pass < last; ++pass) {
      const double* rule = rules + passes[pass].rule * 2 * POINTS;
      EACH_POINT {
        state.t.at[q] = rule[q];
        state.weight.at[q] = rule[POINTS + q];
      }
      state.walk(passes[pass].root);
    }
  });
}

#define SWEEP_KERNELS(SUFFIX, REAL)                                                            \
  extern "C" __global__ void __launch_bounds__(TILE) sweep_values_##SUFFIX(SWEEP_PARAMETERS) { \
    sweep<REAL, false>(SWEEP_ARGUMENTS, {});                                                   \
  }                                                                                            \
  extern "C" __global__ void __launch_bounds__(TILE) sweep_pairs_##SUFFIX(                     \
      SWEEP_PARAMETERS, const i64* starts, const u32* slot, const u32* edge) {                 \
    sweep<REAL, true>(SWEEP_ARGUMENTS, {starts, slot, edge});                                  \
  }

SWEEP_KERNELS(float32, float)
SWEEP_KERNELS(float64, double)
