// Reads Parquet's two ways to pack numbers: runs that repeat or hold a few bits a value, and blocks of deltas.
//
// Both are chains of headers. One thread lists the next runs, and the whole block unpacks their values.
#pragma once

#include "../primitives/values.cuh"

// Reads a page from front to back. Past the end it gives zeros, and is no longer good.
struct ByteCursor {
  Bytes bytes;
  u32 position = 0;
  bool is_good = true;

  // Returns where the skipped bytes start.
  DEVICE u32 skip(u64 count) {
    const u32 start = position;
    is_good &= count <= bytes.length - start;
    position = is_good ? start + count : bytes.length;
    return start;
  }

  DEVICE Bytes take(u32 count) {
    const u32 start = skip(count);
    return {bytes.data + start, position - start};
  }

  DEVICE Bytes rest() const { return {bytes.data + position, bytes.length - position}; }

  // Of up to four bytes.
  DEVICE u32 number(u32 count) { return take(count).word_at(0); }

  DEVICE u64 varint() {
    u64 value = 0;
    for (u32 shift = 0; shift < 64; shift += 7) {
      const u64 byte = position < bytes.length ? bytes.data[position] : 0;
      skip(1);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    is_good = false;
    return 0;
  }

  DEVICE i64 zigzag() {
    const u64 value = varint();
    return (value >> 1) ^ -(value & 1);
  }
};

// Each value is `base` and `width` bits.
struct PackedRun {
  u64 base;
  u32 position;
  u32 width;

  DEVICE u64 value(Bytes bytes, u32 index) const {
    if (width == 0) return base;
    const u64 bit = u64(index) * width;
    const u32 byte = position + bit / 8, shift = bit % 8;
    u64 word = bytes.word_at(byte) >> shift;
    if (shift + width > 64) word |= bytes.word_at(byte + 8) << (64 - shift);
    return base + (word & ~0ull >> (64 - width));
  }
};

// The hybrid of runs and packed bits, in which levels and dictionary indices are stored. `width` is at most 32.
struct HybridRuns {
  ByteCursor cursor;
  u32 width;

  // Returns the run's length, which is at most `left`, and 0 if the page is corrupt.
  DEVICE u32 next(PackedRun& run, u32 left) {
    const u64 header = cursor.varint();
    const bool is_packed = header & 1;
    const u64 stated = is_packed ? header / 2 * 8 : header / 2;
    const u32 length = min(stated, u64(left));
    // Some writers cut off the padding of the last run.
    if (is_packed) run = {0, cursor.skip((u64(length) * width + 7) / 8), width};
    else run = {cursor.number((width + 7) / 8), 0, 0};
    return cursor.is_good && (header | stated) >> 32 == 0 && run.base >> width == 0 ? length : 0;
  }
};

// The first value, and then the miniblocks of differences.
class DeltaRuns {
 public:
  ByteCursor cursor;

  // For `count` integers of `bits` bits.
  DEVICE DeltaRuns(Bytes bytes, u32 count, u32 bits) : cursor{bytes}, bits(bits) {
    const u64 block_length = cursor.varint(), per_block = cursor.varint(), stated = cursor.varint();
    const bool is_sane = block_length - 1 < MAX_BLOCK_LENGTH && block_length % 128 == 0 && per_block - 1 < block_length;
    miniblocks = is_sane ? per_block : 1;
    miniblock_length = u32(block_length) / miniblocks;
    base = read_signed();
    cursor.is_good &= is_sane && stated == count && u32(block_length) % (32 * miniblocks) == 0;
  }

  DEVICE u32 next(PackedRun& run, u32 left) {
    if (is_first) {
      is_first = false;
      run = {base, 0, 0};
      return cursor.is_good;
    }
    if (widths.position == widths.bytes.length) {
      base = read_signed();
      widths = {cursor.take(miniblocks)};
    }
    const u32 width = widths.number(1);
    run = {base, cursor.skip(miniblock_length / 8 * width), width};
    return cursor.is_good && width <= bits ? min(miniblock_length, left) : 0;
  }

 private:
  static constexpr u32 MAX_BLOCK_LENGTH = 1 << 20;

  DEVICE u64 read_signed() {
    const i64 value = cursor.zigzag();
    cursor.is_good &= bits == 64 || value == int(value);
    return value;
  }

  u32 bits, miniblocks, miniblock_length;
  u64 base;
  ByteCursor widths{{nullptr, 0}};
  bool is_first = true;
};

// Lives in shared memory.
struct RunList {
  PackedRun runs[MAP_THREADS];
  u32 firsts[MAP_THREADS];
  u32 count;  // 0 if the page is corrupt.
  u32 end;
  u32 position;
  BlockScan<u64, MAP_THREADS> scan;

  // All threads call `visit(is_value, index, value)` together, a tile at a time. Afterwards the reader's cursor
  // stands after the last run. False if the page is corrupt.
  template <typename Reader, typename Visit>
  DEVICE bool for_each_value(Reader& reader, u32 values, Visit visit) {
    if (!reader.cursor.is_good) return false;
    for (u32 done = 0; done < values;) {
      if (threadIdx.x == 0) list(reader, done, values);
      __syncthreads();
      const u32 listed = count, stop = end;
      if (listed == 0) return false;
      reader.cursor.position = position;
      for (u32 tile = done; tile < stop; tile += MAP_THREADS) {
        const u32 index = min(tile + threadIdx.x, stop - 1);
        const u32 run = partition_point(1, listed, [&](u32 at) { return firsts[at] <= index; }) - 1;
        visit(tile + threadIdx.x < stop, index, runs[run].value(reader.cursor.bytes, index - firsts[run]));
      }
      done = stop;
      __syncthreads();
    }
    return true;
  }

  // Calls `visit(index, value)` for each of `values` integers that `cursor` has as deltas, and moves it past them.
  template <typename Visit>
  DEVICE bool for_each_delta_coded(ByteCursor& cursor, u32 values, u32 bits, Visit visit) {
    DeltaRuns reader(cursor.rest(), values, bits);
    u64 sum = 0;
    const bool is_good = for_each_value(reader, values, [&](bool is_value, u32 index, u64 delta) {
      const Prefix<u64> prefix = scan.sum(is_value ? delta : 0);
      if (is_value) visit(index, sum + prefix.before + delta);
      sum += prefix.total;
      __syncthreads();
    });
    cursor.skip(reader.cursor.position);
    return is_good;
  }

 private:
  template <typename Reader>
  DEVICE void list(Reader& reader, u32 first, u32 values) {
    u32 listed = 0, length = 1;
    for (; listed < MAP_THREADS && first < values && length > 0; ++listed) {
      firsts[listed] = first;
      length = reader.next(runs[listed], values - first);
      first += length;
    }
    count = length > 0 ? listed : 0;
    end = first;
    position = reader.cursor.position;
  }
};
