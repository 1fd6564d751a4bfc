// What the sorts work on: keys with u32 values, and segments of them.
#pragma once

#include "block.cuh"

// Defines `name_32` and `name_64`, which call `name<Key>(args)` for keys of that many bits.
#define KERNEL_FOR_KEYS(name, Args, ...)                    \
  KERNEL(name##_32, Args, __VA_ARGS__) { name<u32>(args); } \
  KERNEL(name##_64, Args, __VA_ARGS__) { name<u64>(args); }

struct Pairs {
  void* keys;
  u32* values;  // In an input, null stands for 0, 1, 2, ...

  template <typename Key>
  DEVICE Key* keys_as() const {
    return static_cast<Key*>(keys);
  }

  DEVICE u32 value(u32 index) const { return values ? values[index] : index; }

  template <typename Key>
  DEVICE void store(u32 index, Key key, u32 value) const {
    keys_as<Key>()[index] = key;
    values[index] = value;
  }
};

struct alignas(8) Segment {
  u32 begin;
  u32 end;

  DEVICE u32 length() const { return end - begin; }
};

// A segment that takes several blocks. Tiles are numbered through a list of these.
struct TiledSegment {
  u32 begin;
  u32 end;
  u32 first_tile;
};

// The place of one of `samples` samples among `count` keys: each falls somewhere in a stratum of its
// own, so they ascend, never repeat, and do not lock on to periodic data.
DEVICE u32 sample_position(u32 sample, u32 samples, u32 count) {
  const u32 begin = u64(sample) * count / samples;
  const u32 end = u64(sample + 1) * count / samples;
  u32 noise = sample * 0x9e3779b1u;
  noise = (noise ^ noise >> 15) * 0x85ebca6bu;
  return begin + u32(u64(noise) * (end - begin) >> 32);
}
