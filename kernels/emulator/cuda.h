// The part of CUDA C++ that the kernels use, for a host compiler. scheduler.cpp runs it.
//
// Threads are fibers that switch only at collectives and in `spin_pause`, so a plain
// read-modify-write is atomic here.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>

namespace emulator {

struct Index {
  unsigned x;
};

struct Kernel {
  const char* name;
  void (*body)(const void* args);
  std::size_t args_size;
  unsigned threads;
};

// What the lanes of a warp passed to one collective.
struct Exchange {
  unsigned long long values[32];
  unsigned ballot;  // Lanes whose value is not zero.
};

constexpr std::size_t SHARED_BYTES = 48 * 1024;

bool register_kernel(Kernel kernel);
void* shared_memory();
const Exchange& exchange_in_warp(unsigned long long value);
void wait_for_block();
void yield();

constexpr unsigned block_threads(unsigned threads, unsigned /* min_blocks */ = 0) { return threads; }

}  // namespace emulator

extern emulator::Index threadIdx, blockIdx, gridDim;

#define DEVICE inline

#define KERNEL(name, Args, ...)                                                                                        \
  static void name(const Args& args);                                                                                  \
  static const bool name##_registered =                                                                                \
      emulator::register_kernel({#name, [](const void* args) { name(*static_cast<const Args*>(args)); }, sizeof(Args), \
                                 emulator::block_threads(__VA_ARGS__)});                                               \
  static void name(const Args& args)

#define BLOCK_SHARED(Type, name)                         \
  static_assert(sizeof(Type) <= emulator::SHARED_BYTES); \
  Type& name = *static_cast<Type*>(emulator::shared_memory())

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void spin_pause() { emulator::yield(); }
inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::exchange_in_warp(0); }
inline unsigned __ballot_sync(unsigned, bool vote) { return emulator::exchange_in_warp(vote).ballot; }

inline unsigned lanes_that_agree(unsigned bit) { return __ballot_sync(~0u, bit) ^ (bit ? 0 : ~0u); }
inline unsigned and_of_three(unsigned a, unsigned b, unsigned c) { return a & b & c; }

template <typename T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  return T(emulator::exchange_in_warp(value).values[lane % 32]);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

template <typename T>
T min(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
T max(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

#define EMULATED_ATOMIC(name, result) \
  template <typename T>               \
  T name(T* address, T value) {       \
    const T old = *address;           \
    *address = result;                \
    return old;                       \
  }
EMULATED_ATOMIC(atomicAdd, old + value)
EMULATED_ATOMIC(atomicAnd, old& value)
EMULATED_ATOMIC(atomicOr, old | value)
EMULATED_ATOMIC(atomicMin, min(old, value))
EMULATED_ATOMIC(atomicMax, max(old, value))

inline unsigned atomicCAS(unsigned* address, unsigned expected, unsigned value) {
  const unsigned old = *address;
  if (old == expected) *address = value;
  return old;
}

// The build keeps the compiler from fusing it with an addition.
inline double __dmul_rn(double a, double b) { return a * b; }

inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline int __clzll(unsigned long long word) { return word ? __builtin_clzll(word) : 64; }
inline int __ffsll(unsigned long long word) { return __builtin_ffsll(word); }

inline unsigned __brev(unsigned word) {
  unsigned reversed = 0;
  for (unsigned bit = 0; bit < 32; ++bit) reversed |= (word >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (unsigned byte = 0; byte < 4; ++byte) {
    result |= unsigned(bytes >> 8 * (selectors >> 4 * byte & 7) & 0xff) << 8 * byte;
  }
  return result;
}
