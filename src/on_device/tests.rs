//! The calls on any test device, and the public functions where that is a GPU.

use bytemuck::Pod;
use rand::prelude::*;

use super::bindings::sealed::Key;
use super::*;
use crate::algorithm::Records;
use crate::algorithm::testing::{gpu_ordinal, stream};
use crate::device::faults::Faulty;
use crate::device::{DeviceBuffer, GpuClient, Stream, Workspace};

struct Buffer(DeviceBuffer, Records);

impl Call {
    fn put<T: Pod>(&self, values: &[T]) -> Buffer {
        let buffer = self.0.write(values).unwrap();
        let records = Records { start: buffer.ptr(), count: values.len(), bytes_each: size_of::<T>() };
        Buffer(buffer, records)
    }

    fn get<T: Pod>(&self, buffer: &Buffer) -> Vec<T> {
        self.0.read_many(buffer.0.ptr(), buffer.1.count).unwrap()
    }
}

#[track_caller]
fn assert_invalid(result: Result<(), Error>, words: &str) {
    assert!(matches!(&result, Err(Error::InvalidArgument(message)) if message.contains(words)), "{result:?}");
}

fn check_key_type<K: Key + Pod>(compare: fn(&K, &K) -> std::cmp::Ordering) {
    let call = Call(stream());
    let mut keys = vec![K::zeroed(); 5000];
    StdRng::seed_from_u64(0).fill(bytemuck::cast_slice_mut::<K, u8>(&mut keys));
    let mut order: Vec<u32> = (0..5000).collect();
    // These two end in the caller's buffers and in scratch memory.
    for algorithm in [Algorithm::Radix, Algorithm::Sample] {
        order.sort();
        let on_device = call.put(&keys);
        let values = call.put(&order);
        call.sort_pairs(K::ENCODING, on_device.1, values.1, algorithm).unwrap();
        order.sort_by(|&a, &b| compare(&keys[a as usize], &keys[b as usize]));
        assert_eq!(call.get::<u32>(&values), order);
        let expected: Vec<K> = order.iter().map(|&index| keys[index as usize]).collect();
        assert_eq!(bytemuck::cast_slice::<K, u8>(&call.get(&on_device)), bytemuck::cast_slice::<K, u8>(&expected));
    }
}

#[test]
fn every_key_type_sorts_in_place_and_keeps_its_bits() {
    check_key_type(u32::cmp);
    check_key_type(u64::cmp);
    check_key_type(i32::cmp);
    check_key_type(i64::cmp);
    check_key_type(f32::total_cmp);
    check_key_type(f64::total_cmp);
}

#[test]
fn bad_arguments_are_errors_and_change_nothing() {
    let call = Call(stream());
    let keys = call.put(&[3, -2, 1, 0]);
    let values = call.put(&[0u32, 1, 2, 3]);
    assert_invalid(
        call.sort_pairs(i32::ENCODING, keys.1, call.put(&[0u32]).1, Algorithm::Auto),
        "4 keys, but 1 values",
    );
    for offsets in [&[0u32, 3, 2, 4][..], &[0, 5], &[u32::MAX, 4], &[5]] {
        let offsets = call.put(offsets);
        assert_invalid(call.sort_segments(i32::ENCODING, keys.1, values.1, offsets.1), "segment offsets");
    }
    for offsets in [&[][..], &[1, 4], &[0, 3], &[0, 3, 2, 4]] {
        assert_invalid(call.merge(i32::ENCODING, keys.1, values.1, offsets), "run offsets");
    }
    let long = call.put(&[0u32; 4097]);
    assert_invalid(call.sort_pairs(u32::ENCODING, long.1, long.1, Algorithm::Bitonic), "at most 4096");
    assert_eq!((call.get::<i32>(&keys), call.get::<u32>(&values)), (vec![3, -2, 1, 0], vec![0, 1, 2, 3]));
}

#[test]
fn runs_that_are_not_sorted_do_not_fault() {
    let call = Call(stream());
    let keys: Vec<u32> = StdRng::seed_from_u64(0).random_iter().take(5000).collect();
    let on_device = call.put(&keys);
    let values = call.put(&keys);
    assert_eq!(call.merge(u32::ENCODING, on_device.1, values.1, &[0, 100, 3000, 5000]), Ok(()));
}

#[test]
fn records_of_any_size_are_gathered_and_indices_checked() {
    fn check<const BYTES: usize>() {
        let call = Call(stream());
        let records: Vec<[u8; BYTES]> =
            (0..300).map(|record| std::array::from_fn(|byte| (record * 7 + byte) as u8)).collect();
        let indices: Vec<u32> = (0..500).map(|index| index * 77 % 300).collect();
        let from = call.put(&records);
        let by = call.put(&indices);
        let out = call.put(&[[0; BYTES]; 500]);
        call.gather(from.1, by.1, out.1).unwrap();
        assert!(call.get::<[u8; BYTES]>(&out).into_iter().eq(indices.iter().map(|&index| records[index as usize])));
        assert_invalid(call.gather(Records { count: 299, ..from.1 }, by.1, out.1), "not below the 299 records");
        assert_invalid(call.gather(from.1, by.1, from.1), "500 indices, but room for 300");
    }
    check::<3>();
    check::<12>();
    check::<256>();
}

/// Calls each public function with buffers that `$put` makes and `$get` reads.
macro_rules! check_public_functions {
    ($stream:expr, $put:ident, $get:ident) => {
        let mut keys = $put!(&[5i64, -1, 5, 9, 0, 5]);
        let mut values = $put!(&[0u32, 1, 2, 3, 4, 5]);
        sort_segments($stream, &mut keys, &mut values, &$put!(&[0u32, 3, 6])).unwrap();
        assert_eq!($get!(values), [1, 0, 2, 4, 5, 3]);
        merge($stream, &mut keys, &mut values, &[0, 3, 6]).unwrap();
        assert_eq!($get!(values), [1, 4, 0, 2, 5, 3]);
        let mut out = $put!(&[0i64; 6]);
        gather($stream, &keys, &values, &mut out).unwrap();
        assert_eq!($get!(out), [0, 5, -1, 5, 9, 5]);
        sort_pairs($stream, &mut out, &mut values, Algorithm::Auto).unwrap();
        assert_eq!($get!(values), [0, 1, 4, 2, 3, 5]);
    };
}

#[cfg(feature = "cudarc")]
#[test]
#[ignore = "needs a GPU"]
fn cudarc_slices_on_a_gpu() {
    use cudarc::driver::{CudaContext, sys};

    let ordinal = gpu_ordinal().unwrap_or(0);
    let stream = CudaContext::new(ordinal.into()).unwrap().new_stream().unwrap();
    macro_rules! put(($values:expr) => { stream.clone_htod($values).unwrap() });
    macro_rules! get(($buffer:expr) => { stream.clone_dtoh(&$buffer).unwrap() });
    check_public_functions!(&*stream, put, get);

    // SAFETY: this is the driver's signature, and cudarc takes over the context. Its own way to make
    // one exists only for some versions of CUDA.
    let other = unsafe {
        let driver = libloading::Library::new("libcuda.so.1").unwrap();
        let mut context = std::ptr::null_mut();
        let create =
            driver.get::<unsafe extern "C" fn(*mut sys::CUcontext, u32, i32) -> i32>("cuCtxCreate_v2").unwrap();
        assert_eq!(create(&mut context, 0, ordinal.into()), 0);
        CudaContext::from_raw_context(ordinal.into(), ordinal.into(), context).unwrap().default_stream()
    };
    let mut foreign = other.clone_htod(&[1u32]).unwrap();
    let mut own = put!(&[1u32]);
    assert_invalid(sort_pairs(&*stream, &mut foreign, &mut own, Algorithm::Auto), "another context");
    assert_invalid(sort_pairs(&*other, &mut foreign, &mut own, Algorithm::Auto), "primary context");

    let mut values = put!(&[0u32]);
    other.context().bind_to_thread().unwrap();
    sort_pairs(&*stream, &mut own, &mut values, Algorithm::Auto).unwrap();
    assert_eq!(cudarc::driver::result::ctx::get_current().unwrap(), Some(other.context().cu_ctx()));
}

#[cfg(feature = "cust")]
#[test]
#[ignore = "needs a GPU"]
fn cust_buffers_on_a_gpu() {
    use cust::context::{CurrentContext, legacy};
    use cust::prelude::*;

    let ordinal = gpu_ordinal().unwrap_or(0);
    cust::init(CudaFlags::empty()).unwrap();
    let device = Device::get_device(ordinal.into()).unwrap();
    let primary = Context::new(device).unwrap();
    let stream = Stream::new(StreamFlags::DEFAULT, None).unwrap();
    macro_rules! put(($values:expr) => { DeviceBuffer::from_slice($values).unwrap() });
    macro_rules! get(($buffer:expr) => { $buffer.as_host_vec().unwrap() });
    check_public_functions!(&stream, put, get);

    let mut own = put!(&[1u32]);
    let _other = legacy::Context::create_and_push(legacy::ContextFlags::SCHED_AUTO, device).unwrap();
    let mut foreign = put!(&[1u32]);
    CurrentContext::set_current(&primary).unwrap();
    assert_invalid(sort_pairs(&stream, &mut foreign, &mut own, Algorithm::Auto), "another context");
}

#[test]
fn scratch_memory_counts_against_the_cap() {
    let (_, gpu, _) = Faulty::over(crate::algorithm::testing::gpu(), 100_000, false);
    let owner = Call(stream());
    let call = Call(Stream::new(&Workspace::brief(&GpuClient::new(gpu, Default::default()))).unwrap());
    let sort = |count: u32| {
        let numbers: Vec<u32> = (0..count).rev().collect();
        let keys = owner.put(&numbers);
        let values = owner.put(&numbers);
        call.sort_pairs(u32::ENCODING, keys.1, values.1, Algorithm::Radix)
    };
    assert_eq!(sort(1000), Ok(()));
    assert!(matches!(sort(50_000), Err(Error::Device(message)) if message.contains("device memory cap")));
}
