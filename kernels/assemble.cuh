// Joins the pieces in which a column was uploaded into one array.
#pragma once

#include "primitives/values.cuh"

struct Piece {
  const void* values;  // Its table of pages, if it has one. Null for a bitmap of all ones.
  const u8* heap;      // The bytes that `values` holds offsets into, if it does.
  u32 first_row;
};

// PAGE_ROWS rows of a piece of numbers or views.
struct Page {
  const void* values;
  u64 base;   // What numbers are distances from, or the address of the inline strings.
  u64 width;  // Bytes a row. With the column's own width, the values are not packed.

  DEVICE static const Page& of(const Piece& piece, u32 index) {
    return static_cast<const Page*>(piece.values)[index / PAGE_ROWS];
  }

  template <typename T>
  DEVICE T at(u32 index) const {
    return static_cast<const T*>(values)[index % PAGE_ROWS];
  }

  DEVICE u64 number(u32 index) const {
    return base + (width == 1   ? at<signed char>(index)
                   : width == 2 ? at<short>(index)
                   : width == 4 ? at<int>(index)
                                : at<long long>(index));
  }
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

template <typename Number>
DEVICE Number widen(u64 low) {
  return Number(low);
}

template <>
DEVICE uint4 widen(u64 low) {
  const u32 sign = low >> 63 ? ~0u : 0;
  return {u32(low), u32(low >> 32), sign, sign};
}

KERNEL(assemble_numbers, AssembleArgs, MAP_THREADS) {
  PieceCursor cursor(args);
  with_unit_of(args.width, [&](auto unit) {
    using Number = decltype(unit);
    for_each_item(args.rows, [&](u32 row) {
      const Piece& piece = cursor.seek(row);
      const u32 index = row - piece.first_row;
      const Page page = Page::of(piece, index);
      static_cast<Number*>(args.out)[row] =
          page.width == sizeof(Number) ? page.at<Number>(index) : widen<Number>(page.number(index));
    });
  });
}

template <typename Offset>
DEVICE String string_from_offsets(const Piece& piece, u32 index) {
  const Offset* ends = static_cast<const Offset*>(piece.values);
  const Offset start = index > 0 ? ends[index - 1] : 0;
  return string_of({piece.heap + start, u32(ends[index] - start)});
}

DEVICE String string_from_page(const Piece& piece, u32 index) {
  const Page page = Page::of(piece, index);
  if (page.width == sizeof(String)) return page.at<String>(index);
  const u32 packed = page.at<u32>(index), length = packed % (1 << PACKED_LENGTH_BITS);
  const u8* bytes = length <= INLINE_BYTES ? reinterpret_cast<const u8*>(page.base) : piece.heap;
  return string_of({bytes + (packed >> PACKED_LENGTH_BITS), length});
}

// A piece holds the 4- or 8-byte end offsets of its strings, or pages of views.
KERNEL(assemble_strings, AssembleArgs, MAP_THREADS) {
  PieceCursor cursor(args);
  for_each_item(args.rows, [&](u32 row) {
    const Piece& piece = cursor.seek(row);
    const u32 index = row - piece.first_row;
    static_cast<String*>(args.out)[row] = !is_valid(args.validity, row) ? String{}
                                          : args.width == 4             ? string_from_offsets<u32>(piece, index)
                                          : args.width == 8             ? string_from_offsets<u64>(piece, index)
                                                                        : string_from_page(piece, index);
  });
}
