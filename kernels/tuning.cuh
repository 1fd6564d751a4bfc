// Every tuning constant of the kernels. build.rs turns each `constexpr u32 NAME = number;` line into
// a Rust constant, so the launch plans and the kernels cannot disagree.
#pragma once

#include "primitives/platform.cuh"

// Element-wise kernels. Four items a thread amortise index arithmetic and still leave small inputs
// enough blocks.
constexpr u32 MAP_THREADS = 256;
constexpr u32 MAP_ITEMS = 4;

// Upload. A page is packed within the CPU's second-level cache, and is as long as a usual batch, whose
// values tend to be alike. A packed string's 32 bits hold its length, and an offset of up to 16 MiB.
constexpr u32 PAGE_ROWS = 8192;
constexpr u32 PACKED_LENGTH_BITS = 8;

// Reductions loop over their input in at most this many blocks: enough to fill the largest card,
// and few enough that the closing atomics cost nothing.
constexpr u32 REDUCE_MAX_BLOCKS = 1024;

// Scans. A thread owns consecutive items, and eight u64 items are two whole 32-byte sectors.
constexpr u32 SCAN_THREADS = 256;
constexpr u32 SCAN_ITEMS = 8;

// Radix sort. A tile writes one run a bin, and the partial sectors at each run's ends load the L2
// cache. So tiles are as large as 48 KiB of shared memory and the registers of two blocks allow.
constexpr u32 RADIX_BITS = 8;
constexpr u32 RADIX_THREADS = 384;
constexpr u32 RADIX_ITEMS_32 = 28;
constexpr u32 RADIX_ITEMS_64 = 15;
// Caps registers so that one block can rank while another waits for memory.
constexpr u32 RADIX_MIN_BLOCKS = 2;

// Loads that a thread of the histogram kernel has in flight.
constexpr u32 HISTOGRAM_ITEMS = 8;

// Bitonic sort. The more items a thread holds, the more stages need no shuffle. A tile of 64-bit
// keys and their indices fills the shared memory.
constexpr u32 BITONIC_THREADS = 256;
constexpr u32 BITONIC_ITEMS = 16;
constexpr u32 BITONIC_MIN_BLOCKS = 2;
// One for each power of two up to BITONIC_THREADS.
constexpr u32 SIZE_CLASSES = 9;

// Hybrid sort. Of a window of 2,048 keys, only 3% are its neighbours' and read twice.
constexpr u32 BUCKET_ITEMS = 8;
// A thread counts its collisions with this many samples in one byte a digit.
constexpr u32 COLLISION_PARTNERS = 128;
// Radix passes go on until a key is expected to share its bucket with at most this many. Finishing
// costs a step for each, and beyond about this a further pass is cheaper.
constexpr u32 HYBRID_BUCKET_KEYS = 24;

// Merge by rank. A key searches each other run of its group, so a merge sort takes few at a time.
constexpr u32 MERGE_MAX_FAN_IN = 32;
constexpr u32 MERGE_SORT_FAN_IN = 4;
// The pieces of split and concurrent selection, as in its paper.
constexpr u32 SPLIT_PIECES = 16;

// Sample sort. A range's number is one radix digit. With 64 samples a range, its size has a standard
// deviation of an eighth.
constexpr u32 SAMPLE_MAX_RANGES = 256;
constexpr u32 SAMPLES_PER_RANGE = 64;

// The dispatcher, for keys of more than 32 bits. Up to here, a merge sort's few launches beat a
// launch for every digit...
constexpr u32 MERGE_SORT_MAX_KEYS = 65536;
// ...and from here on, the hybrid sort saves more on most keys than its two waits for the host cost on the others.
constexpr u32 HYBRID_MIN_KEYS = 2097152;

// Learning whether the keys are in order takes a wait for the host, which only a large sort can spare.
constexpr u32 ORDER_CHECK_MIN_KEYS = 4194304;

// Radix select. 8 KiB of counters a block; three passes settle 33 bits, and one is usually enough.
constexpr u32 SELECT_BITS = 11;

// Descriptors that one launch carries in its arguments, which may not exceed 4 KiB.
constexpr u32 PACK_MAX_FIELDS = 16;
constexpr u32 GATHER_MAX_COLUMNS = 32;

// A bit for each byte value.
constexpr u32 ALPHABET_WORDS = 8;
// Finding the alphabet reads every byte. For strings of this length that costs about one round, and spares several.
constexpr u32 ALPHABET_MAX_STRING_BYTES = 256;

// Bytes that a thread compares before it checks whether another has found an earlier difference.
constexpr u32 PREFIX_SPAN_BYTES = 128;
// Threads that share the comparison of long strings when the rows alone would not fill the card.
constexpr u32 PREFIX_TARGET_THREADS = 262144;

// Window aggregates. Building the tree costs this many steps a value, and a frame at most this many
// and two for each level, of which 2^31 rows have eight.
constexpr u32 TREE_FAN_OUT = 16;

// What the search for a Parquet page's bounds has found, as bits.
constexpr u32 PAGE_HAS_BOUNDS = 1;
constexpr u32 PAGE_HAS_NAN = 2;

// Compression. A thread parses a stretch, whose end cuts a match short. At this length that costs about 1% of
// the compressed size, and a block of threads covers the largest block that zstd allows.
constexpr u32 STRETCH_BYTES = 512;
// Positions are linked by a hash of so many bytes, which is three radix digits wide...
constexpr u32 MATCH_HASH_BYTES = 5;
constexpr u32 MATCH_HASH_BITS = 24;
// ...and each tries so many earlier ones. That gives about the sizes of zstd's level 3.
constexpr u32 MATCH_CANDIDATES = 4;
constexpr u32 MIN_MATCH_BYTES = 4;
// About what a match takes, without the bits of its offset.
constexpr u32 MATCH_BITS = 10;

// Fixed by zstd's format. A field has at most 53 symbols.
constexpr u32 LITERAL_STREAMS = 4;
constexpr u32 HUFFMAN_MAX_BITS = 11;
constexpr u32 SEQUENCE_FIELDS = 3;
constexpr u32 FSE_SYMBOLS = 64;
constexpr u32 FSE_MAX_STATES = 512;
constexpr u32 HUFFMAN_SYMBOLS = 256;
constexpr u32 RECENT_OFFSETS = 3;
// The count of a symbol that is rarer than one state in the table, and still has one.
constexpr u32 FSE_RARE = 65535;

// Decompression. One block writes a whole frame, so a core is faster for a larger one.
constexpr u32 MAX_FRAME_BYTES = 16777216;
// An odd number of words, so that the threads' stretches start in different banks of the shared memory.
constexpr u32 SNAPPY_STRETCH_BYTES = 20;
// A lane for each stream of literals.
constexpr u32 ZSTD_BLOCKS_PER_WARP = 8;

// Parquet pages. A window of strings has one for each thread if they are about 30 bytes long.
constexpr u32 STRING_WINDOW_BYTES = 8192;
// Caps registers, so that other blocks work while one thread of a block walks its headers.
constexpr u32 DECODE_MIN_BLOCKS = 4;
