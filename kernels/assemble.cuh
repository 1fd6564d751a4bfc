// Joins the pieces in which a column was uploaded into one array.
#pragma once

#include "primitives/values.cuh"

struct Piece {
  const void* values;  // Null for a bitmap of all ones.
  const u8* heap;      // The bytes that `values` holds offsets into, if it does.
  u32 first_row;
};

struct AssembleArgs {
  const Piece* pieces;  // Ascending, none empty.
  const u32* validity;  // Of the whole column, for strings.
  void* out;
  u32 piece_count;
  u32 rows;
  u32 width;  // Bytes of one element of a piece.
};

// Finds the pieces of one thread's rows, which must be asked for in ascending order.
class PieceCursor {
 public:
  DEVICE explicit PieceCursor(const AssembleArgs& args)
      : piece(args.pieces - 1 +
              partition_point(1, args.piece_count,
                              [&](u32 at) { return args.pieces[at].first_row <= blockIdx.x * MAP_TILE; })),
        last(args.pieces + args.piece_count - 1) {}

  DEVICE const Piece& seek(u32 row) {
    while (piece != last && piece[1].first_row <= row) ++piece;
    return *piece;
  }

 private:
  const Piece* piece;
  const Piece* last;
};

KERNEL(assemble_bits, AssembleArgs, MAP_THREADS) {
  PieceCursor cursor(args);
  write_bitmap_tile(blockIdx.x, args.rows, static_cast<u32*>(args.out), [&](u32 row) {
    const Piece& piece = cursor.seek(row);
    return is_valid(static_cast<const u32*>(piece.values), row - piece.first_row);
  });
}

KERNEL(assemble_fixed, AssembleArgs, MAP_THREADS) {
  PieceCursor cursor(args);
  with_unit_of(args.width, [&](auto unit) {
    for_each_item(args.rows, [&](u32 row) {
      const Piece& piece = cursor.seek(row);
      copy_value<decltype(unit)>(args.out, row, piece.values, row - piece.first_row, args.width);
    });
  });
}

template <typename Offset>
DEVICE String string_from_offsets(const Piece& piece, u32 index) {
  const Offset* ends = static_cast<const Offset*>(piece.values);
  const Offset start = index > 0 ? ends[index - 1] : 0;
  const Bytes bytes{piece.heap + start, u32(ends[index] - start)};
  const u64 rest = bytes.length <= INLINE_BYTES ? bytes.word_at(4) : reinterpret_cast<u64>(bytes.data);
  return {bytes.length, u32(bytes.word_at(0)), rest};
}

// A piece holds the 4- or 8-byte end offsets of its strings, or the strings themselves.
KERNEL(assemble_strings, AssembleArgs, MAP_THREADS) {
  PieceCursor cursor(args);
  for_each_item(args.rows, [&](u32 row) {
    const Piece& piece = cursor.seek(row);
    const u32 index = row - piece.first_row;
    static_cast<String*>(args.out)[row] = !is_valid(args.validity, row) ? String{}
                                          : args.width == 4             ? string_from_offsets<u32>(piece, index)
                                          : args.width == 8 ? string_from_offsets<u64>(piece, index)
                                                            : static_cast<const String*>(piece.values)[index];
  });
}
