//! The few bits that the host writes: those that describe a table.

/// First bit lowest. Zeros fill the last byte.
#[derive(Default)]
pub struct BitWriter {
    pub bytes: Vec<u8>,
    position: u32,
}

impl BitWriter {
    /// The `count` lowest bits of `value`.
    pub fn put(&mut self, value: u32, count: u32) {
        let bits = (value & ((1 << count) - 1)) << (self.position % 8);
        let first = self.position as usize / 8;
        self.position += count;
        self.bytes.resize(self.position.div_ceil(8) as usize, 0);
        self.bytes[first..].iter_mut().zip(bits.to_le_bytes()).for_each(|(byte, more)| *byte |= more);
    }
}
