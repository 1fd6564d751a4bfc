// Every tuning constant of the kernels. build.rs turns each `constexpr u32 NAME = number;` line into
// a Rust constant, so the launch plans and the kernels cannot disagree.
#pragma once

#include "primitives/platform.cuh"

// Element-wise kernels. Four items a thread amortise index arithmetic and still leave small inputs
// enough blocks.
constexpr u32 MAP_THREADS = 256;
constexpr u32 MAP_ITEMS = 4;

// Reductions loop over their input in at most this many blocks: enough to fill the largest card,
// and few enough that the closing atomics cost nothing.
constexpr u32 REDUCE_MAX_BLOCKS = 1024;

// Scans. A thread owns consecutive items, and eight u64 items are two whole 32-byte sectors.
constexpr u32 SCAN_THREADS = 256;
constexpr u32 SCAN_ITEMS = 8;

// Radix sort. With 8-bit digits a tile writes runs of about 25 keys a bin, which still coalesce.
// A tile of 64-bit keys is the largest that fits the 48 KiB of static shared memory of every card.
constexpr u32 RADIX_BITS = 8;
constexpr u32 RADIX_THREADS = 384;
constexpr u32 RADIX_ITEMS_32 = 20;
constexpr u32 RADIX_ITEMS_64 = 15;
// Caps registers so that one block can rank while another waits for memory.
constexpr u32 RADIX_MIN_BLOCKS = 2;

// Radix select. 8 KiB of counters a block; three passes settle 33 bits, and one is usually enough.
constexpr u32 SELECT_BITS = 11;

// Descriptors that one launch carries in its arguments, which may not exceed 4 KiB.
constexpr u32 PACK_MAX_FIELDS = 16;
constexpr u32 GATHER_MAX_COLUMNS = 32;

// Bytes that a thread compares before it checks whether another has found an earlier difference.
constexpr u32 PREFIX_SPAN_BYTES = 128;
// Threads that share the comparison of long strings when the rows alone would not fill the card.
constexpr u32 PREFIX_TARGET_THREADS = 262144;
