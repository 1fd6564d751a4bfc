// Writes the bit streams of a zstd block: four of Huffman-coded literals, and one of FSE-coded sequences.
// A decoder reads each from its end, so symbols are written last first. The host adds headers and tables.
#pragma once

#include "zstd_sequences.cuh"

// States are the numbers from 2^log up to 2^(log + 1).
struct FseTable {
  u16 states[FSE_MAX_STATES];  // Those of each symbol, ascending.
  u16 starts[FSE_SYMBOLS];     // By symbol, where they are...
  u16 weights[FSE_SYMBOLS];    // ...and how many.
  u32 log;
};

struct BlockPlan {
  const u8* raw;  // Bytes that come first, as they are: the whole block, its literals, or none.
  u32 raw_bytes;
  u32 coded_literals;
  u32 sequences;
  u32 out_start;     // A multiple of 8.
  u16 huffman[256];  // A byte's code, above its length in four bits.
  FseTable tables[SEQUENCE_FIELDS];
};

// Where each stream ends, in bytes from the block's `out_start`.
struct StreamEnds {
  u32 literals[LITERAL_STREAMS];
  u32 sequences;
};

struct ZstdStreamsArgs {
  const FrameBlock* blocks;
  const u8* literals;
  const Sequence* sequences;
  const BlockPlan* plans;
  u8* out;  // Zeroed.
  StreamEnds* ends;
};

// Up to 64 bits, first bit lowest.
struct Bits {
  u64 value;
  u32 count;

  DEVICE void append(u32 more, u32 more_count) {
    value |= u64(more) << count;
    count += more_count;
  }
};

// All threads of a block call these together, and their bits follow one another in the order of the threads.
// Threads may share a word. It starts as zeros and they only set bits, so their order in time does not matter.
struct BitWriter {
  BlockScan<u32, MAP_THREADS>& scan;
  u64* words;
  u32 position;

  DEVICE void set(u32 at, Bits bits) const {
    if (bits.count > 0) atomicOr(words + at / 64, bits.value << at % 64);
    if (at % 64 + bits.count > 64) atomicOr(words + at / 64 + 1, bits.value >> (64 - at % 64));
  }

  DEVICE void put(Bits first, Bits second = {}) {
    const Prefix<u32> counts = scan.sum(first.count + second.count);
    set(position + counts.before, first);
    set(position + counts.before + first.count, second);
    position += counts.total;
    __syncthreads();
  }

  // A set bit marks the end. Returns the bytes so far.
  DEVICE u32 end_stream() {
    if (threadIdx.x == 0) set(position, {1, 1});
    position = (position / 8 + 1) * 8;
    return position / 8;
  }
};

// One symbol's move from a state to the next: drop the low bits, until what is left numbers one of its states.
struct alignas(8) FseStep {
  u16 threshold;  // A state below it drops a bit less.
  u16 most_bits;
  int first;

  DEVICE static FseStep of(const FseTable& table, u32 symbol) {
    const u32 weight = table.weights[symbol], most_bits = table.log - (31 - __clz(weight));
    return {u16(weight << most_bits), u16(most_bits), int(table.starts[symbol]) - int(weight)};
  }

  // Leads from the state 0 to the symbol's first, and writes nothing.
  DEVICE static FseStep initial(const FseTable& table, u32 symbol) { return {0, 0, table.starts[symbol]}; }

  DEVICE u32 bits_of(u32 state) const { return most_bits - (state < threshold); }
  DEVICE u32 next(const FseTable& table, u32 state) const { return table.states[first + int(state >> bits_of(state))]; }
};

struct ZstdEncoder {
  BlockPlan plan;
  BlockScan<u32, MAP_THREADS> scan;
  // For a tile of sequences: each one's steps, and the states that they start from.
  FseStep steps[MAP_THREADS][SEQUENCE_FIELDS];
  u16 states[MAP_THREADS][SEQUENCE_FIELDS];
};

DEVICE void put_literals(BitWriter& writer, const u16* huffman, Bytes literals) {
  constexpr u32 ITEMS = 64 / HUFFMAN_MAX_BITS;
  for (u32 done = 0; done < literals.length; done += MAP_THREADS * ITEMS) {
    Bits bits{};
#pragma unroll
    for (u32 item = 0; item < ITEMS; ++item) {
      const u32 from_end = done + threadIdx.x * ITEMS + item;
      const u32 code = from_end < literals.length ? huffman[literals.data[literals.length - 1 - from_end]] : 0;
      bits.append(code >> 4, code & 15);
    }
    writer.put(bits);
  }
}

// Each state depends on the one before, so one thread follows the states of each field through a tile.
// All else is done by a thread for each sequence.
DEVICE void put_sequences(BitWriter& writer, ZstdEncoder& encoder, const Sequence* sequences) {
  const FseTable* tables = encoder.plan.tables;
  const u32 count = encoder.plan.sequences;
  u32 state = 0;
  for (u32 done = 0; done < count; done += MAP_THREADS) {
    const u32 tile = min(count - done, MAP_THREADS), from_end = done + threadIdx.x;
    FseStep* steps = encoder.steps[threadIdx.x];
    CodedSequence coded{};
    if (threadIdx.x < tile) {
      coded = CodedSequence::of(sequences, count - 1 - from_end);
#pragma unroll
      for (u32 field = 0; field < SEQUENCE_FIELDS; ++field) {
        const u32 symbol = coded.fields[field].symbol;
        steps[field] = from_end == 0 ? FseStep::initial(tables[field], symbol) : FseStep::of(tables[field], symbol);
      }
    }
    __syncthreads();
    if (const u32 field = threadIdx.x; field < SEQUENCE_FIELDS) {
#pragma unroll 8
      for (u32 item = 0; item < tile; ++item) {
        encoder.states[item][field] = u16(state);
        state = encoder.steps[item][field].next(tables[field], state);
      }
    }
    __syncthreads();

    Bits of_states{}, extra{};
    const auto append_state = [&](Field field) {
      const u32 left = encoder.states[threadIdx.x][field], bits = steps[field].bits_of(left);
      of_states.append(left & ((1u << bits) - 1), bits);
    };
    const auto append_extra = [&](Field field) { extra.append(coded.fields[field].extra, coded.fields[field].bits); };
    if (threadIdx.x < tile) {
      append_state(OFFSET), append_state(MATCH_LENGTH), append_state(LITERAL_LENGTH);
      append_extra(LITERAL_LENGTH), append_extra(MATCH_LENGTH), append_extra(OFFSET);
    }
    writer.put(of_states, extra);
  }

  // The decoder starts from the last states, and reads them in the order of the tables.
  for (u32 field = SEQUENCE_FIELDS; field-- > 0; writer.position += tables[field].log) {
    if (threadIdx.x == field) writer.set(writer.position, {state - (1u << tables[field].log), tables[field].log});
  }
}

KERNEL(write_zstd_streams, ZstdStreamsArgs, MAP_THREADS) {
  BLOCK_SHARED(ZstdEncoder, encoder);
  for (u32 word = threadIdx.x; word < sizeof(BlockPlan) / sizeof(u32); word += MAP_THREADS) {
    reinterpret_cast<u32*>(&encoder.plan)[word] = reinterpret_cast<const u32*>(args.plans + blockIdx.x)[word];
  }
  __syncthreads();
  const BlockPlan& plan = encoder.plan;

  BitWriter writer{encoder.scan, reinterpret_cast<u64*>(args.out + plan.out_start), 8 * plan.raw_bytes};
  for (u32 word = threadIdx.x; 8 * word < plan.raw_bytes; word += MAP_THREADS) {
    writer.set(64 * word, {Bytes{plan.raw, plan.raw_bytes}.word_at(8 * word), 64});
  }

  StreamEnds ends;
  const u8* literals = args.literals + args.blocks[blockIdx.x].start;
  const u32 share = (plan.coded_literals + LITERAL_STREAMS - 1) / LITERAL_STREAMS;
#pragma unroll
  for (u32 stream = 0; stream < LITERAL_STREAMS; ++stream) {
    put_literals(writer, plan.huffman, {literals + stream * share, min(share, plan.coded_literals - stream * share)});
    ends.literals[stream] = share > 0 ? writer.end_stream() : plan.raw_bytes;
  }
  if (plan.sequences > 0) put_sequences(writer, encoder, args.sequences + blockIdx.x * MAX_BLOCK_SEQUENCES);
  ends.sequences = plan.sequences > 0 ? writer.end_stream() : writer.position / 8;
  if (threadIdx.x == 0) args.ends[blockIdx.x] = ends;
}
