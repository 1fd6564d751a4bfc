//! Pages: stretches of a piece's rows that are each sent in as few bytes as their values allow.
//!
//! Upload is bound by the host's memory, where a staged byte costs twice what a byte of input does.
//! A page is packed in the CPU's cache, and `kernels/assemble.cuh` unpacks it.

use bytemuck::{Pod, Zeroable};

use crate::algorithm::tuning::PAGE_ROWS;
use crate::device::{ALIGNMENT, DevicePtr, DeviceResult, StagingWriter};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Page {
    pub values: DevicePtr,
    pub base: u64,
    /// Bytes a row. With the column's own width, the values are as they came.
    pub width: u64,
}

/// What the pages of `rows` rows may need beyond their values: padding, and their table.
pub(super) fn page_overhead(rows: usize) -> usize {
    rows.div_ceil(PAGE_ROWS) * (2 * ALIGNMENT + size_of::<Page>()) + ALIGNMENT
}

/// Cuts `arrays` into pages, and has `write_page` write each, given as slices with their array's index.
///
/// Returns the address of the table of pages.
pub(super) fn write_pages<'a, T: 'a>(
    writer: &mut StagingWriter,
    arrays: impl Iterator<Item = &'a [T]>,
    mut write_page: impl FnMut(&mut StagingWriter, &[(usize, &[T])]) -> DeviceResult<Page>,
) -> DeviceResult<DevicePtr> {
    let (mut pages, mut slices, mut rows_left) = (Vec::new(), Vec::new(), PAGE_ROWS);
    for (index, mut values) in arrays.enumerate() {
        while let Some(slice) = values.split_off(..values.len().min(rows_left)).filter(|slice| !slice.is_empty()) {
            slices.push((index, slice));
            rows_left -= slice.len();
            if rows_left == 0 {
                pages.push(write_page(writer, &slices)?);
                slices.clear();
                rows_left = PAGE_ROWS;
            }
        }
    }
    if !slices.is_empty() {
        pages.push(write_page(writer, &slices)?);
    }
    let table = writer.start_section();
    writer.write(bytemuck::cast_slice(&pages))?;
    Ok(table)
}
