// A model's margins under coalitions, without building the mixed rows.
//
// A thread takes one coalition of one game down every tree. Neighbouring threads play the same
// game, so they read the same splits and ranks until its two rows part. Only there does a thread
// look up whether its coalition holds the split's player.
#include "trees.cuh"

// The arguments are documented in kernels/cpu/coalitions.py. Bit p % 32 of members[p / 32][seat]
// says whether coalition p holds the player in that seat.
extern "C" __global__ void coalition_margins(
    const Split* __restrict__ splits, const u32* __restrict__ bits, const i64* starts,
    const i64* output, i64 n_trees, const i64* __restrict__ slot_player,
    const u32* __restrict__ own_ranks, const u32* __restrict__ other_ranks, i64 n_features,
    const double* own_terms, const double* other_terms, i64 n_terms, const double* intercept,
    i64 n_margins, const i64* explained, const i64* background, const i64* __restrict__ seats,
    i64 n_games, i64 n_players, const u32* __restrict__ members, i64 n_seats, i64 n_pairs,
    double* __restrict__ margins) {
  const i64 cell = thread_in_grid(), n_cells = n_games * 2 * n_pairs;
  if (cell >= n_cells) return;
  const i64 game = cell / (2 * n_pairs), own = explained[game], other = background[game];
  const u32 pair = cell % n_pairs, is_complement = cell / n_pairs % 2;
  own_ranks += own * n_features;
  other_ranks += other * n_features;
  seats += game * n_players;
  members += pair / 32 * n_seats;
  const auto holds = [&](i64 player) {
    return (members[seats[player]] >> pair % 32 & 1) != is_complement;
  };

  i64 tree = 0;
  for (i64 k = 0; k < n_margins; ++k) {
    double sum = intercept[k];
    for (i64 player = 0; player < n_terms; ++player)
      sum += holds(player) ? own_terms[(own * n_margins + k) * n_terms + player]
                           : other_terms[(other * n_margins + k) * n_terms + player];
    for (; tree < n_trees && output[tree] == k; ++tree) {
      for (u32 at = starts[tree];;) {
        const Split& split = splits[at];
        bool left = rank_goes_left(split, bits, own_ranks[split.feature]);
        if (left != rank_goes_left(split, bits, other_ranks[split.feature]))
          left = left == holds(slot_player[split.slot]);
        if ((left ? split.left_kind : split.right_kind) == LEAF) {
          sum += left ? split.left_value : split.right_value;
          break;
        }
        at = left ? at + 1 : split.right;
      }
    }
    margins[k * n_cells + cell] = sum;
  }
}
