//! Spells out each key type as the parts that order it, and deals those out a word at a time.

use std::collections::VecDeque;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, IntervalUnit};

use super::fixed::{Encoding, KeyField, KeyPart};
use super::strings::StringKey;
use crate::algorithm::tuning::PACK_MAX_FIELDS;
use crate::device::{DevicePtr, DeviceResult, Stream};
use crate::table::column::{DeviceColumn, INLINE_BYTES, Storage};
use crate::table::key::SortKey;

const LIMB_BYTES: usize = 8;

enum Step {
    /// A part whose range has not been measured yet.
    Part {
        part: KeyPart,
        descending: bool,
    },
    /// A signed integer of several limbs.
    Wide {
        lowest: KeyPart,
        limbs: usize,
        descending: bool,
    },
    Field(KeyField),
    Strings(StringKey),
}

/// What one round, or for strings one series of rounds, sorts by.
pub enum Word {
    /// Empty if the parts that were looked at are the same in all rows.
    Fields(Vec<KeyField>),
    Strings(StringKey),
}

/// The parts of the keys that have not been sorted by yet, most significant first.
pub struct KeySteps<'a> {
    stream: &'a Stream,
    rows: usize,
    steps: VecDeque<Step>,
}

impl<'a> KeySteps<'a> {
    pub fn new(stream: &'a Stream, rows: usize) -> Self {
        Self { stream, rows, steps: VecDeque::new() }
    }

    /// Appends a key. Its column must live until the last word has been sorted by.
    pub fn push(&mut self, column: &DeviceColumn, key: &SortKey) {
        self.steps.extend(steps_of(column, column.validity_ptr(), key.options, key.merges_zeros, self.rows));
    }

    /// Appends a key whose values already say the direction, and where nulls go.
    pub fn push_encoded(&mut self, column: &DeviceColumn) {
        self.steps.extend(steps_of(column, DevicePtr::NULL, SortOptions::default(), false, self.rows));
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Takes as many fields as fit in `free_bits`, or one key of long strings.
    pub fn next_word(&mut self, mut free_bits: u32) -> DeviceResult<Word> {
        let mut fields = Vec::new();
        while free_bits > 0
            && fields.len() < PACK_MAX_FIELDS
            && let Some(step) = self.steps.pop_front()
        {
            match step {
                Step::Part { part, descending } => {
                    self.put_back(part.narrow(self.stream, self.rows, descending)?.map(Step::Field));
                }
                Step::Wide { lowest, limbs, descending } => self.split_wide(lowest, limbs, descending)?,
                Step::Field(field) => {
                    let (head, tail) = field.split(free_bits);
                    free_bits -= head.bits;
                    fields.push(head);
                    self.put_back(tail.map(Step::Field));
                }
                Step::Strings(key) if fields.is_empty() => return Ok(Word::Strings(key)),
                Step::Strings(_) => {
                    self.steps.push_front(step);
                    break;
                }
            }
        }
        Ok(Word::Fields(fields))
    }

    fn put_back(&mut self, step: Option<Step>) {
        if let Some(step) = step {
            self.steps.push_front(step);
        }
    }

    /// Drops top limbs that only repeat the sign. Otherwise small decimals of both signs would
    /// fill every limb.
    fn split_wide(&mut self, lowest: KeyPart, limbs: usize, descending: bool) -> DeviceResult<()> {
        let limb =
            |index: usize, encoding| KeyPart { values: lowest.values.offset(index * LIMB_BYTES), encoding, ..lowest };
        let mut top = limbs - 1;
        while top > 0 && limb(top, Encoding::SignFill).is_all_zero(self.stream, self.rows)? {
            top -= 1;
        }
        for index in 0..=top {
            let encoding = if index == top { Encoding::Signed } else { Encoding::Unsigned };
            self.steps.push_front(Step::Part { part: limb(index, encoding), descending });
        }
        Ok(())
    }
}

fn steps_of(
    column: &DeviceColumn,
    validity: DevicePtr,
    options: SortOptions,
    merges_zeros: bool,
    rows: usize,
) -> Vec<Step> {
    use Encoding::{Bit, Bytes, Float, FloatWithOneZero, Signed, Unsigned};

    let descending = options.descending;
    let stride = column.storage.stride();
    let part = |offset: usize, bytes: usize, encoding| KeyPart {
        values: column.values.ptr().offset(offset),
        validity,
        stride: stride as u32,
        bytes: bytes as u32,
        encoding,
    };
    let step = |offset, bytes, encoding| Step::Part { part: part(offset, bytes, encoding), descending };

    let mut steps = Vec::new();
    if validity != DevicePtr::NULL {
        // A valid row has a 1, and DESC does not move nulls.
        let part = KeyPart { values: validity, encoding: Bit, ..KeyPart::default() };
        steps.push(Step::Part { part, descending: !options.nulls_first });
    }
    match (column.storage, &column.data_type) {
        (Storage::Bits, _) => steps.push(step(0, 0, Bit)),
        // Inline strings are padded with zeros, so only their length tells "a" from "a\0".
        (Storage::Strings(_), _) if column.longest <= INLINE_BYTES => {
            steps.extend([step(4, 8, Bytes), step(12, 4, Bytes), step(0, 4, Unsigned)]);
        }
        (Storage::Strings(_), _) => {
            steps.push(Step::Strings(StringKey {
                strings: column.values.ptr(),
                rows,
                longest: column.longest,
                descending,
            }));
        }
        (Storage::Fixed(0), _) => {}
        (_, DataType::FixedSizeBinary(_)) => {
            let offsets = (0..stride).step_by(LIMB_BYTES);
            steps.extend(offsets.map(|offset| step(offset, LIMB_BYTES.min(stride - offset), Bytes)));
        }
        (_, DataType::Interval(IntervalUnit::DayTime)) => steps.extend([step(0, 4, Signed), step(4, 4, Signed)]),
        (_, DataType::Interval(IntervalUnit::MonthDayNano)) => {
            steps.extend([step(0, 4, Signed), step(4, 4, Signed), step(8, 8, Signed)]);
        }
        _ if stride > LIMB_BYTES => {
            steps.push(Step::Wide { lowest: part(0, LIMB_BYTES, Unsigned), limbs: stride / LIMB_BYTES, descending });
        }
        _ if merges_zeros => steps.push(step(0, stride, FloatWithOneZero)),
        (_, data_type) if data_type.is_floating() => steps.push(step(0, stride, Float)),
        (_, data_type) if data_type.is_unsigned_integer() => steps.push(step(0, stride, Unsigned)),
        _ => steps.push(step(0, stride, Signed)),
    }
    steps
}
