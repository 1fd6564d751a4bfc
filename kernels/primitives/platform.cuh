// The few definitions that differ between nvcc and the emulator.
//
// Every kernel takes one struct, `args`, mirrored by a `#[repr(C)]` struct in Rust. Grids and blocks
// are one-dimensional, and warp collectives always name all 32 lanes.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#ifdef __CUDACC__

#define DEVICE __device__ __forceinline__
#define KERNEL(name, Args, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Args args)
// Declares all the shared memory of a kernel, as one object.
#define BLOCK_SHARED(Type, name) __shared__ Type name

// Marks a loop that waits for another block. The hardware needs no help to let that block run.
DEVICE void spin_pause() {}

// The lanes in which `bit` is zero if it is in this one, and not zero if it is not. From PTX, but
// not from C++, the compiler sets the predicates of a whole digit with one instruction.
DEVICE u32 lanes_that_agree(u32 bit) {
  u32 lanes;
  asm volatile("{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
               : "=r"(lanes)
               : "r"(bit));
  return lanes;
}

// One instruction, which the compiler does not find after the function above.
DEVICE u32 and_of_three(u32 a, u32 b, u32 c) {
  asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

#else
#include "../emulator/cuda.h"
#endif

// Accesses that are indivisible and go to the coherent L2 cache, but order nothing around them.
template <typename T>
DEVICE T load_relaxed(const T* address) {
  return *static_cast<const volatile T*>(address);
}

template <typename T>
DEVICE void store_relaxed(T* address, T value) {
  *static_cast<volatile T*>(address) = value;
}
