// Decodes pages of a flat Parquet column, a block for each page.
//
// 1. The levels become a byte a row.
// 2. The values go, one after another, to the end of the page's rows.
// 3. If some rows are null, the values move forward to their own rows.
//
// A page is not trusted. Every read goes through `Bytes` or follows a check, and every write is to the page's own rows.
#pragma once

#include "numbers.cuh"
#include "strings.cuh"

enum class ValueEncoding : u32 { PLAIN, DICTIONARY, RUN_LENGTH, DELTA, DELTA_LENGTH, DELTA_PREFIX, SPLIT };
// A page of version 1 has its levels before its values, and one of version 2 apart from them.
enum class LevelPlace : u32 { NONE, BEFORE_VALUES, APART };

// The host pairs an encoding only with the formats that it is defined for.
struct PageJob {
  const u8* levels;
  const u8* values;
  const u8* dictionary;  // Decoded.
  u8* heap;              // For strings that share prefixes.
  u8* out;
  u8* validity;  // Null unless it has levels.
  ValueFormat format;
  ValueEncoding encoding;
  LevelPlace level_place;
  u32 levels_size;
  u32 values_size;
  u32 dictionary_size;
  u32 rows;
  u32 stated_nulls;  // If the levels stand apart.
  u32 padding;
};

struct DecodeArgs {
  const PageJob* pages;
  u32* is_corrupt;
  u64* heap_sizes;  // By page.
};

union PageScratch {
  RunList list;
  PlainStrings plain;
  PrefixedStrings prefixed;
};

// The values of a page, once its levels are read.
struct PageValues {
  Bytes bytes;
  u32 count;
  bool is_good;

  DEVICE static PageValues of(const PageJob& page, RunList& list) {
    ByteCursor cursor{{page.values, page.values_size}};
    if (page.level_place == LevelPlace::NONE) return {cursor.bytes, page.rows, true};
    const bool is_apart = page.level_place == LevelPlace::APART;
    HybridRuns levels{{is_apart ? Bytes{page.levels, page.levels_size} : cursor.take(cursor.number(4))}, 1};

    u32 valid = 0;
    const auto note = [&](bool is_value, u32 row, u32 level) {
      if (is_value) valid += page.validity[row] = level;
    };
    if (!cursor.is_good || !list.for_each_value(levels, page.rows, note)) return {};
    const u32 count = list.scan.sum(valid).total;
    __syncthreads();
    return {cursor.rest(), count, !is_apart || page.rows - count == page.stated_nulls};
  }
};

DEVICE bool decode_indices(const PageJob& page, RunList& list, PageValues values, u8* out) {
  ByteCursor cursor{values.bytes};
  const u32 bits = cursor.number(1), width = page.format.width;
  if (bits > 32) return false;
  HybridRuns indices{cursor, bits};
  bool are_known = true;
  const bool is_whole = list.for_each_value(indices, values.count, [&](bool is_value, u32 index, u32 entry) {
    are_known &= entry < page.dictionary_size;
    if (!is_value || !are_known) return;
    with_unit_of(width, [&](auto unit) { copy_value<decltype(unit)>(out, index, page.dictionary, entry, width); });
  });
  return is_whole && are_known;
}

DEVICE bool decode_boolean_runs(RunList& list, PageValues values, u8* out) {
  ByteCursor cursor{values.bytes};
  HybridRuns runs{{cursor.take(cursor.number(4))}, 1};
  return cursor.is_good && list.for_each_value(runs, values.count, [&](bool is_value, u32 index, u32 value) {
    if (is_value) out[index] = value;
  });
}

// False in some thread if the page is corrupt.
DEVICE bool decode_values(const PageJob& page, PageScratch& scratch, PageValues values, u8* out) {
  const ValueFormat format = page.format;
  const StringSink sink{reinterpret_cast<String*>(out), format.stored_as == StoredAs::TEXT};
  ByteCursor cursor{values.bytes};
  switch (page.encoding) {
    case ValueEncoding::DICTIONARY: return decode_indices(page, scratch.list, values, out);
    case ValueEncoding::RUN_LENGTH: return decode_boolean_runs(scratch.list, values, out);
    case ValueEncoding::SPLIT: return decode_split_numbers(values.bytes, values.count, format, out);
    case ValueEncoding::DELTA_LENGTH:
      return decode_length_coded_strings(scratch.list, values.bytes, values.count, sink);
    case ValueEncoding::DELTA_PREFIX: return scratch.prefixed.decode(values.bytes, values.count, page.heap, sink);
    case ValueEncoding::DELTA:
      return scratch.list.for_each_delta_coded(
          cursor, values.count, 8 * format.stored_width,
          [&](u32 index, u64 value) { store_stored_integer(out + u64(index) * format.width, format, value); });
    case ValueEncoding::PLAIN: break;
  }
  if (format.stored_as == StoredAs::BIT) return decode_plain_booleans(values.bytes, values.count, out);
  if (sink.is_text || format.stored_as == StoredAs::BINARY)
    return scratch.plain.decode(values.bytes, values.count, sink);
  return decode_plain_numbers(values.bytes, values.count, format, out);
}

// A value never lies before its row, so a tile overwrites none that a later tile needs. Null rows become zeros.
template <typename Unit>
DEVICE void spread_values(const PageJob& page, RunList& list, u32 nulls) {
  const u64 units = page.format.width / sizeof(Unit);
  Unit* out = reinterpret_cast<Unit*>(page.out);
  u32 next = nulls;
  for (u32 tile = 0; tile < page.rows; tile += MAP_THREADS) {
    const u32 row = tile + threadIdx.x;
    const bool has_value = row < page.rows && page.validity[row];
    const Prefix<u64> prefix = list.scan.sum(has_value);
    for (u32 unit = 0; unit < units; ++unit) {
      const Unit value = has_value ? out[(next + prefix.before) * units + unit] : Unit{};
      __syncthreads();
      if (row < page.rows) out[row * units + unit] = value;
    }
    next += prefix.total;
  }
}

KERNEL(decode_pages, DecodeArgs, MAP_THREADS, DECODE_MIN_BLOCKS) {
  BLOCK_SHARED(PageScratch, scratch);
  const PageJob page = args.pages[blockIdx.x];
  const PageValues values = PageValues::of(page, scratch.list);
  const u32 nulls = page.rows - values.count;
  if (!values.is_good || !decode_values(page, scratch, values, page.out + u64(nulls) * page.format.width)) {
    atomicOr(args.is_corrupt, 1u);
  }
  if (!values.is_good || nulls == 0) return;
  __syncthreads();
  with_unit_of(page.format.width, [&](auto unit) { spread_values<decltype(unit)>(page, scratch.list, nulls); });
}

// For pages of strings that share prefixes, whose size no header states.
KERNEL(measure_prefixed_pages, DecodeArgs, MAP_THREADS) {
  BLOCK_SHARED(PrefixedStrings, prefixed);
  const PageJob page = args.pages[blockIdx.x];
  const PageValues values = PageValues::of(page, prefixed.list);
  const u64 size = values.is_good ? prefixed.measure(values.bytes, values.count) : ~0ull;
  if (threadIdx.x == 0) args.heap_sizes[blockIdx.x] = size;
}
