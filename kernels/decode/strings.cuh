// Turns Parquet's byte arrays into strings that point into their page.
//
// Each function is for a whole block, and returns false in some thread if the page is corrupt.
#pragma once

#include "../decompress/expand.cuh"
#include "runs.cuh"

DEVICE bool is_utf8(Bytes bytes) {
  u64 high_bits = 0;
  for (u32 position = 0; position < bytes.length; position += 8) high_bits |= bytes.word_at(position);
  if ((high_bits & 0x8080808080808080) == 0) return true;

  // The narrower ranges after some first bytes rule out overlong forms, surrogates, and what lies beyond U+10FFFF.
  u32 awaited = 0, low = 0, high = 0;
  for (u32 position = 0; position < bytes.length; ++position) {
    const u32 byte = bytes.data[position];
    if (awaited > 0) {
      if (byte < low || byte > high) return false;
      --awaited;
    } else if (byte >= 0x80) {
      if (byte < 0xc2 || byte > 0xf4) return false;
      awaited = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    }
    low = byte == 0xe0 ? 0xa0 : byte == 0xf0 ? 0x90 : 0x80;
    high = byte == 0xed ? 0x9f : byte == 0xf4 ? 0x8f : 0xbf;
  }
  return awaited == 0;
}

struct StringSink {
  String* out;
  bool is_text;

  DEVICE bool put(u32 index, Bytes bytes) const {
    out[index] = string_of(bytes);
    return !is_text || is_utf8(bytes);
  }
};

// Each string follows its length, so finding them is serial. Each step waits for a load, hence the shared memory.
struct PlainStrings {
  static constexpr u32 LENGTH_BYTES = 4;
  static constexpr u32 MAX_STRINGS = STRING_WINDOW_BYTES / LENGTH_BYTES;

  u32 window[MAX_STRINGS + 2];
  u32 starts[MAX_STRINGS + 1];  // Of their lengths, within the window. After the last stands its end.
  u32 count;                    // 0 if the page is corrupt.

  DEVICE bool decode(Bytes bytes, u32 strings, StringSink sink) {
    bool is_good = true;
    for (u32 done = 0, position = 0; done < strings;) {
      for (u32 word = 2 * threadIdx.x; word < MAX_STRINGS + 2; word += 2 * MAP_THREADS) {
        const u64 pair = bytes.word_at(position + 4 * word);
        window[word] = pair;
        window[word + 1] = pair >> 32;
      }
      __syncthreads();
      if (threadIdx.x == 0) count = walk(strings - done, bytes.length - position);
      __syncthreads();
      if (count == 0) return false;
      for (u32 index = threadIdx.x; index < count; index += MAP_THREADS) {
        const u32 start = starts[index] + LENGTH_BYTES;
        is_good &= sink.put(done + index, {bytes.data + position + start, starts[index + 1] - start});
      }
      done += count;
      position += starts[count];
    }
    return is_good;
  }

 private:
  DEVICE u32 walk(u32 wanted, u32 bytes_left) {
    u32 found = 0;
    u64 at = 0;
    for (; found < wanted && at < STRING_WINDOW_BYTES; ++found) {
      starts[found] = at;
      at += u64(LENGTH_BYTES) + u32((u64(window[at / 4 + 1]) << 32 | window[at / 4]) >> at % 4 * 8);
    }
    starts[found] = at;
    return at <= bytes_left ? found : 0;
  }
};

// All lengths come first, as deltas, and then all bytes.
DEVICE bool decode_length_coded_strings(RunList& list, Bytes bytes, u32 count, StringSink sink) {
  ByteCursor cursor{bytes};
  const auto note_length = [&](u32 index, u32 length) { sink.out[index].length = length; };
  if (!list.for_each_delta_coded(cursor, count, 32, note_length)) return false;

  const Bytes rest = cursor.rest();
  bool is_good = true;
  u64 used = 0;
  for (u32 tile = 0; tile < count; tile += MAP_THREADS) {
    const u32 index = tile + threadIdx.x, length = index < count ? sink.out[index].length : 0;
    const Prefix<u64> prefix = list.scan.sum(length);
    if (used + prefix.total > rest.length) return false;
    if (index < count) is_good &= sink.put(index, {rest.data + used + prefix.before, length});
    used += prefix.total;
    __syncthreads();
  }
  return is_good;
}

// Each string starts with some bytes of the one before. Those lengths come first, then the others', then the bytes.
struct PrefixedStrings {
  union {
    RunList list;
    Elements elements;
  };
  BlockScan<u64, MAP_THREADS> scans[2];
  Expander expander;
  u32 is_corrupt;

  // The bytes of all strings, or more than a page can have if it is corrupt.
  DEVICE u64 measure(Bytes bytes, u32 count) {
    ByteCursor cursor{bytes};
    u64 sum = 0;
    const auto add = [&](u32, u32 length) { sum += length; };
    const bool is_good =
        list.for_each_delta_coded(cursor, count, 32, add) && list.for_each_delta_coded(cursor, count, 32, add);
    return is_good ? scans[0].sum(sum).total : ~0ull;
  }

  // `heap` has room for what `measure` has found, which is below 2^31. So no sum of lengths wraps.
  DEVICE bool decode(Bytes bytes, u32 count, u8* heap, StringSink sink) {
    if (threadIdx.x == 0) is_corrupt = 0;
    ByteCursor cursor{bytes};
    String* out = sink.out;
    const auto note_shared = [&](u32 index, u32 shared) { out[index].rest = shared; };
    const auto note_length = [&](u32 index, u32 own) { out[index].length = out[index].rest + own; };
    if (!list.for_each_delta_coded(cursor, count, 32, note_shared)) return false;
    if (!list.for_each_delta_coded(cursor, count, 32, note_length)) return false;

    const Bytes suffixes = cursor.rest();
    bool is_good = true;
    u32 used = 0, produced = 0;
    for (u32 tile = 0; tile < count; tile += MAP_THREADS) {
      const u32 index = tile + threadIdx.x;
      const u32 length = index < count ? out[index].length : 0, shared = index < count ? out[index].rest : 0;
      const u32 previous = index > 0 && index < count ? out[index - 1].length : 0, own = length - shared;
      const Prefix<u64> sizes = scans[0].sum(u64(own) << 32 | length);
      const Prefix<u64> pieces = scans[1].sum((shared > 0) + (own > 0));
      const u32 start = produced + u32(sizes.before);

      if (shared > previous) atomicOr(&is_corrupt, 1u);
      if (shared > 0) elements.set(pieces.before, start, IS_MATCH | previous);
      if (own > 0) elements.set(pieces.before + (shared > 0), start + shared, used + (sizes.before >> 32));
      used += sizes.total >> 32;
      produced += u32(sizes.total);
      if (threadIdx.x == 0) elements.starts[pieces.total] = produced;
      __syncthreads();
      if (is_corrupt || used > suffixes.length) return false;
      expander.run(elements, pieces.total, suffixes.data, heap);
      if (index < count) is_good &= sink.put(index, {heap + start, length});
      __syncthreads();
    }
    return is_good;
  }
};
