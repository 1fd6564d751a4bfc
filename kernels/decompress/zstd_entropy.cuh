// Decodes the literals and sequences of zstd's blocks (RFC 8878), all blocks at once.
//
// Each stream is serial, and takes one lane. The host has read the headers and has checked the tables' descriptions.
#pragma once

#include "../compress/zstd_sequences.cuh"

// A stream is read from its last bit to its first.
struct CodedStream {
  u32 start;  // Within the frame.
  u32 bits;   // Without the mark at its end.
};

// The symbols' shares of the 2^log states of one field.
struct FseShares {
  u16 counts[FSE_SYMBOLS];
  u32 log;
};

struct ZstdBlock {
  const u8* frame;
  u8* literals;    // Within the frame if they are not coded.
  u64* sequences;  // With room for one more, which takes the literals after the last match.
  CodedStream literal_streams[LITERAL_STREAMS];
  CodedStream sequence_stream;
  u32 literal_stream_count;
  u32 literal_count;
  u32 sequence_count;
  u32 max_size;
  u32 recent_offsets[RECENT_OFFSETS];  // After the block. The device writes them.
  u32 huffman_log;
  u8 weights[HUFFMAN_SYMBOLS];
  FseShares shares[SEQUENCE_FIELDS];
  u32 padding;
};

struct ZstdBlockArgs {
  ZstdBlock* blocks;
  u32* is_corrupt;
  u32 block_count;
};

class BackwardBits {
 public:
  DEVICE BackwardBits(const u8* frame, CodedStream stream)
      : bytes{frame + stream.start, (stream.bits + 7) / 8}, left(stream.bits) {}

  // Makes 57 bits ready. Before the stream's start they are zeros.
  DEVICE void refill() {
    const int first = max(left - 57, 0) / 8;
    window = left > 0 ? bytes.word_at(first) << (64 - (left - 8 * first)) : 0;
  }

  DEVICE u32 peek(u32 count) const { return window >> 1 >> (63 - count); }

  DEVICE u32 take(u32 count) {
    const u32 bits = peek(count);
    window <<= count;
    left -= count;
    return bits;
  }

  DEVICE bool is_used_up() const { return left == 0; }

 private:
  Bytes bytes;
  int left;
  u64 window;  // The next bit is the highest.
};

// By the next `huffman_log` bits: the literal in the low byte, and its code's length in the high one.
struct HuffmanTables {
  u16 cells[ZSTD_BLOCKS_PER_WARP][1 << HUFFMAN_MAX_BITS];
};

// The lanes of the block's streams share the work.
DEVICE void fill_huffman_table(u16* cells, const ZstdBlock& block, u32 lane) {
  // Longer codes come first, and literals with codes of one length in their own order.
  u32 next[HUFFMAN_MAX_BITS + 2] = {};
  for (u32 literal = 0; literal < HUFFMAN_SYMBOLS; ++literal) {
    next[block.weights[literal] + 1] += (1u << block.weights[literal]) / 2;
  }
  for (u32 weight = 1; weight <= HUFFMAN_MAX_BITS; ++weight) next[weight] += next[weight - 1];
  for (u32 literal = 0; literal < HUFFMAN_SYMBOLS; ++literal) {
    const u32 weight = block.weights[literal], count = (1u << weight) / 2;
    for (u32 cell = lane; cell < count; cell += LITERAL_STREAMS) {
      cells[next[weight] + cell] = (block.huffman_log + 1 - weight) << 8 | literal;
    }
    next[weight] += count;
  }
}

KERNEL(decode_zstd_literals, ZstdBlockArgs, WARP_LANES) {
  static_assert(ZSTD_BLOCKS_PER_WARP * LITERAL_STREAMS == WARP_LANES);
  BLOCK_SHARED(HuffmanTables, tables);
  const u32 index = blockIdx.x * ZSTD_BLOCKS_PER_WARP + threadIdx.x / LITERAL_STREAMS;
  const u32 stream = threadIdx.x % LITERAL_STREAMS;
  const u32 streams = index < args.block_count ? args.blocks[index].literal_stream_count : 0;
  u16* cells = tables.cells[threadIdx.x / LITERAL_STREAMS];
  if (streams > 0) fill_huffman_table(cells, args.blocks[index], stream);
  __syncwarp();
  if (stream >= streams) return;

  const ZstdBlock& block = args.blocks[index];
  const u32 log = block.huffman_log, share = (block.literal_count + streams - 1) / streams;
  const u32 end = min((stream + 1) * share, block.literal_count);
  u8* literals = block.literals;
  BackwardBits bits(block.frame, block.literal_streams[stream]);
  for (u32 at = stream * share; at < end;) {
    bits.refill();
    for (const u32 stop = min(at + 57 / HUFFMAN_MAX_BITS, end); at < stop; ++at) {
      const u32 cell = cells[bits.peek(log)];
      bits.take(cell >> 8);
      literals[at] = cell;
    }
  }
  if (!bits.is_used_up()) atomicOr(args.is_corrupt, 1u);
}

// One field's state, and its table in shared memory.
class FseDecoder {
 public:
  // `ranks` is scratch space, with a value for each symbol.
  DEVICE FseDecoder(u16* cells, u16* ranks, const FseShares& shares) : cells(cells), log(shares.log) {
    const u32 size = 1 << log, stride = size / 2 + size / 8 + 3;
    u32 rare_start = size, state = 0;
    for (u32 symbol = 0; symbol < FSE_SYMBOLS; ++symbol) {
      const bool is_rare = shares.counts[symbol] == FSE_RARE;
      if (is_rare) cells[--rare_start] = symbol;
      ranks[symbol] = is_rare ? 1 : shares.counts[symbol];
    }
    // The stride is odd, so the walk meets every state.
    for (u32 symbol = 0; symbol < FSE_SYMBOLS; ++symbol) {
      for (u32 left = shares.counts[symbol] % FSE_RARE; left > 0; --left) {
        cells[state] = symbol;
        do state = (state + stride) & (size - 1);
        while (state >= rare_start);
      }
    }
    for (state = 0; state < size; ++state) cells[state] += ranks[cells[state]]++ * FSE_SYMBOLS;
  }

  DEVICE void start(BackwardBits& bits) { cell = cells[bits.take(log)]; }
  DEVICE u32 symbol() const { return cell % FSE_SYMBOLS; }

  DEVICE void step(BackwardBits& bits) {
    const u32 rank = cell / FSE_SYMBOLS, count = log - (31 - __clz(rank));
    cell = cells[(rank << count) - (1 << log) + bits.take(count)];
  }

 private:
  const u16* cells;
  u32 log;
  u32 cell = 0;
};

// The inverse of `Coded::length`.
DEVICE u32 read_length(BackwardBits& bits, u32 symbol, u32 direct, u32 bias) {
  if (symbol < direct) return symbol;
  if (symbol >= bias + 31 - __clz(4 * direct)) return (1u << (symbol - bias)) + bits.take(symbol - bias);
  const u32 excess = symbol - direct, count = max(excess / 2, 1u);
  return direct + ((excess - 2 * (count - 1)) << count) + bits.take(count);
}

// A block may repeat the recent offsets that it inherits, which are not known yet. So an offset is either a number
// of up to MAX_FRAME_BYTES, or stands for an inherited one less a small amount.
struct Offsets {
  u32 first, second, third;

  static constexpr u32 BITS = 28;
  static constexpr u32 IS_INHERITED = 1u << 27;
  static constexpr u32 STRIDE = 1u << 24;
  static_assert(MAX_FRAME_BYTES < IS_INHERITED);

  DEVICE static Offsets inherited() {
    return {IS_INHERITED + STRIDE - 1, IS_INHERITED + 2 * STRIDE - 1, IS_INHERITED + 3 * STRIDE - 1};
  }

  DEVICE u32 at(u32 index) const { return index == 0 ? first : index == 1 ? second : third; }

  // For the numbers that a block has inherited.
  DEVICE u32 resolve(u32 offset) const {
    return offset < IS_INHERITED ? offset : at((offset - IS_INHERITED) / STRIDE) - (STRIDE - 1 - offset % STRIDE);
  }

  // Returns the offset that a sequence's `value` stands for, and makes it the first.
  DEVICE u32 use(u32 value, bool has_literals) {
    const u32 index = value - has_literals;
    if (index == 0) return first;
    const u32 offset = value > RECENT_OFFSETS ? min(value - RECENT_OFFSETS, MAX_FRAME_BYTES)
                       : index == 3           ? max(first, 1u) - 1
                                              : at(index);
    *this = {offset, first, index == 1 ? third : second};
    return offset;
  }
};

struct DecodedSequence {
  u32 literals, length, offset;

  static constexpr u32 LENGTH_BITS = (64 - Offsets::BITS) / 2;

  DEVICE u64 packed() const { return (u64(offset) << LENGTH_BITS | length) << LENGTH_BITS | literals; }

  DEVICE static DecodedSequence of(u64 packed) {
    constexpr u32 MASK = (1 << LENGTH_BITS) - 1;
    return {u32(packed) & MASK, u32(packed >> LENGTH_BITS) & MASK, u32(packed >> 2 * LENGTH_BITS)};
  }
};

struct FseTables {
  struct {
    u16 cells[SEQUENCE_FIELDS][FSE_MAX_STATES];
    u16 ranks[FSE_SYMBOLS];
  } of_block[ZSTD_BLOCKS_PER_WARP];
};

KERNEL(decode_zstd_sequences, ZstdBlockArgs, WARP_LANES) {
  BLOCK_SHARED(FseTables, tables);
  const u32 index = blockIdx.x * ZSTD_BLOCKS_PER_WARP + threadIdx.x;
  if (threadIdx.x >= ZSTD_BLOCKS_PER_WARP || index >= args.block_count) return;
  ZstdBlock& block = args.blocks[index];
  auto& own = tables.of_block[threadIdx.x];
  u64* sequences = block.sequences;
  const u32 count = block.sequence_count;

  BackwardBits bits(block.frame, block.sequence_stream);
  Offsets recent = Offsets::inherited();
  u64 literals = 0, matched = 0;
  if (count > 0) {
    const auto decoder = [&](Field field) { return FseDecoder(own.cells[field], own.ranks, block.shares[field]); };
    FseDecoder of_literals = decoder(LITERAL_LENGTH), of_offset = decoder(OFFSET), of_match = decoder(MATCH_LENGTH);
    bits.refill();
    of_literals.start(bits);
    of_offset.start(bits);
    of_match.start(bits);
    for (u32 at = 0; at < count; ++at) {
      DecodedSequence sequence;
      bits.refill();
      const u32 offset = (1u << of_offset.symbol()) + bits.take(of_offset.symbol());
      sequence.length = 3 + read_length(bits, of_match.symbol(), 32, 36);
      bits.refill();
      sequence.literals = read_length(bits, of_literals.symbol(), 16, 19);
      sequence.offset = recent.use(offset, sequence.literals > 0);
      sequences[at] = sequence.packed();
      literals += sequence.literals;
      matched += sequence.length;
      if (at + 1 == count) break;
      of_literals.step(bits);
      of_match.step(bits);
      of_offset.step(bits);
    }
  }

  // The next kernel relies on these sums. Of a corrupt block it sees only the literals.
  if (!bits.is_used_up() || literals > block.literal_count || block.literal_count + matched > block.max_size) {
    atomicOr(args.is_corrupt, 1u);
    block.sequence_count = literals = 0;
  }
  sequences[block.sequence_count] = DecodedSequence{block.literal_count - u32(literals), 0, 0}.packed();
  for (u32 at = 0; at < RECENT_OFFSETS; ++at) block.recent_offsets[at] = recent.at(at);
}
