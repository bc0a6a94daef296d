// Shared by every kernel. NVRTC has no standard headers, so the integer types are named here.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

// The block's dynamic shared memory. The emulator in tests/ supplies its own.
#ifndef CUEXPLAIN_EMULATED
__device__ inline u8* dynamic_shared() {
  extern __shared__ __align__(32) u8 bytes[];
  return bytes;
}
#endif

// Keeps the compiler from turning a branch into a choice between results, which works out both.
__device__ __forceinline__ void keep_branch() { asm volatile(""); }

__device__ inline i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
