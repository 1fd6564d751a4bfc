//! Frames of libzstd and of the `snap` crate, whole and damaged, beside what those libraries make of them.

use std::io::Write;

use rand::prelude::*;

use super::{Packed, Unpacking};
use crate::algorithm::testing::{damage, draw_bytes, seed_count, stream};

#[derive(Clone, Copy, Debug)]
enum Codec {
    Snappy,
    Zstd,
}

impl Codec {
    fn compress(self, random: &mut StdRng, bytes: &[u8]) -> Vec<u8> {
        let level = *[-5, 1, 3, 9, 19].choose(random).unwrap();
        match self {
            Self::Snappy => snap::raw::Encoder::new().compress_vec(bytes).unwrap(),
            Self::Zstd if random.random() => zstd::bulk::compress(bytes, level).unwrap(),
            Self::Zstd => {
                // Small blocks repeat the tables and the offsets of those before them.
                let mut encoder = zstd::Encoder::new(Vec::new(), level).unwrap();
                for piece in bytes.chunks(random.random_range(1100..9000)) {
                    encoder.write_all(piece).unwrap();
                    encoder.flush().unwrap();
                }
                encoder.finish().unwrap()
            }
        }
    }

    fn by_library(self, frame: &[u8], size: usize) -> Option<Vec<u8>> {
        let mut out = vec![0; size];
        let written = match self {
            Self::Snappy => snap::raw::Decoder::new().decompress(frame, &mut out).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(frame, &mut out).ok(),
        };
        (written == Some(size)).then_some(out)
    }

    /// Each frame comes with the size of its output. `None` if the host or the device refuses one.
    fn on_device(self, frames: &[(&[u8], usize)]) -> Option<Vec<Vec<u8>>> {
        let stream = stream();
        let mut unpacking = Unpacking::default();
        let mut buffers = Vec::new();
        for &(frame, size) in frames {
            // The input need not be aligned.
            let buffer = [&[0; 3], frame].concat();
            let packed = match self {
                Self::Snappy => Packed::snappy(&buffer, 3..buffer.len(), size),
                Self::Zstd => Packed::zstd(&buffer, 3..buffer.len(), size),
            }?;
            let (input, out) = (stream.write(&buffer).unwrap(), stream.allocate::<u8>(size).unwrap());
            unpacking.add(&packed, input.ptr(), out.ptr());
            buffers.push((input, out));
        }
        let is_corrupt = stream.filled::<u32>(1, 0).unwrap();
        // SAFETY: the buffers are the stream's, and have the frames' sizes.
        unsafe { unpacking.run(&stream, is_corrupt.ptr()) }.unwrap();
        let outputs = buffers.iter().map(|(_, out)| stream.read_many(out.ptr(), out.bytes()).unwrap());
        (stream.read::<u32>(is_corrupt.ptr()).unwrap() == 0).then(|| outputs.collect())
    }
}

fn draw_sized(random: &mut StdRng, limits: &[usize]) -> Vec<u8> {
    let limit = *limits.choose(random).unwrap();
    let size = random.random_range(1..=limit);
    draw_bytes(random, size)
}

#[test]
fn drawn_frames_come_back_whole() {
    for seed in 0..seed_count(60) {
        let random = &mut StdRng::seed_from_u64(seed);
        let inputs = [(); 3].map(|()| draw_sized(random, &[12, 300, 3000, 20_000, 20_000, 300_000]));
        for codec in [Codec::Snappy, Codec::Zstd] {
            let frames = inputs.each_ref().map(|input| codec.compress(random, input));
            let sized: Vec<_> = frames.iter().zip(&inputs).map(|(frame, input)| (&frame[..], input.len())).collect();
            assert!(codec.on_device(&sized).is_some_and(|outputs| outputs == inputs), "{codec:?}, seed {seed}");
        }
    }
}

#[test]
fn text_and_numbers_come_back_whole() {
    let random = &mut StdRng::seed_from_u64(1);
    let numbers = (0..40_000).flat_map(|_| random.random_range(0..3000i64).to_le_bytes()).collect();
    let counter = (0..40_000u32).flat_map(u32::to_le_bytes).collect();
    for input in [include_bytes!("../../../LICENSE").to_vec(), numbers, counter, vec![7; 400_000]] {
        for codec in [Codec::Snappy, Codec::Zstd, Codec::Zstd, Codec::Zstd] {
            let frame = codec.compress(random, &input);
            assert!(codec.on_device(&[(&frame, input.len())]).is_some_and(|outputs| outputs[0] == input), "{codec:?}");
        }
    }
}

#[test]
fn snappy_elements_that_the_library_never_writes_are_read() {
    // A literal with four bytes of length, a copy with four of distance, and a copy of one byte.
    let frame = [9, 63 << 2, 2, 0, 0, 0, b'a', b'b', b'c', 4 << 2 | 3, 2, 0, 0, 0, 2, 8, 0];
    assert_eq!(Codec::Snappy.on_device(&[(&frame, 9)]).unwrap(), [b"abcbcbcba"]);
}

#[test]
fn a_damaged_frame_is_refused_or_gives_what_the_library_gives() {
    let (mut accepted, mut refused) = (0, 0);
    for seed in 0..seed_count(60) {
        let random = &mut StdRng::seed_from_u64(seed);
        let input = draw_sized(random, &[100, 1500, 12_000]);
        for codec in [Codec::Snappy, Codec::Zstd] {
            let whole = codec.compress(random, &input);
            for _ in 0..20 {
                let mut frame = whole.clone();
                damage(random, &mut frame);
                if random.random_ratio(1, 10) {
                    frame.truncate(random.random_range(0..frame.len()));
                }
                match codec.on_device(&[(&frame, input.len())]) {
                    Some(mut outputs) => {
                        assert!(outputs.pop() == codec.by_library(&frame, input.len()), "{codec:?}, seed {seed}");
                        accepted += 1;
                    }
                    None => refused += 1,
                }
            }
        }
    }
    assert!(accepted > 0 && refused > accepted / 4, "{accepted} and {refused}");
}
