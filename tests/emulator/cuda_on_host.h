// Enough of CUDA to run a kernel on the host. Blocks run one after another. The threads of a
// block run as plain calls, or as fibers if the source has barriers or shuffles.
#define CUEXPLAIN_EMULATED
#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(n) alignas(n)

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;
using std::max;
using std::min;

namespace host {
enum class State { running, at_block_barrier, at_warp_barrier, finished };
struct Fiber { ucontext_t context; State state; unsigned long long mailbox; };
constexpr size_t stack_bytes = 128 * 1024;
static std::vector<Fiber> fibers;
static ucontext_t scheduler;
static std::function<void()> body;
static unsigned char* shared;

inline void wait(State state) {
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

inline bool release(unsigned first, unsigned last, State barrier) {
  bool any = false;
  for (unsigned t = first; t < last; ++t) {
    if (fibers[t].state != barrier && fibers[t].state != State::finished) return false;
    any |= fibers[t].state == barrier;
  }
  for (unsigned t = first; t < last; ++t)
    if (fibers[t].state == barrier) fibers[t].state = State::running;
  return any;
}

// Returns false on a deadlock.
inline bool run_fibers(const std::vector<unsigned>& order) {
  const unsigned count = order.size();
  static std::vector<char> stacks;
  stacks.resize(std::max(stacks.size(), count * stack_bytes));
  fibers.assign(count, Fiber{});
  for (unsigned t = 0; t < count; ++t) {
    getcontext(&fibers[t].context);
    fibers[t].context.uc_stack.ss_sp = &stacks[t * stack_bytes];
    fibers[t].context.uc_stack.ss_size = stack_bytes;
    fibers[t].context.uc_link = &scheduler;
    makecontext(&fibers[t].context, [] { body(); fibers[threadIdx.x].state = State::finished; }, 0);
  }
  for (bool moved = true; moved;) {
    for (unsigned t : order)
      if (fibers[t].state == State::running) {
        threadIdx = {t, 0, 0};
        swapcontext(&scheduler, &fibers[t].context);
      }
    moved = release(0, count, State::at_block_barrier);
    for (unsigned first = 0; first < count; first += 32)
      moved |= release(first, std::min(first + 32, count), State::at_warp_barrier);
  }
  return std::all_of(fibers.begin(), fibers.end(), [](auto& f) { return f.state == State::finished; });
}

template <class T> T exchange(T value, unsigned lane) {
  const unsigned me = threadIdx.x;
  std::memcpy(&fibers[me].mailbox, &value, sizeof value);
  wait(State::at_warp_barrier);
  if (lane < 32) std::memcpy(&value, &fibers[me / 32 * 32 + lane].mailbox, sizeof value);
  wait(State::at_warp_barrier);
  return value;
}

// A parameter as NumPy spells its type, after a * for a pointer: "*f8", "i4", "*V64".
template <class T> std::string spell() {
  if constexpr (std::is_pointer_v<T>) return "*" + spell<std::remove_cv_t<std::remove_pointer_t<T>>>();
  else {
    const char* kind = std::is_same_v<T, bool> ? "b" : std::is_floating_point_v<T> ? "f"
                     : std::is_class_v<T> ? "V" : std::is_signed_v<T> ? "i" : "u";
    return kind + std::to_string(sizeof(T));
  }
}

template <class... P> const char* signature(void (*)(P...)) {
  static const std::string text = ((spell<P>() + " ") + ...);
  return text.c_str();
}

template <class... P, size_t... I>
void call(void (*kernel)(P...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<P*>(arguments[I])...);
}

// shape is the grid's three sizes, the block size, the shared bytes, and whether to use fibers.
template <class... P> int launch(void (*kernel)(P...), const long long* shape, void** arguments) {
  static std::mt19937 random(0);
  gridDim = {unsigned(shape[0]), unsigned(shape[1]), unsigned(shape[2])};
  blockDim = {unsigned(shape[3]), 1, 1};
  body = [=] { call(kernel, arguments, std::index_sequence_for<P...>{}); };
  std::vector<unsigned> order(blockDim.x);
  std::iota(order.begin(), order.end(), 0);
  void* memory = nullptr;
  if (posix_memalign(&memory, 32, shape[4])) return 1;
  shared = static_cast<unsigned char*>(memory);
  bool finished = true;
  for (long long block = 0; finished && block < shape[0] * shape[1] * shape[2]; ++block) {
    blockIdx = {unsigned(block % shape[0]), unsigned(block / shape[0] % shape[1]),
                unsigned(block / shape[0] / shape[1])};
    std::memset(shared, 0xFF, shape[4]);  // NaN, so that reading before writing shows
    std::shuffle(order.begin(), order.end(), random);  // so that a missing barrier shows
    if (shape[5]) finished = run_fibers(order);
    else for (unsigned t : order) { threadIdx = {t, 0, 0}; body(); }
  }
  free(memory);
  return !finished;
}
}  // namespace host

inline unsigned char* dynamic_shared() { return host::shared; }
inline void __syncthreads() { host::wait(host::State::at_block_barrier); }
inline void __syncwarp(unsigned = ~0u) { host::wait(host::State::at_warp_barrier); }
template <class T> T __shfl_sync(unsigned, T v, int lane) { return host::exchange(v, lane % 32); }
template <class T> T __shfl_down_sync(unsigned, T v, unsigned by) { return host::exchange(v, threadIdx.x % 32 + by); }
template <class T> T __shfl_xor_sync(unsigned, T v, int by) { return host::exchange(v, threadIdx.x % 32 ^ by); }
template <class T> T __ldg(const T* address) { return *address; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __fdividef(float a, float b) { return a / b; }
template <class To, class From> To same_bits(From from) { To to; std::memcpy(&to, &from, sizeof to); return to; }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
template <class T> T atomicAdd(T* address, T value) { return std::exchange(*address, *address + value); }
