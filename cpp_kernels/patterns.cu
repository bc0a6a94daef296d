// Interventional TreeSHAP from the lists and tables of kernels/patterns.py, over the steps that
// kernels/cuda/pattern_steps.py lists.
#include "steps.cuh"
#include "lists.cuh"

#ifndef WITH_PAIRS
#define WITH_PAIRS 0
#define WITH_LISTS 0  // 0 promises a table at every leaf, and so keys of one word
#endif

enum Action : u32 { PASS, LOOK_UP, LOOK_UP_MORE, WEIGH, EMPTY };
constexpr int HALF = GROUP / 2;
#define EACH_CELL _Pragma("unroll") for (int c = 0; c < HALF; ++c)

struct __align__(16) Half { Real of[HALF]; };
struct __align__(16) Offsets { u32 of[HALF]; };
struct __align__(16) Order { u32 action, cells, save_at, resume_at; };  // offsets into the stack, or 0
struct __align__(16) Source { u64 table_at; u16 key_groups, is_right; u32 split; };

struct Staged {
  Test test;
  Order order;
  Source source;
  Offsets credit_at[2];  // a spare cell repeats the first of its half
};
constexpr u32 STAGED = 56;  // so that eight blocks fit in 100 KiB
__shared__ Staged staged[STAGED];

struct Patterns {
  static constexpr u32 STAGED = ::STAGED;
  const Split* splits;
  i64 first_split;
  const i64 *starts, *counts;
  const u32* keys;
  i64 words, entries;
  const Real* weights;
  const i64* table_starts;
  const Real* coefficients;
  i64 side;
  const Real* tables;
  const i64 *owner_starts, *owners;
  const u32* owned_lines;
  const Real* row_weights;
  i64 n_background, n_rows;
  Router router;
  Credit credit;
  Reals* stack;     // for each edge and word: the players failed on the way there
  Words failed, resumed;  // their first word at the next split, if it is a left or a right child
  Words key;              // its first word at the last split
  i64 first_row, output;
  Half found[2][ROWS];
  Offsets found_at[2];
  u32 cells_found;

  INLINE void begin(const Run& run, u32 tile) {
    failed = {}, first_row = i64(tile) * TILE + threadIdx.x * ROWS, output = run.item;
  }

  INLINE u32 credit_at(i64 i, Positions at) const {
    return owned_lines[owners[owner_starts[i] + at.j] + (WITH_PAIRS ? at.k : 0)] * LINE;
  }

  INLINE u32 stack_at(u32 edge, u32 word) const { return (edge * u32(words) + word) * LINE; }

  // A step's line is the group of cells that it looks up, or the line that it empties.
  INLINE void stage(u32 nth, const Step step, const Run&) const {
    const Split split = splits[step.split];
    const i64 i = step.split - first_split;
    const bool has_next = step.argument != step.split;
    const u32 next_edge = splits[step.argument].edge, feature = splits[step.argument].feature;
    const u32 players = max(u32(split.known), split.position + 1u), first = step.line * GROUP;
    const u32 cells = WITH_PAIRS ? players * (players + 1) / 2 : players;
    Staged& result = staged[nth];
    result.test = Router::stage(split, feature, split.position < 31 ? 2u << split.position : 0);
    result.order = {step.action, step.action == EMPTY ? step.line : min(cells - first, u32(GROUP)),
                    split.right_kind == LEAF ? 0 : stack_at((split.edge | 1) + 2, 0),
                    has_next && next_edge % 2 ? stack_at(next_edge, 0) : 0};
    result.source = {u64(table_starts[i] + first) * sizeof(Real),
                     u16((cells + GROUP - 1) / GROUP), u16(split.edge % 2), step.split};
    if (step.action != LOOK_UP && step.action != LOOK_UP_MORE) return;
    u32 offset[GROUP];
    _Pragma("unroll") for (u32 c = 0; c < GROUP; ++c) {
      const u32 cell = first + c < cells ? first + c : min(first + c / HALF * HALF, cells - 1);
      offset[c] = credit_at(i, positions_of(cell, WITH_PAIRS));
    }
    result.credit_at[0] = {{offset[0], offset[1], offset[2], offset[3]}};
    result.credit_at[1] = {{offset[4], offset[5], offset[6], offset[7]}};
  }

  // Hands the words after the first down to a split's children.
  INLINE void pass_long_keys(const Split& split, const ByRow<bool>& left) const {
    for (u32 word = 1; word < words; ++word) {
      const Words above = split.edge ? at<Words>(stack, stack_at(split.edge, word)) : Words{};
      const u32 bit = u32((split.position + 1) / 32 == word) << (split.position + 1) % 32;
      for (u32 is_right = 0; is_right < 2; ++is_right) {
        Words below;
        EACH_ROW(below.of[r] = above.of[r] | (left.of[r] == is_right ? bit : 0));
        at<Words>(stack, stack_at((split.edge | 1) + 1 + is_right, word)) = below;
      }
    }
  }

  INLINE void add_half(const Half (&half)[ROWS], const Offsets offsets, u32 cells) {
    Reals amount[HALF], one;
    EACH_ROW(one.of[r] = 1);
    EACH_CELL EACH_ROW(amount[c].of[r] = half[r].of[c]);
    if (PLAIN) {  // backwards, so that a spare cell does not undo the first
      Credit::Cell open[HALF];
      EACH_CELL open[c] = credit.open(offsets.of[c]);
      EACH_CELL credit.add(open[HALF - 1 - c], one, amount[HALF - 1 - c]);
    } else {
      EACH_CELL if (c < cells) credit.add(credit.open(offsets.of[c]), one, amount[c]);
    }
  }

  INLINE void end() {
    if (cells_found) add_half(found[0], found_at[0], cells_found);
    if (cells_found > HALF) add_half(found[1], found_at[1], cells_found - HALF);
    cells_found = 0;
  }

  // A look-up is credited by the next one, when its loads have arrived.
  INLINE void look_up(const Staged& step, u32 cells) {
    const Source source = step.source;
    end();
    const Half* row[ROWS];
    EACH_ROW(row[r] = &at<Half>(tables, source.table_at + u64(key.of[r]) * (source.key_groups * u32(2 * sizeof(Half)))));
    EACH_ROW(found[0][r] = row[r][0]);
    EACH_ROW(found[1][r] = row[r][1]);
    found_at[0] = step.credit_at[0], found_at[1] = step.credit_at[1], cells_found = cells;
  }

  // Holds row r, whose key starts with first_word, against each entry of a split's list.
  INLINE void weigh(i64 index, int r, u32 first_word) const {
    const Split& split = splits[index];
    const i64 i = index - first_split, count = counts[i];
    const int position = split.position, n_words = words, width = side;
    const Real* weight_of =
        n_background ? row_weights + (output * n_rows + first_row + r) * n_background : weights + starts[i];
    const auto add = [&](u32 j, u32 k, Real amount) { credit.line(credit_at(i, {j, k})).of[r] += amount; };
    for (u32 is_left = 0; is_left <= (split.left_kind == LEAF); ++is_left) {
      const Real value = is_left ? split.left_value : split.right_value;
      const u32 strays = (first_word ^ is_left) & 1;
      const auto losing = [&](int word) {
        const u32 above = !word ? first_word : split.edge ? at<Words>(stack, stack_at(split.edge, word)).of[r] : 0;
        return leaf_word(above, word, position, strays);
      };
      const u32 probe = losing(0) | strays;
      const u32* theirs = keys + starts[i];
      for (i64 nth = 0; nth < count; ++nth, ++theirs) {
        if ((theirs[0] ^ is_left) & probe) continue;
        const auto gaining = [&](int word) {
          return leaf_word(theirs[word * entries], word, position, (theirs[0] ^ is_left) & 1);
        };
        int a = 2, b = 2;
        u32 clash = 0;
        for (int word = 0; word < n_words; ++word) {
          a += __popc(gaining(word));
          b += __popc(losing(word));
          clash |= gaining(word) & losing(word);
        }
        if (clash) continue;
        const auto each_player = [&](int below, auto visit) {
          for (int word = 0; word < n_words; ++word)
            for (u32 rest = gaining(word) | losing(word); rest; rest &= rest - 1) {
              const int bit = __ffs(rest) - 1;
              if (32 * word + bit - 1 < below) visit(32 * word + bit - 1, int(gaining(word) >> bit & 1));
            }
        };
        const Real weight = value * weight_of[nth];
        each_player(width, [&](int j, int gains) {
          const Real own = gains ? weight : -weight;
          add(j, j, own * coefficients[(a - gains) * width + b - 1 + gains]);
          if (WITH_PAIRS)
            each_player(j, [&](int k, int also) {
              const int both = gains + also;
              add(j, k, own * (also - Real(0.5)) * coefficients[(a - both) * width + b - 2 + both]);
            });
        });
      }
    }
  }

  static INLINE u32 line_to_empty(u32 nth) { return staged[nth].order.cells; }

  INLINE u32 take(u32 nth) {
    const Staged& step = staged[nth];
    const Order order = step.order;
    const Test test = step.test;
    if (order.action == EMPTY) return nth + MUST_EMPTY;
    if (order.action != LOOK_UP_MORE) {
      EACH_ROW(failed.of[r] = step.source.is_right ? resumed.of[r] : failed.of[r]);
      const ByRow<bool> left = router.goes_left(test);
      Words on_right;
      EACH_ROW(key.of[r] = failed.of[r] | left.of[r]);
      EACH_ROW(on_right.of[r] = failed.of[r] | (left.of[r] ? test.bit : 0));
      EACH_ROW(failed.of[r] |= left.of[r] ? 0 : test.bit);
      if (order.save_at) at<Words>(stack, order.save_at) = on_right;
      if (order.resume_at) resumed = at<Words>(stack, order.resume_at);
      if (WITH_LISTS && words > 1) pass_long_keys(splits[step.source.split], left);
    }
    if (WITH_LISTS && order.action == WEIGH) {
      credit.finish_waiting();
      EACH_ROW(if (first_row + r < n_rows) weigh(step.source.split, r, key.of[r]));
    } else if (order.action != PASS) {
      look_up(step, order.cells);
    }
    return nth + 1;
  }
};

// If n_background is not 0, row_weights (outputs, rows, background rows) replaces the weights.
extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS)
    apply_patterns(GRID_PARAMETERS, LIST_PARAMETERS, const Real* __restrict__ tables,
                   const i64* __restrict__ owner_starts, const i64* __restrict__ owners,
                   const u32* __restrict__ owned_lines, const Real* __restrict__ row_weights,
                   i64 n_background, i64 n_rows) {
  Patterns patterns{splits, first_split, starts, counts, keys, words, entries, weights, table_starts,
                    coefficients, side, tables, owner_starts, owners, owned_lines, row_weights,
                    n_background, n_rows};
  follow_steps(GRID_ARGUMENTS, patterns);
}
