// Finds the repeats that Snappy and zstd encode.
//
// A compressor on a CPU learns where it saw some bytes last from a hash table, which it fills as it goes. Here
// all positions are sorted by their hash instead. The sort is stable, so each then lies next to the nearest
// earlier one with the same hash. No position depends on another, and each thread can parse a stretch of its own.
#pragma once

#include "../primitives/pairs.cuh"
#include "../primitives/values.cuh"

constexpr u32 MAX_STRETCH_MATCHES = STRETCH_BYTES / MIN_MATCH_BYTES;

struct LinkArgs {
  const u8* data;
  Pairs hashes;
  u32* distances;  // By position, how far back the nearest one with the same hash is. 0 if there is none.
  u32 size;
};

KERNEL(hash_positions, LinkArgs, MAP_THREADS) {
  for_each_item(args.size, [&](u32 position) {
    const u64 hashed = Bytes{args.data, args.size}.word_at(position) << 8 * (8 - MATCH_HASH_BYTES);
    args.hashes.keys_as<u32>()[position] = u32(hashed * 0x9e3779b97f4a7c15ull >> (64 - MATCH_HASH_BITS));
  });
}

// The hashes have been sorted.
KERNEL(link_positions, LinkArgs, MAP_THREADS) {
  const u32 *hashes = args.hashes.keys_as<u32>(), *positions = args.hashes.values;
  for_each_item(args.size, [&](u32 index) {
    const bool has_twin = index > 0 && hashes[index - 1] == hashes[index];
    args.distances[positions[index]] = has_twin ? positions[index] - positions[index - 1] : 0;
  });
}

// The part of a frame that one block of threads compresses: at most a stretch for each thread.
struct FrameBlock {
  u32 frame_start;  // Matches reach back no further.
  u32 start;
  u32 end;
};

// `length` bytes that repeat those `offset` bytes before them.
struct alignas(8) Match {
  u32 offset;
  u16 literals;  // The bytes between it and the match before, or the start of its stretch.
  u16 length;
};

struct Matches {
  const u8* data;
  const FrameBlock* blocks;
  Match* found;  // [blocks][MAX_STRETCH_MATCHES][MAP_THREADS]
  u32* counts;   // [blocks][MAP_THREADS]

  // These are all of the calling thread's stretch, which may be empty.
  DEVICE Segment stretch() const {
    const FrameBlock block = blocks[blockIdx.x];
    const u32 begin = min(block.start + threadIdx.x * STRETCH_BYTES, block.end);
    return {begin, min(begin + STRETCH_BYTES, block.end)};
  }
  DEVICE u32& count() const { return counts[blockIdx.x * MAP_THREADS + threadIdx.x]; }
  DEVICE Match& at(u32 index) const {
    return found[(blockIdx.x * MAX_STRETCH_MATCHES + index) * MAP_THREADS + threadIdx.x];
  }

  // Calls `visit(literals, match)` in order. The last call has the bytes after all matches, and a match of length 0.
  template <typename Visit>
  DEVICE void for_each(Visit visit) const {
    const Segment bytes = stretch();
    u32 position = bytes.begin;
    for (u32 index = 0, matches = count(); index <= matches; ++index) {
      const Match match = index < matches ? at(index) : Match{0, u16(bytes.end - position), 0};
      visit(Bytes{data + position, match.literals}, match);
      position += match.literals + match.length;
    }
  }
};

// What the parser needs to know of a format.
struct MatchRules {
  u32 max_offset;
  u32 literal_bits;         // About what a literal takes.
  u32 repeated_match_bits;  // The most that a match takes if it has the offset of the one before.
};

struct FindMatchesArgs {
  Matches matches;
  const u32* distances;
  MatchRules rules;
};

struct Candidate {
  u32 offset;
  u32 length;
  int saved_bits;
};

// The best match at `position` within the bytes `reach`, or one of length 0.
DEVICE Candidate best_match(const FindMatchesArgs& args, Segment reach, u32 position, u32 last_offset) {
  const Bytes ahead{args.matches.data + position, reach.end - position};
  Candidate best{};
  const auto consider = [&](u32 offset, u32 most_bits) {
    const u32 length = first_difference(ahead, {ahead.data - offset, ahead.length}, 0, ahead.length);
    const int saved_bits = int(length * args.rules.literal_bits) - int(min(MATCH_BITS + 31 - __clz(offset), most_bits));
    if (length >= MIN_MATCH_BYTES && saved_bits > best.saved_bits) best = {offset, length, saved_bits};
  };

  if (last_offset > 0) consider(last_offset, args.rules.repeated_match_bits);
  const u32 max_offset = min(position - reach.begin, args.rules.max_offset);
  for (u32 tried = 0, offset = 0; tried < MATCH_CANDIDATES && best.length < ahead.length; ++tried) {
    const u32 further = args.distances[position - offset];
    offset += further;
    if (further == 0 || offset > max_offset) break;
    if (offset != last_offset) consider(offset, ~0u);
  }
  return best;
}

KERNEL(find_matches, FindMatchesArgs, MAP_THREADS) {
  const Matches& matches = args.matches;
  const Segment stretch = matches.stretch(), reach{matches.blocks[blockIdx.x].frame_start, stretch.end};
  u32 count = 0, literals_start = stretch.begin, last_offset = 0;

  // `held` starts at the position before. It is taken unless the one here saves more. Each round of the loop
  // searches once, so that the lanes of a warp stay together.
  Candidate held{};
  for (u32 position = stretch.begin; position < stretch.end;) {
    const Candidate here = best_match(args, reach, position, last_offset);
    if (held.length == 0 || here.saved_bits > held.saved_bits) {
      held = here;
      ++position;
      continue;
    }
    u32 start = position - 1;
    position = start + held.length;
    const u32 earliest = max(literals_start, reach.begin + held.offset);
    while (start > earliest && matches.data[start - 1] == matches.data[start - 1 - held.offset]) --start;
    matches.at(count++) = {held.offset, u16(start - literals_start), u16(position - start)};
    literals_start = position;
    last_offset = held.offset;
    held = {};
  }
  matches.count() = count;
}
