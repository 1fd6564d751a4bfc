//! Chooses whether a payload column goes up, or stays on the host to be gathered there.
//!
//! Batches are uploaded as they arrive, so the choice is made on the way. A column starts on the device,
//! and moves to the host for good once its values prove to be long or shared.
//!
//! Long is over 512 bytes on average. Shared is when a copy for each row would take twice the shared bytes, and 32 more a row.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

use crate::table::column::Storage;
use crate::table::key::contains_type;
use crate::table::layout::is_device_payload;
use crate::table::size::ArraySize;

#[derive(Default)]
struct Observed {
    is_on_host: bool,
    size: ArraySize,
    /// The addresses of the views' data buffers. The builder keeps the arrays, so none is used twice.
    buffers: HashSet<usize, RandomState>,
}

pub struct Placement(Mutex<Observed>);

impl Placement {
    /// `None` for a type that always goes to the device.
    pub fn new(data_type: &DataType) -> Option<Self> {
        let is_string = |part: &DataType| {
            matches!(part, DataType::FixedSizeBinary(_)) || matches!(Storage::of(part), Some(Storage::Strings(_)))
        };
        let is_on_host = !is_device_payload(data_type);
        (is_on_host || contains_type(data_type, &is_string))
            .then(|| Self(Mutex::new(Observed { is_on_host, ..Observed::default() })))
    }

    pub fn on_host() -> Self {
        Self(Mutex::new(Observed { is_on_host: true, ..Observed::default() }))
    }

    /// Takes more of the column into account, and returns whether it is on the host.
    pub fn observe<'a>(&self, arrays: impl Iterator<Item = &'a ArrayRef>) -> bool {
        let (mut size, mut buffers) = (ArraySize::default(), Vec::new());
        // Sampling the views misses the cache, so it is done outside the lock.
        arrays.for_each(|array| {
            size.add(array, &mut |buffer| {
                buffers.push((buffer.as_ptr().addr(), buffer.len()));
                false
            });
        });
        let observed = &mut *self.0.lock();
        size.view_buffers =
            buffers.into_iter().filter(|&(address, _)| observed.buffers.insert(address)).map(|(_, len)| len).sum();
        observed.size += size;
        observed.is_on_host |= observed.size.is_better_on_host();
        observed.is_on_host
    }

    /// The column's size, if it is on the host. Samples can miss a few huge values, so the exact count
    /// of the bytes behind the views that were uploaded has the last word.
    pub fn conclude(&self, uploaded_view_bytes: usize) -> Option<ArraySize> {
        let Observed { is_on_host, mut size, .. } = *self.0.lock();
        size.viewed = size.viewed.max(uploaded_view_bytes);
        (is_on_host || size.is_better_on_host()).then_some(size)
    }
}
