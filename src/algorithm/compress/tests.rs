//! The device's frames, as libzstd and the `snap` crate read them, and beside what those write.

use rand::prelude::*;

use super::*;
use crate::algorithm::testing::{draw_bytes, seed_count, stream};

/// Each frame is a prefix and the bytes after it. Returns the total sizes as Snappy and as zstd.
fn round_trip(frames: &[(&[u8], &[u8])]) -> [usize; 2] {
    let stream = stream();
    // The data need not be aligned.
    let data: Vec<u8> = [0].iter().chain(frames.iter().flat_map(|frame| frame.1)).copied().collect();
    let data = stream.write(&data).unwrap();
    let described: Vec<_> =
        frames.iter().map(|(prefix, rest)| Frame { prefix: prefix.to_vec(), device_bytes: rest.len() }).collect();
    // SAFETY: the buffer has the frames' bytes.
    let [snappy, zstd] = [compress_snappy, compress_zstd]
        .map(|compress| unsafe { compress(&stream, data.ptr().offset(1), &described) }.unwrap());

    assert!(snappy.len() == frames.len() && zstd.len() == frames.len());
    for ((snappy, zstd), (prefix, rest)) in snappy.iter().zip(&zstd).zip(frames) {
        let whole = [*prefix, *rest].concat();
        assert!(snap::raw::Decoder::new().decompress_vec(snappy).unwrap() == whole);
        assert!(::zstd::bulk::decompress(zstd, whole.len()).unwrap() == whole);
        assert!(::zstd::decode_all(&zstd[..]).unwrap() == whole);
    }
    [snappy, zstd].map(|frames| frames.iter().map(Vec::len).sum())
}

#[test]
fn drawn_frames_come_back_whole() {
    for seed in 0..seed_count(60) {
        println!("seed {seed}");
        let random = &mut StdRng::seed_from_u64(seed);
        let mut draw = |limits: &[usize]| {
            let limit = *limits.choose(random).unwrap();
            let size = random.random_range(0..=limit);
            draw_bytes(random, size)
        };
        let frames = [(); 3].map(|()| (draw(&[0, 9, 300]), draw(&[0, 12, 100, 600, 3000, 20_000])));
        round_trip(&frames.each_ref().map(|(prefix, rest)| (&prefix[..], &rest[..])));
    }
}

#[test]
fn the_limits_of_a_block_are_reached() {
    let random = &mut StdRng::seed_from_u64(1);
    let noise: Vec<u8> = (0..BLOCK_BYTES + 1).map(|_| random.random()).collect();
    // Nearly all of a block is one run of literals, and the second block repeats what lies beyond Snappy's reach.
    let far = [&noise[..BLOCK_BYTES - 2000], &[7; 2000], &noise[..BLOCK_BYTES]].concat();
    let [snappy, zstd] = round_trip(&[(&[], &far)]);
    assert!(snappy > far.len() * 9 / 10 && zstd < far.len() * 51 / 100, "{snappy} and {zstd}");

    let [snappy, zstd] = round_trip(&[(&noise, &noise[..BLOCK_BYTES]), (&[], &[0; BLOCK_BYTES])]);
    assert!(snappy < 2 * BLOCK_BYTES * 104 / 100 && zstd < 2 * BLOCK_BYTES * 101 / 100, "{snappy} and {zstd}");
}

#[test]
fn no_match_reaches_into_the_frame_before() {
    let random = &mut StdRng::seed_from_u64(2);
    let noise: Vec<u8> = (0..700).map(|_| random.random()).collect();
    assert!(round_trip(&[(&[][..], &noise[..]); 3]).iter().all(|&size| size > 3 * noise.len()));
}

#[test]
fn usual_columns_are_about_as_small_as_the_libraries_make_them() {
    let random = &mut StdRng::seed_from_u64(3);
    let strings =
        |text: &str| text.lines().flat_map(|it| [&(it.len() as u32).to_le_bytes(), it.as_bytes()].concat()).collect();
    let mut time = 1_700_000_000_000_000i64;
    let columns: [Vec<u8>; 5] = [
        (0..8000).flat_map(|_| random.random_range(0..2_000_000i64).to_le_bytes()).collect(),
        (0..8000).flat_map(|_| (f64::from(random.random_range(0..90_000)) / 100.0).to_le_bytes()).collect(),
        (0..8000)
            .map(|_| random.random_range(0..50_000))
            .flat_map(|gap| {
                time += gap;
                time.to_le_bytes()
            })
            .collect(),
        strings(&(0..2000).map(|_| format!("{:032x}\n", random.random::<u128>())).collect::<String>()),
        strings(include_str!("../../../LICENSE")),
    ];
    for (index, column) in columns.iter().enumerate() {
        let theirs =
            [snap::raw::Encoder::new().compress_vec(column).unwrap(), ::zstd::bulk::compress(column, 3).unwrap()];
        for (ours, theirs) in round_trip(&[(&[], column)]).into_iter().zip(theirs.map(|frame| frame.len())) {
            assert!(ours <= theirs + theirs / 20, "column {index}: {ours} and {theirs} bytes");
        }
    }
}
