//! The launch plan of `kernels/presorted.cuh`.

use super::pairs::{KeyedKernel, RawPairs};
use super::tuning::MAP_THREADS;
use super::{Pairs, reduce_blocks};
use crate::device::{DevicePtr, DeviceResult, Stream};

#[repr(C)]
struct NumberInOrderArgs {
    pairs: RawPairs,
    has_descent: DevicePtr,
    count: u32,
}

const NUMBER_IN_ORDER: KeyedKernel<NumberInOrderArgs> =
    KeyedKernel::new(c"number_in_order_32", c"number_in_order_64", MAP_THREADS);

/// Whether numbered `pairs` are sorted as they are. If so, their values have been written.
pub(super) fn number_if_in_order(stream: &Stream, pairs: &mut Pairs) -> DeviceResult<bool> {
    let has_descent = stream.filled::<u32>(1, 0)?;
    let args = NumberInOrderArgs { pairs: pairs.output(), has_descent: has_descent.ptr(), count: pairs.count as u32 };
    // SAFETY: the kernel touches the `count` pairs that `pairs` has, and the flag.
    unsafe { stream.launch(NUMBER_IN_ORDER.of(pairs), reduce_blocks(pairs.count), &args) }?;
    pairs.numbered = stream.read::<u32>(has_descent.ptr())? != 0;
    Ok(!pairs.numbered)
}
