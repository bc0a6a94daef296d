// Fills the tables of kernels/patterns.py: each list's credit for every possible key.
#ifndef REAL
#define REAL float
#define WITH_PAIRS 0
#endif
using Real = REAL;
#include "lists.cuh"

#define EACH_CELL _Pragma("unroll") for (int c = 0; c < GROUP; ++c)
struct __align__(16) Group { Real of[GROUP]; };

// A column of blocks for each split that has a table, and a thread for one group of one key's row.
extern "C" __global__ void fill_tables(const Split* __restrict__ splits, LIST_PARAMETERS,
                                       const i64* __restrict__ tabled, Real* __restrict__ tables) {
  const i64 i = tabled[blockIdx.x];
  const Split split = splits[first_split + i];
  const u32 key_bits = split.known + 1, n_groups = (table_starts[i + 1] - table_starts[i]) / GROUP;
  const u32 count = counts[i], own = 2u << split.position;
  keys += starts[i], weights += starts[i];
  for (u32 item = blockIdx.y * blockDim.x + threadIdx.x; item < n_groups; item += gridDim.y * blockDim.x) {
    const u32 key = item & ((1u << key_bits) - 1), group = item >> key_bits;
    u32 players[GROUP];
    EACH_CELL {
      const Positions at = positions_of(group * GROUP + c, WITH_PAIRS);
      players[c] = 2u << at.j | 2u << at.k;
    }
    Group row{};
    for (u32 is_left = 0; is_left <= (split.left_kind == LEAF); ++is_left) {
      const u32 losing = (key & ~1u) | ((key ^ is_left) & 1) * own;
      // chance[a * side] is for a known players, with all the losing ones unknown.
      const Real* chance = coefficients + 2 * side + 2 + __popc(losing);
      Group gained{};
      Real lost = 0;
      for (u32 nth = 0; nth < count; ++nth) {
        const u32 gaining = (keys[nth] & ~1u) | ((keys[nth] ^ is_left) & 1) * own;
        const Real weight = gaining & losing ? 0 : weights[nth];
        const Real* at = chance + __popc(gaining) * i32(side);
        const Real gain = weight * at[-side], loss = weight * at[-1];
        if (WITH_PAIRS) {
          const Real half = weight * Real(0.5);
          const Real both = half * at[-2 * side], one = -half * at[-side - 1], neither = half * at[-2];
          EACH_CELL {
            const u32 gains = gaining & players[c];
            const bool is_pair = players[c] & (players[c] - 1);
            const Real pair = gains == players[c] ? both : gains ? one : neither;
            if (!(players[c] & ~(gaining | losing))) gained.of[c] += is_pair ? pair : gains ? gain : -loss;
          }
        } else {  // the losers are the same against every entry
          lost += loss;
          EACH_CELL gained.of[c] += gaining & players[c] ? gain : 0;
        }
      }
      const Real value = is_left ? split.left_value : split.right_value;
      EACH_CELL row.of[c] += value * (!WITH_PAIRS && losing & players[c] ? -lost : gained.of[c]);
    }
    reinterpret_cast<Group*>(tables + table_starts[i])[key * (n_groups >> key_bits) + group] = row;
  }
}
