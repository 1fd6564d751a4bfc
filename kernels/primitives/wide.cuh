// Two's complement integers of any width, for decimals. All arithmetic wraps.
#pragma once

#include "platform.cuh"

template <u32 LIMBS>
struct alignas(LIMBS < 4 ? 8 : 16) Wide {
  u32 limbs[LIMBS];  // Least significant first.

  // Extends one value of a column whose values have `width` bytes, no more than this type has.
  DEVICE static Wide load(const void* values, u32 row, u32 width, bool is_signed) {
    const u8* at = static_cast<const u8*>(values) + u64(row) * width;
    if (width == sizeof(Wide)) return *reinterpret_cast<const Wide*>(at);
    const u32 fill = is_signed && at[width - 1] >> 7 ? ~0u : 0;
    Wide wide;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) {
      wide.limbs[limb] = limb < width / 4 ? reinterpret_cast<const u32*>(at)[limb] : fill;
    }
    if (width == 1) wide.limbs[0] = fill << 8 | *at;
    if (width == 2) wide.limbs[0] = fill << 16 | *reinterpret_cast<const u16*>(at);
    return wide;
  }

  // Keeps the low `width` bytes, a multiple of 4.
  DEVICE void store(void* values, u32 row, u32 width) const {
    u8* at = static_cast<u8*>(values) + u64(row) * width;
    if (width == sizeof(Wide)) return void(*reinterpret_cast<Wide*>(at) = *this);
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) {
      if (limb < width / 4) reinterpret_cast<u32*>(at)[limb] = limbs[limb];
    }
  }

  DEVICE static Wide of(const u32* low_limbs) {
    Wide wide;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) wide.limbs[limb] = low_limbs[limb];
    return wide;
  }

  DEVICE bool is_negative() const { return limbs[LIMBS - 1] >> 31; }

  DEVICE Wide operator+(Wide other) const {
    u64 carry = 0;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) {
      carry += u64(limbs[limb]) + other.limbs[limb];
      other.limbs[limb] = u32(carry);
      carry >>= 32;
    }
    return other;
  }

  DEVICE Wide operator-() const {
    Wide inverted;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) inverted.limbs[limb] = ~limbs[limb];
    return inverted + Wide{{1}};
  }

  DEVICE bool operator<(Wide other) const {
    bool is_less = false;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) {
      if (limbs[limb] != other.limbs[limb]) is_less = limbs[limb] < other.limbs[limb];
    }
    return is_negative() == other.is_negative() ? is_less : is_negative();
  }

  DEVICE void multiply_by(u32 factor) {
    u64 carry = 0;
#pragma unroll
    for (u32 limb = 0; limb < LIMBS; ++limb) {
      carry += u64(limbs[limb]) * factor;
      limbs[limb] = u32(carry);
      carry >>= 32;
    }
  }

  // As an unsigned number, rounding down.
  DEVICE void divide_by(u32 divisor) {
    u64 remainder = 0;
#pragma unroll
    for (u32 step = 1; step <= LIMBS; ++step) {
      remainder = remainder << 32 | limbs[LIMBS - step];
      limbs[LIMBS - step] = u32(remainder / divisor);
      remainder %= divisor;
    }
  }
};

// Holds a value of any Arrow integer or decimal type.
constexpr u32 WIDEST_LIMBS = 8;
using Widest = Wide<WIDEST_LIMBS>;
