// A background to the lists of kernels/patterns.py.
//
// Weights are summed as 64-bit integers, so the order of the atomic additions changes no bit.
#include "trees.cuh"

// LIST in kernels/cuda/collect.py: one for each split that has a leaf.
struct List { i64 split, start, capacity, is_counted; };

// Blocks for each list and term, and a thread for a row of the `n_rows` from `first_row` on in `ranks`.
// A list that is not counted gives these rows the entries from `first_entry` on.
extern "C" __global__ void __launch_bounds__(TILE)
    collect_keys(const Split* __restrict__ splits, const u32* bits, const i64* __restrict__ parents,
                 i64 first_split, const List* lists, const u32* ranks, i64 n_features, i64 first_row,
                 i64 n_rows, i64 first_entry, const i64* __restrict__ weights, i64 entries,
                 u32* keys, u64* sums) {
  const List list = lists[blockIdx.x];
  const i64 term = blockIdx.z;
  for (i64 nth = i64(blockIdx.y) * TILE + threadIdx.x; nth < n_rows; nth += gridDim.y * TILE) {
    const u32 row = first_row + nth;
    // Without row % TILE, which becomes a 64-bit bit-field insert that GPGPU-Sim gets wrong.
    const u32* x = ranks + row + row / TILE * (n_features - 1) * TILE;
    i64 entry = list.start + first_entry + nth;
    u32 key = goes_left(splits[list.split], bits, x);
    for (i64 child = list.split; splits[child].edge;) {
      const i64 parent = parents[child - first_split];
      const u32 bit = splits[parent].position + 1, own = 1u << bit % 32;
      const u32 if_left = own * u32(min(child - parent - 1, i64(1)));  // a left child comes next
      const u32 failed = goes_left(splits[parent], bits, x) ? if_left : own - if_left;
      if (bit < 32) key |= failed;
      else if (term == 0) keys[bit / 32 * entries + entry] |= failed;
      child = parent;
    }
    if (list.is_counted) entry = list.start + key;
    else if (term == 0) keys[entry] = key;
    atomicAdd(sums + term * entries + entry, u64(weights[term * n_rows + nth]));
  }
}

// Turns each histogram into a list of the keys that occur. A thread for each list.
extern "C" __global__ void list_keys(const List* lists, i64 n_lists, i64 first_split, i64 n_rows,
                                     i64 terms, i64 entries, u32* keys, u64* sums, i64* counts) {
  if (thread_in_grid() >= n_lists) return;
  const List list = lists[thread_in_grid()];
  i64 count = list.is_counted ? 0 : n_rows;
  for (i64 key = 0; list.is_counted && key < list.capacity; ++key) {
    u64 found = 0;
    for (u64* term = sums + list.start; term < sums + terms * entries; term += entries)
      found |= term[count] = term[key];
    keys[list.start + count] = key;
    count += found != 0;
  }
  counts[list.split - first_split] = count;
}
