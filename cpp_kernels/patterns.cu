// Interventional TreeSHAP from the lists and tables of kernels/patterns.py. One thread a row, or
// a key of a table.
//
// A row and a background row can be mixed to reach a leaf only if no player fails in both. If the
// row fails {0} and the background row {2, 3}, players 2 and 3 gain and player 0 loses.
#include "trees.cuh"

#define LIST_PARAMETERS                                                                          \
  const Split *__restrict__ splits, i64 first_split, const i64 *starts, const i64 *counts,       \
      const u32 *__restrict__ keys, i64 words, i64 entries, const double *__restrict__ weights,  \
      const i64 *table_starts, const double *__restrict__ coefficients, i64 side, i64 with_pairs
#define LIST_ARGUMENTS                                                                           \
  splits, first_split, starts, counts, keys, words, entries, weights, table_starts,              \
      coefficients, side, with_pairs

// One word of the players that a key fails on the way to a leaf, from bit 1 on.
__device__ __forceinline__ u32 leaf_word(u32 key, int word, int position, u32 strays) {
  return (key & ~u32(word == 0)) | (((position + 1) / 32 == word) & strays) << (position + 1) % 32;
}

// Calls add(j, k, credit) for positions k <= j; k == j is the Shapley value of position j.
// key_word(w) gives the row's key. own_weights replaces the list's weights unless it is null.
template <class Key, class Add>
__device__ __forceinline__ void weigh(LIST_PARAMETERS, i64 i, const Split& split, Key key_word,
                                      const double* own_weights, Add add) {
  const i64 start = starts[i], count = counts[i];
  const double* weight_of = own_weights ? own_weights : weights + start;
  for (u32 is_left = 0; is_left <= (split.left_kind == LEAF); ++is_left) {
    const double value = is_left ? split.left_value : split.right_value;
    const u32 strays = (key_word(0) ^ is_left) & 1;
    const auto losing = [&](int word) { return leaf_word(key_word(word), word, split.position, strays); };
    const u32 probe = losing(0) | strays;
    for (i64 nth = 0; nth < count; ++nth) {
      const u32* theirs = keys + start + nth;
      if ((theirs[0] ^ is_left) & probe) continue;
      const auto gaining = [&](int word) {
        return leaf_word(theirs[word * entries], word, split.position, (theirs[0] ^ is_left) & 1);
      };
      int a = 2, b = 2;
      u32 clash = 0;
      for (int word = 0; word < words; ++word) {
        a += __popc(gaining(word));
        b += __popc(losing(word));
        clash |= gaining(word) & losing(word);
      }
      if (clash) continue;
      const auto each_player = [&](int below, auto visit) {
        for (int word = 0; word < words; ++word)
          for (u32 rest = gaining(word) | losing(word); rest; rest &= rest - 1) {
            const int bit = __ffs(rest) - 1;
            if (32 * word + bit - 1 < below) visit(32 * word + bit - 1, int(gaining(word) >> bit & 1));
          }
      };
      const double weight = value * weight_of[nth];
      each_player(side, [&](int j, int gains) {
        const double own = gains ? weight : -weight;
        add(j, j, own * coefficients[(a - gains) * side + b - 1 + gains]);
        if (with_pairs)
          each_player(j, [&](int k, int also) {
            const int both = gains + also;
            add(j, k, own * (also - 0.5) * coefficients[(a - both) * side + b - 2 + both]);
          });
      });
    }
  }
}

__device__ __forceinline__ int cell_of(int j, int k, bool with_pairs) {
  return with_pairs ? j * (j + 1) / 2 + k : j;
}

// One block for each split that has a table.
extern "C" __global__ void fill_tables(LIST_PARAMETERS, const i64* tabled, double* tables) {
  const i64 i = tabled[blockIdx.x];
  const Split split = splits[first_split + i];
  const u32 n_keys = 2u << split.known;
  const i64 width = (table_starts[i + 1] - table_starts[i]) / n_keys;
  for (u32 key = threadIdx.x; key < n_keys; key += blockDim.x) {
    double* row = tables + table_starts[i] + key * width;
    weigh(LIST_ARGUMENTS, i, split, [&](int word) { return word ? 0 : key; }, nullptr,
          [&](int j, int k, double credit) { row[cell_of(j, k, with_pairs)] += credit; });
  }
}

extern "C" __global__ void __launch_bounds__(TILE)
    apply_patterns(TILE_PARAMETERS, LIST_PARAMETERS, const double* __restrict__ tables,
                   const u32* bits, const i64* roots, const i64* output, i64 depth,
                   const i64* pair_starts, const u32* pair_slots, const double* row_weights,
                   i64 n_background, i64 n_rows) {
  for_each_tile(TILE_ARGUMENTS, [&](i64 first, i64 last, i64 row, const u32* x, u8* stack, double* sums) {
    if (row >= n_rows) return;
    u32* owner = reinterpret_cast<u32*>(stack) + threadIdx.x;  // per position: a slot, or a split
    u32* key_at = owner + depth * TILE;                        // per level and word
    u32* position_at = key_at + depth * words * TILE;          // per level
    const auto add = [&](int j, int k, double credit) {
      const u32 slot = with_pairs ? pair_slots[pair_starts[owner[j * TILE]] + k] : owner[j * TILE];
      sums[i64(slot) * TILE] += credit;
    };
    for (i64 tree = first; tree < last; ++tree) {
      const double* own_weights =
          n_background ? row_weights + (output[tree] * n_rows + row) * n_background : nullptr;
      for (i64 index = roots[tree]; index < roots[tree + 1]; ++index) {
        const Split split = splits[index];
        if (split.position == split.known) owner[split.position * TILE] = with_pairs ? index : split.slot;
        u32* key = key_at + split.edge / 2 * words * TILE;
        const u32 left = goes_left(split, bits, x);
        for (int word = 0; word < words; ++word) key[word * TILE] = word ? 0 : left;
        if (split.edge) {
          // The parent's key and position give what the row has failed on the way here.
          const u32* above = key - words * TILE;
          const u32 strays = (above[0] ^ (split.edge % 2 == 0)) & 1;
          const int position = position_at[(split.edge / 2 - 1) * TILE];
          for (int word = 0; word < words; ++word)
            key[word * TILE] |= leaf_word(above[word * TILE], word, position, strays);
        }
        position_at[split.edge / 2 * TILE] = split.position;
        if (split.right_kind != LEAF) continue;

        const i64 i = index - first_split, size = table_starts[i + 1] - table_starts[i];
        if (size == 0) {
          weigh(LIST_ARGUMENTS, i, split, [&](int word) { return key[word * TILE]; }, own_weights, add);
          continue;
        }
        const double* credit = tables + table_starts[i] + key[0] * (size >> (split.known + 1));
        for (int j = 0; j < max(int(split.known), split.position + 1); ++j)
          for (int k = with_pairs ? 0 : j; k <= j; ++k) add(j, k, credit[cell_of(j, k, with_pairs)]);
      }
    }
  });
}
