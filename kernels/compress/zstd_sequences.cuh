// Turns the matches of a block into zstd's literals and sequences (RFC 8878), and counts their symbols.
// The host makes the entropy tables from those counts.
#pragma once

#include "matches.cuh"

constexpr u32 MAX_BLOCK_SEQUENCES = MAP_THREADS * MAX_STRETCH_MATCHES;

struct alignas(8) Sequence {
  u32 offset;
  u32 literals_end : 20;  // The literals of the block before its match.
  u32 length : 12;
};

// A number, as a symbol and some plain bits.
struct Coded {
  u32 symbol;
  u32 bits;
  u32 extra;

  DEVICE static Coded of(u32 symbol, u32 bits, u32 number) { return {symbol, bits, number & ((1u << bits) - 1)}; }

  // The lengths below `direct` have a symbol each. Up to four times that, each power of two has two symbols, or
  // four at first. From there on it has one, which is `bias` above its exponent.
  DEVICE static Coded length(u32 length, u32 direct, u32 bias) {
    if (length < direct) return {length, 0, 0};
    if (length >= 4 * direct) return of(bias + 31 - __clz(length), 31 - __clz(length), length);
    const u32 excess = length - direct, bits = 30 - __clz(excess | 4);
    return of(direct + 2 * (bits - 1) + (excess >> bits), bits, excess);
  }
};

// The fields of a sequence, in the order of their tables.
enum Field : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH };

struct CodedSequence {
  Coded fields[SEQUENCE_FIELDS];

  // Of zstd's three recent offsets this uses only the last, which is always that of the sequence before.
  DEVICE static CodedSequence of(const Sequence* sequences, u32 index) {
    const Sequence sequence = sequences[index], before = index > 0 ? sequences[index - 1] : Sequence{};
    const u32 literals = sequence.literals_end - before.literals_end;
    const u32 offset = literals > 0 && sequence.offset == before.offset ? 1 : sequence.offset + 3;
    const u32 offset_bits = 31 - __clz(offset);
    return {{Coded::length(literals, 16, 19), Coded::of(offset_bits, offset_bits, offset),
             Coded::length(sequence.length - 3, 32, 36)}};
  }
};

struct FieldCounts {
  u32 symbols[FSE_SYMBOLS];
};

struct SymbolCounts {
  u32 literals[256];
  FieldCounts fields[SEQUENCE_FIELDS];
  u32 extra_bits;
};

struct CollectSequencesArgs {
  Matches matches;
  u8* literals;         // As large as the data. Those of a block start where it does.
  Sequence* sequences;  // [blocks][MAX_BLOCK_SEQUENCES]
  SymbolCounts* counts;
};

struct SequenceTally {
  BlockScan<u64, MAP_THREADS> scan;
  SymbolCounts counts;
};

KERNEL(collect_sequences, CollectSequencesArgs, MAP_THREADS) {
  BLOCK_SHARED(SequenceTally, tally);
  constexpr u32 COUNTERS = sizeof(SymbolCounts) / sizeof(u32);
  u32* counters = reinterpret_cast<u32*>(&tally.counts);
  for (u32 counter = threadIdx.x; counter < COUNTERS; counter += MAP_THREADS) counters[counter] = 0;

  // One scan places both: sequences in the high half, and literals in the low half.
  u64 own = u64(args.matches.count()) << 32;
  args.matches.for_each([&](Bytes literals, Match) { own += literals.length; });
  const Prefix<u64> place = tally.scan.sum(own);

  u8* all_literals = args.literals + args.matches.blocks[blockIdx.x].start;
  Sequence* sequences = args.sequences + blockIdx.x * MAX_BLOCK_SEQUENCES;
  u32 next_literal = u32(place.before), next_sequence = u32(place.before >> 32);
  args.matches.for_each([&](Bytes literals, Match match) {
    for (u32 byte = 0; byte < literals.length; ++byte) all_literals[next_literal++] = literals.data[byte];
    if (match.length > 0) sequences[next_sequence++] = {match.offset, next_literal, match.length};
  });
  __syncthreads();

  for (u32 index = threadIdx.x; index < u32(place.total); index += MAP_THREADS) {
    atomicAdd(&tally.counts.literals[all_literals[index]], 1u);
  }
  u32 extra_bits = 0;
  for (u32 index = threadIdx.x; index < place.total >> 32; index += MAP_THREADS) {
    const CodedSequence coded = CodedSequence::of(sequences, index);
#pragma unroll
    for (u32 field = 0; field < SEQUENCE_FIELDS; ++field) {
      atomicAdd(&tally.counts.fields[field].symbols[coded.fields[field].symbol], 1u);
      extra_bits += coded.fields[field].bits;
    }
  }
  atomicAdd(&tally.counts.extra_bits, extra_bits);
  __syncthreads();

  u32* out = reinterpret_cast<u32*>(args.counts + blockIdx.x);
  for (u32 counter = threadIdx.x; counter < COUNTERS; counter += MAP_THREADS) out[counter] = counters[counter];
}
