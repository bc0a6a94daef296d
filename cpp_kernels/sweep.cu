// Path-dependent TreeSHAP by the sweep of docs/algorithms.md, over the steps that
// kernels/cuda/sweep_steps.py lists.
//
// Whatever does not depend on the row is worked out as a step is staged, once for a whole tile.
// Subtrees of up to HEIGHT levels are walked in registers. The splits above them keep a frame on a
// stack in global memory.
#include "steps.cuh"

#ifndef KERNEL
#define KERNEL sweep_values_float32
#define POINTS 4  // of the quadrature, in one pass
#define HEIGHT 4
#define WITH_PAIRS 0
#define RESIDENT 8  // blocks on a multiprocessor, which limits their registers
#endif
#define EACH_POINT(...) REPEAT(POINTS, q, __VA_ARGS__)

enum Action : u32 { SUBTREE, ENTER, TURN, FINISH, FINISH_AT_LEAF, PARTNER, EMPTY, NOTE, RECALL };
constexpr u32 ACTIONS = 16;  // a SUBTREE's action has its number of steps above this
constexpr u32 TWIG = 1, BRANCH = 2;
constexpr int RULE = 4;  // points, then as many weights, in a row of the rules

// A row's `strayed` has a bit for each position whose player has sent it off the path. All
// positions from FAR on share one bit, which NOTE and RECALL swap through the stack.
constexpr u32 FAR = 31;

INLINE float over(float a, float b) { return __fdividef(a, b); }
INLINE double over(double a, double b) { return a / b; }
// A word travels as a Real where that lets one load fetch it with three others.
INLINE u32 to_word(float packed) { return __float_as_uint(packed); }
INLINE u32 to_word(double packed) { return u32(__double_as_longlong(packed)); }
INLINE float from_word(u32 word, float) { return __uint_as_float(word); }
INLINE double from_word(u32 word, double) { return __longlong_as_double(word); }

struct Points { Reals at[POINTS]; };
struct __align__(16) Factors { Real at[4]; };
struct __align__(16) Shares {
  Real minus_left, right;  // the pull on a row that goes right, and on one that goes left
  Real value;              // a twig's mean, else the right child's value if that is a leaf
  Real packed;             // the offset of its credit, plus the left kind and 4 times the right
  INLINE u32 word() const { return to_word(packed); }
  INLINE u32 credit_at() const { return word() & ~15u; }
};

struct Staged {
  Test test;
  Shares shares;
  Factors slope;  // t / mass, and at a twig times its gap
  Factors gain;   // weight * cover / mass^2, likewise
};
struct __align__(8) Order {
  u32 action;
  u32 frame_at;  // at a SUBTREE, its number of steps
};

// The lines of a frame.
constexpr int REACH = 0, LEFT_MEAN = POINTS, PULL = 2 * POINTS, STRAYED = PULL + 1, NOTED = PULL + 2;
constexpr u32 FRAME = (NOTED + 1) * LINE;

constexpr u32 STAGED = 64;
__shared__ Staged staged[STAGED];
__shared__ Order orders[STAGED];

struct Sweep {
  static constexpr u32 STAGED = ::STAGED;
  const Split* splits;
  const Real* rules;
  Router router;
  Credit credit;
  Reals* stack;
  Points carried;  // the reach on the way down, and the mean on the way up
  Words strayed;
  // For pairs: the last split's credit at each point, and its share with a player that strayed.
  Points gradient;
  Reals lost;
  Factors unknown;  // -1 / (2 * (1 - t))

  INLINE void begin(const Run& run, u32) {
    EACH_POINT(EACH_ROW(carried.at[q].of[r] = 1));
    strayed = {};
    if (WITH_PAIRS) EACH_POINT(unknown.at[q] = over(Real(0.5), rules[run.item * 2 * RULE + q] - 1));
  }

  INLINE void end() {}

  INLINE void stage(u32 i, const Step step, const Run& run) const {
    const Split split = splits[step.split];
    const Real* rule = rules + run.item * 2 * RULE;
    const bool is_twig = split.left_kind == LEAF;
    const Real left = split.share, right = 1 - split.share;
    const Real left_value = split.left_value, right_value = split.right_value;
    const Real gap = is_twig ? left_value - right_value : 1;
    Real cover = split.cover;
    if (WITH_PAIRS && step.action == PARTNER) cover *= step.argument ? right : left;
    Staged result{Router::stage(split, step.argument, 1u << min(u32(split.position), FAR)),
                  {-left, right, is_twig ? left * left_value + right * right_value : right_value,
                   from_word(step.line * LINE + split.left_kind + 4 * split.right_kind, left)}};
    EACH_POINT(
      const Real t = rule[q], inverse = over(Real(1), t + cover * (1 - t));
      result.slope.at[q] = t * inverse * gap;
      result.gain.at[q] = rule[RULE + q] * cover * inverse * inverse * gap;
      if (WITH_PAIRS && step.action == PARTNER) result.gain.at[q] = (1 - cover) * inverse * Real(0.5);
    );
    staged[i] = result;
    orders[i] = {step.action % ACTIONS, step.action % ACTIONS ? split.edge / 2 * FRAME : step.action / ACTIONS};
  }

  // Returns the pull, and gives `strayed` as it is in each child.
  INLINE Reals route(const Test& test, const Shares& shares, const Words strayed, Words& left, Words& right) {
    Words marked;
    EACH_ROW(marked.of[r] = strayed.of[r] | test.bit);
    const ByRow<bool> goes_left = router.goes_left(test);
    Reals pull;
    EACH_ROW(pull.of[r] = goes_left.of[r] ? shares.right : shares.minus_left);
    EACH_ROW(left.of[r] = goes_left.of[r] ? strayed.of[r] : marked.of[r]);
    EACH_ROW(right.of[r] = goes_left.of[r] ? marked.of[r] : strayed.of[r]);
    EACH_ROW(pull.of[r] = marked.of[r] == strayed.of[r] ? 0 : pull.of[r]);
    return pull;
  }

  // Each side's chance comes from its own share, so that a small one keeps its digits.
  static INLINE Points reach_of_child(const Points& reach, Real share, const Reals& pull, const Factors& slope) {
    Points result;
    EACH_POINT(EACH_ROW(result.at[q].of[r] = fma(pull.of[r], slope.at[q], share)));
    EACH_POINT(EACH_ROW(result.at[q].of[r] *= reach.at[q].of[r]));
    return result;
  }

  static INLINE Points left_reach(const Points& reach, const Reals& pull, const Shares& shares, const Factors& slope) {
    return reach_of_child(reach, -shares.minus_left, pull, slope);
  }

  static INLINE Points right_reach(const Points& reach, Reals pull, const Shares& shares, const Factors& slope) {
    EACH_ROW(pull.of[r] = -pull.of[r]);
    return reach_of_child(reach, shares.right, pull, slope);
  }

  static INLINE Reals weigh(const Points& points, const Factors& factors) {
    Reals sum;
    EACH_ROW(sum.of[r] = points.at[0].of[r] * factors.at[0]);
    EACH_POINT(if (q) EACH_ROW(sum.of[r] = fma(points.at[q].of[r], factors.at[q], sum.of[r])));
    return sum;
  }

  static INLINE Points all(Real value) {
    Points points;
    EACH_POINT(EACH_ROW(points.at[q].of[r] = value));
    return points;
  }

  INLINE void prepare_partners(const Reals& factor, const Points& points, const Factors& gain) {
    EACH_POINT(EACH_ROW(gradient.at[q].of[r] = points.at[q].of[r] * gain.at[q] * factor.of[r]));
    lost = weigh(gradient, unknown);
  }

  // Credits a split from its children's means, and returns its own.
  INLINE Points finish(const Staged* split, const Points& reach, const Reals& pull,
                       const Points& left, const Points& right) {
    const Shares shares = split->shares;
    const Factors slope = split->slope, gain = split->gain;
    Points moved, mean;
    EACH_POINT(EACH_ROW(moved.at[q].of[r] = left.at[q].of[r] - right.at[q].of[r]));
    const Credit::Cell cell = credit.open(shares.credit_at());
    EACH_POINT(EACH_ROW(moved.at[q].of[r] *= pull.of[r]));
    const Real left_share = -shares.minus_left;
    EACH_POINT(EACH_ROW(mean.at[q].of[r] = shares.right * right.at[q].of[r]));
    EACH_POINT(EACH_ROW(mean.at[q].of[r] = fma(left_share, left.at[q].of[r], mean.at[q].of[r])));
    EACH_POINT(EACH_ROW(mean.at[q].of[r] = fma(slope.at[q], moved.at[q].of[r], mean.at[q].of[r])));
    EACH_POINT(EACH_ROW(moved.at[q].of[r] *= reach.at[q].of[r]));
    credit.add(cell, all(1).at[0], weigh(moved, gain));
    if (WITH_PAIRS) prepare_partners(all(1).at[0], moved, gain);
    return mean;
  }

  INLINE Points twig(const Staged* split, const Points& reach, const Words& strayed) {
    const Shares shares = split->shares;
    const Test test = split->test;
    const Factors gain = split->gain, slope = split->slope;
    const Credit::Cell cell = credit.open(shares.word());
    const Reals own = weigh(reach, gain);
    Words unused;
    const Reals pull = route(test, shares, strayed, unused, unused);
    Points mean;
    credit.add(cell, pull, own);
    EACH_POINT(EACH_ROW(mean.at[q].of[r] = fma(pull.of[r], slope.at[q], shares.value)));
    if (WITH_PAIRS) prepare_partners(pull, reach, gain);
    return mean;
  }

  INLINE void partner(const Staged* other, const Words& strayed) {
    const u32 bit = other->test.bit, offset = other->shares.credit_at();
    Reals joint = weigh(gradient, other->gain);
    EACH_ROW(joint.of[r] = strayed.of[r] & bit ? lost.of[r] : joint.of[r]);
    credit.add(credit.open(offset), all(1).at[0], joint);
  }

  // Takes the rest of a split's subtree, which is its partners.
  INLINE void partners(const Staged* split, const Staged*& next, const Words& strayed) {
    const Staged* last = split + orders[index_of(split)].frame_at;
    _Pragma("unroll 1") while (next != last) partner(next++, strayed);
  }

  static INLINE u32 index_of(const Staged* step) {
    return u32(reinterpret_cast<const u8*>(step) - reinterpret_cast<const u8*>(staged)) / u32(sizeof(Staged));
  }

  // Walks the subtree at `next`, and leaves `next` after it.
  template <int LEVELS>
  INLINE Points subtree(const Staged*& next, bool is_branch, const Points& reach, const Words& strayed) {
    const Staged* split = next++;
    if constexpr (LEVELS > 1) if (is_branch) {
      const Test test = split->test;
      const Shares shares = split->shares;
      const Factors slope = split->slope;
      const u32 kinds = shares.word();
      Words on_left, on_right;
      const Reals pull = route(test, shares, strayed, on_left, on_right);
      const Points left = subtree<LEVELS - 1>(next, kinds & BRANCH, left_reach(reach, pull, shares, slope), on_left);
      Points right;
      if (kinds & 4 * (TWIG | BRANCH))
        right = subtree<LEVELS - 1>(next, kinds & 4 * BRANCH, right_reach(reach, pull, split->shares, split->slope), on_right);
      else right = all(split->shares.value);
      const Points mean = finish(split, reach, pull, left, right);
      if (WITH_PAIRS) partners(split, next, strayed);
      return mean;
    }
    const Points mean = twig(split, reach, strayed);
    if (WITH_PAIRS) partners(split, next, strayed);
    return mean;
  }

  static INLINE void put(Reals* frame, int line, const Points& points) {
    EACH_POINT(frame[(line + q) * THREADS] = points.at[q]);
  }

  static INLINE Points get(const Reals* frame, int line) {
    Points points;
    EACH_POINT(points.at[q] = frame[(line + q) * THREADS]);
    return points;
  }

  static INLINE Words& word(Reals* frame, int line) { return at<Words>(frame, line * LINE); }

  static INLINE u32 line_to_empty(u32 i) { return staged[i].shares.credit_at() / LINE; }

  INLINE u32 take(u32 i) {
    const Order order = orders[i];
    const Staged* split = staged + i;
    const Shares shares = split->shares;
    if (order.action == SUBTREE) {
      if (i + order.frame_at > STAGED) return i + STAGE_AGAIN;
      carried = subtree<HEIGHT>(split, shares.word() & 15, carried, strayed);
      return i + order.frame_at;
    }
    if (WITH_PAIRS && order.action == PARTNER) {
      partner(split, strayed);
      return i + 1;
    }
    Reals* frame = &at<Reals>(stack, order.frame_at);
    if (order.action == ENTER) {
      Words on_right;
      const Reals pull = route(split->test, shares, strayed, strayed, on_right);
      put(frame, REACH, carried);
      frame[PULL * THREADS] = pull, word(frame, STRAYED) = on_right;
      carried = left_reach(carried, pull, shares, split->slope);
    } else if (order.action <= FINISH_AT_LEAF) {
      const Points reach = get(frame, REACH);
      const Reals pull = frame[PULL * THREADS];
      if (WITH_PAIRS || order.action == TURN) strayed = word(frame, STRAYED);
      if (order.action == TURN) {
        put(frame, LEFT_MEAN, carried);
        carried = right_reach(reach, pull, shares, split->slope);
      } else if (order.action == FINISH) {
        carried = finish(split, reach, pull, get(frame, LEFT_MEAN), carried);
      } else {
        carried = finish(split, reach, pull, carried, all(shares.value));
      }
    } else if (order.action == EMPTY) {
      return i + MUST_EMPTY;
    } else if (order.action == NOTE) {
      word(frame, NOTED) = strayed;
    } else {  // from the frame of the step's split, or afresh if the step has no argument
      const Words noted = split->test.next_rank_at ? word(frame, NOTED) : Words{};
      EACH_ROW(strayed.of[r] = (strayed.of[r] & ~(1u << FAR)) | (noted.of[r] & 1u << FAR));
    }
    return i + 1;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    KERNEL(GRID_PARAMETERS, const Real* __restrict__ rules) {
  Sweep sweep{splits, rules};
  follow_steps(GRID_ARGUMENTS, sweep);
}
