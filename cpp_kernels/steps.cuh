// What the kernels that follow a list of steps share: see kernels/cuda/programs.py.
//
// A block takes one tile of rows, and each thread ROWS neighbouring rows of it. All threads take
// the same steps, so warps never diverge. They share nothing but the steps that they stage, and
// every sum has one writer, so two runs give the same bits.
#pragma once
#include "trees.cuh"

#ifndef REAL  // the arithmetic inside a tree
#define REAL float
#define ROWS 2
#define PLAIN 0  // 1 promises no categorical split, and that all credit fits in shared memory
#endif

using Real = REAL;
constexpr int THREADS = TILE / ROWS;
#define INLINE __device__ __forceinline__

// Repeats a statement for each value of a constant below `count`, which is at most 4. As unrolled
// loops, the sweep's hundreds of these take NVRTC thirty times as long, for the same code.
#define IF_BELOW(count, name, value, ...) \
  if constexpr (value < count) { constexpr int name = value % count; __VA_ARGS__; }
#define REPEAT(count, name, ...)                                                    \
  do {                                                                              \
    static_assert(count <= 4);                                                      \
    IF_BELOW(count, name, 0, __VA_ARGS__) IF_BELOW(count, name, 1, __VA_ARGS__)     \
    IF_BELOW(count, name, 2, __VA_ARGS__) IF_BELOW(count, name, 3, __VA_ARGS__)     \
  } while (0)
#define EACH_ROW(...) REPEAT(ROWS, r, __VA_ARGS__)

template <class T> struct __align__(sizeof(T) * ROWS) ByRow { T of[ROWS]; };
using Reals = ByRow<Real>;
using Words = ByRow<u32>;
constexpr u32 LINE = TILE * sizeof(Real);  // the bytes of one number for each row of a tile

struct __align__(16) Step { u32 action, split, line, argument; };  // STEP
struct Run { i64 first_step, last_step, first_line, lines, root, item; };  // RUN

template <class T> INLINE T& at(const void* base, u64 bytes) {
  return *reinterpret_cast<T*>(const_cast<u8*>(static_cast<const u8*>(base)) + bytes);
}

// A split's test, staged. The top bit of low marks a categorical one.
struct __align__(16) Test { u32 next_rank_at, low, span, bit; };

// Sends rows down the splits of a tree, which must come in pre-order. Each split starts the load
// of the next one's ranks, so that no warp waits for it.
struct Router {
  const u32* bits;
  const Words* ranks;
  Words coming;

  static INLINE u32 rank_at(u32 feature) { return feature * TILE * u32(sizeof(u32)); }

  static INLINE Test stage(const Split& split, u32 next_feature, u32 bit) {
    return {rank_at(next_feature), split.low | u32(split.words != 0) << 31, split.span, bit};
  }

  INLINE void start(const Split& root) { coming = at<Words>(ranks, rank_at(root.feature)); }

  INLINE ByRow<bool> goes_left(const Test& test) {
    Words distance;
    EACH_ROW(distance.of[r] = coming.of[r] - test.low);
    if (!PLAIN && i32(test.low) < 0) EACH_ROW(
      const u32 rank = coming.of[r], word = __ldg(bits + test.span + rank / 32);
      distance.of[r] = ((word >> rank % 32 ^ test.low) & 1) - 1;
    );
    ByRow<bool> left;
    EACH_ROW(left.of[r] = distance.of[r] <= test.span);
    coming = at<Words>(ranks, test.next_rank_at);
    return left;
  }
};

// Filled in by plan_grid in kernels/cuda/grid.py.
#define GRID_PARAMETERS                                                                           \
  const u32 *__restrict__ ranks, i64 tiles, i64 n_features, const Split *__restrict__ splits,     \
      const u32 *__restrict__ bits, const Step *__restrict__ steps, const Run *__restrict__ runs, \
      const i64 *__restrict__ bounds, i64 parts, const u32 *__restrict__ slot_of_line,            \
      i64 n_slots, i64 shared_lines, i64 stack_lines, i64 scratch_lines, Real *scratch,           \
      double *credit
#define GRID_ARGUMENTS                                                                    \
  ranks, tiles, n_features, splits, bits, steps, runs, bounds, parts, slot_of_line, n_slots, \
      shared_lines, stack_lines, scratch_lines, scratch, credit

// The running credit of one output's slots, a line for each, the busiest first. The first lines
// are in shared memory and the rest in global memory. Emptying a line adds it to a float64 sum.
struct Credit {
  Reals *near, *far, *unused;
  u32 near_bytes;
  ByRow<double>* sums;
  // An addition to global memory is completed by the next one, when its load has arrived.
  Reals *waiting, found, owed;

  INLINE bool is_near(u32 offset) const { return PLAIN || offset < near_bytes; }

  INLINE void settle() {
    EACH_ROW(owed.of[r] += found.of[r]);
    *waiting = owed;
  }

  // An addition is opened early, so that its load is under way while the amount is worked out.
  struct Cell { u32 offset; Reals sum; };

  INLINE Cell open(u32 offset) const {
    return {offset, PLAIN ? at<Reals>(near, offset) : Reals{}};
  }

  INLINE void add(Cell cell, const Reals& factor, const Reals& amount) {
    if (is_near(cell.offset)) {
      if (!PLAIN) cell.sum = at<Reals>(near, cell.offset);
      EACH_ROW(cell.sum.of[r] = fma(factor.of[r], amount.of[r], cell.sum.of[r]));
      at<Reals>(near, cell.offset) = cell.sum;
      return;
    }
    settle();
    waiting = &at<Reals>(far, cell.offset);
    found = *waiting;
    EACH_ROW(owed.of[r] = factor.of[r] * amount.of[r]);
  }

  INLINE void finish_waiting() {
    if (!PLAIN) settle(), waiting = unused;
  }

  // For additions that differ from row to row, after finish_waiting.
  INLINE Reals& line(u32 offset) const { return at<Reals>(is_near(offset) ? near : far, offset); }

  INLINE Reals take(u32 offset) {
    Reals held;
    if (is_near(offset)) held = at<Reals>(near, offset), at<Reals>(near, offset) = {};
    else held = at<Reals>(far, offset), at<Reals>(far, offset) = {};
    return held;
  }

  // Empties lines first to first + COUNT, with all their loads under way at once.
  template <int COUNT> INLINE void empty(u32 first, const u32* slot_of_line) {
    finish_waiting();
    u32 slot[COUNT];
    Reals held[COUNT];
    ByRow<double> sum[COUNT];
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) slot[i] = slot_of_line[first + i];
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) sum[i] = sums[u64(slot[i]) * THREADS];
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) held[i] = take((first + i) * LINE);
    _Pragma("unroll") for (int i = 0; i < COUNT; ++i) {
      i64 is_used = 0;  // most lines of a wide model are emptied once, and need no addition
      EACH_ROW(is_used |= __double_as_longlong(sum[i].of[r]));
      ByRow<double> total;
      EACH_ROW(total.of[r] = held[i].of[r]);
      if (is_used) {
        keep_branch();
        EACH_ROW(total.of[r] += sum[i].of[r]);
      }
      sums[u64(slot[i]) * THREADS] = total;
    }
  }
};

constexpr u32 STAGE_AGAIN = 1 << 16, MUST_EMPTY = 1 << 17;

// Takes a Walk through each tile and part of the runs that falls to this block. A Walk has a
// router, a credit and a stack, and:
//   STAGED                    steps in shared memory at a time, at most THREADS
//   begin(run, tile), end()   around each run
//   stage(i, step, run)       prepares a step as item i of its shared arrays
//   take(i) -> i              takes one or more steps, or returns i + STAGE_AGAIN if they are
//                             not all staged, or i + MUST_EMPTY at a step that empties a line
//   line_to_empty(i)
template <class Walk> INLINE void follow_steps(GRID_PARAMETERS, Walk& walk) {
  Reals* own = reinterpret_cast<Reals*>(scratch) + blockIdx.x * scratch_lines * THREADS + threadIdx.x;
  Reals* near = reinterpret_cast<Reals*>(dynamic_shared()) + threadIdx.x;
  walk.stack = own + THREADS;
  walk.credit = {near, walk.stack + stack_lines * THREADS, own, u32(shared_lines) * LINE, nullptr, own};
  for (u32 line = 0; line < shared_lines; ++line) near[line * THREADS] = {};

  for (i64 job = blockIdx.x; job < parts * tiles; job += gridDim.x) {
    const u32 part = u32(job) / u32(tiles), tile = u32(job) - part * u32(tiles);
    walk.router = {bits, reinterpret_cast<const Words*>(ranks + tile * n_features * TILE) + threadIdx.x};
    walk.credit.sums = reinterpret_cast<ByRow<double>*>(credit + job * n_slots * TILE) + threadIdx.x;
    for (const Run *run = runs + bounds[part], *end = runs + bounds[part + 1]; run != end; ++run) {
      walk.router.start(splits[run->root]);
      walk.begin(*run, tile);
      const u32* slots = slot_of_line + run->first_line;
      const Step* next = steps + run->first_step;
      for (u32 left = run->last_step - run->first_step; left;) {
        __syncthreads();
        if (threadIdx.x < min(left, Walk::STAGED + 0)) walk.stage(threadIdx.x, next[threadIdx.x], *run);
        __syncthreads();
        const u32 count = min(left, Walk::STAGED + 0);
        u32 taken = 0;
        for (;;) {
          while (taken < count) taken = walk.take(taken);  // the innermost walk: no float64
          if (taken < MUST_EMPTY) break;
          taken -= MUST_EMPTY;
          walk.credit.template empty<1>(walk.line_to_empty(taken++), slots);
          keep_branch();
        }
        taken %= STAGE_AGAIN;
        next += taken, left -= taken;
      }
      walk.end();
      if (run + 1 != end && run[1].first_line == run->first_line) continue;
      u32 line = 0;
      for (const u32 lines = run->lines; line + 4 <= lines; line += 4) walk.credit.template empty<4>(line, slots);
      for (; line < run->lines; ++line) walk.credit.template empty<1>(line, slots);
    }
  }
}
