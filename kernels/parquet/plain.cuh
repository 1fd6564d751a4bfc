// The values of one Parquet column chunk, without its nulls, and their PLAIN encoding.
#pragma once

#include "../primitives/values.cuh"

// A string is encoded as its length in so many bytes, and then its own.
constexpr u32 LENGTH_BYTES = 4;

// Values of a fixed width lie end to end, which is their encoding already. A boolean takes a byte.
struct PlainValues {
  const u8* values;
  const u64* offsets;  // Only for `String`s: where each starts in the encoding, and then its end.
  u32 width;
  u32 count;

  DEVICE Bytes at(u32 index) const {
    if (offsets) return Bytes::of(reinterpret_cast<const String*>(values) + index);
    return {values + u64(index) * width, width};
  }

  DEVICE u64 offset(u32 index) const { return offsets ? offsets[index] : u64(index) * width; }
};

// From Arrow's form of a value to Parquet's. All but the first also cut a wider value short.
enum class Widening : u32 {
  BIT,
  ZERO_EXTEND,
  SIGN_EXTEND,
  REVERSE,      // A decimal, which is big-endian.
  ZEROS_FIRST,  // An interval of days and milliseconds, which has no months.
};

struct ConvertArgs {
  const u8* in;
  const u32* rows;
  u8* out;
  u32 count;
  u32 in_width;
  u32 out_width;
  Widening widening;
};

// Gathers the values of `rows`, and converts them.
KERNEL(convert_to_physical, ConvertArgs, MAP_THREADS) {
  const u32 in_width = args.in_width, out_width = args.out_width;
  for_each_item_rolled(args.count, [&](u32 index) {
    const u32 row = args.rows[index];
    const u8* in = args.in + u64(row) * in_width;
    u8* out = args.out + u64(index) * out_width;
    if (args.widening == Widening::BIT) {
      *out = bit_at(reinterpret_cast<const u32*>(args.in), row);
    } else if (args.widening == Widening::REVERSE) {
      for (u32 byte = 0; byte < out_width; ++byte) out[byte] = in[out_width - 1 - byte];
    } else if (out_width > sizeof(u64)) {
      const u32 skipped = args.widening == Widening::ZEROS_FIRST ? out_width - in_width : 0;
      for (u32 byte = 0; byte < out_width; ++byte) out[byte] = byte - skipped < in_width ? in[byte - skipped] : 0;
    } else {
      const u32 spare_bits = 64 - 8 * min(in_width, 8u);
      u64 word = Bytes{in, in_width}.word_at(0);
      if (args.widening == Widening::SIGN_EXTEND) word = i64(word << spare_bits) >> spare_bits;
      if (out_width == sizeof(u64)) *reinterpret_cast<u64*>(out) = word;
      else *reinterpret_cast<u32*>(out) = u32(word);
    }
  });
}

struct MeasureStringsArgs {
  const String* strings;
  u64* sizes;  // [count + 1] A scan turns them into the offsets.
  u32 count;
};

KERNEL(measure_plain_strings, MeasureStringsArgs, MAP_THREADS) {
  for_each_item(args.count + 1, [&](u32 index) {
    args.sizes[index] = index < args.count ? u64(LENGTH_BYTES) + args.strings[index].length : 0;
  });
}

struct WriteStringsArgs {
  PlainValues strings;
  u64* out;
  u64 begin;
  u64 end;
};

// Writes the bytes [begin, end) of the encoding. Work is divided by output position, eight bytes an item,
// so one huge string costs no more than the same bytes in many.
KERNEL(write_plain_strings, WriteStringsArgs, MAP_THREADS) {
  const PlainValues& strings = args.strings;
  for_each_item((args.end - args.begin + 7) / 8, [&](u64 item) {
    const u64 first = args.begin + item * 8;
    const u64 stop = min(first + 8, args.end);
    u32 index = partition_point(0, strings.count, [&](u32 other) { return strings.offsets[other + 1] <= first; });
    u64 word = 0;
    for (u64 position = first; position < stop; position = strings.offsets[++index]) {
      const Bytes string = strings.at(index);
      const u64 done = position - strings.offsets[index];
      const u64 rest = done < LENGTH_BYTES ? string.length >> 8 * done | string.word_at(0) << 8 * (LENGTH_BYTES - done)
                                           : string.word_at(u32(done - LENGTH_BYTES));
      word |= rest << 8 * (position - first);
    }
    args.out[item] = word;
  });
}
