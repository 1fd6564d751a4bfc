//! Copies to memory that the CPU will not read again soon.
//!
//! Transfers are bound by the host's memory. An ordinary store first reads the line that it
//! overwrites, which these do not.

/// Copies between slices of equal length.
///
/// # Safety
/// This thread calls [`fence`] before anything, itself included, reads or writes `to` again.
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};

    const LINE_BYTES: usize = 64;
    assert_eq!(to.len(), from.len());
    let head = to.as_ptr().align_offset(LINE_BYTES).min(from.len());
    let (to_head, to_rest) = to.split_at_mut(head);
    to_head.copy_from_slice(&from[..head]);
    let ((to_lines, to_tail), (from_lines, from_tail)) =
        (to_rest.as_chunks_mut::<LINE_BYTES>(), from[head..].as_chunks::<LINE_BYTES>());
    to_tail.copy_from_slice(from_tail);
    for (to, from) in to_lines.iter_mut().zip(from_lines) {
        let (to, from) = (to.as_mut_ptr().cast::<__m128i>(), from.as_ptr().cast::<__m128i>());
        for quarter in 0..LINE_BYTES / size_of::<__m128i>() {
            // SAFETY: both quarters lie within their lines, and the head left `to` aligned. The caller
            // fences before anything else touches these bytes.
            unsafe { _mm_stream_si128(to.add(quarter), _mm_loadu_si128(from.add(quarter))) };
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

/// Makes the bytes that this thread has copied visible to other threads and to the GPU.
pub fn fence() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
