//! The bookkeeping of a best-fit allocator.

use std::collections::{BTreeMap, BTreeSet};

/// The regions of a pool and the gaps in them. Gaps merge within a region, never across two.
#[derive(Default)]
pub struct FreeList {
    regions: BTreeMap<u64, usize>,
    gaps: BTreeMap<u64, usize>,
    gaps_by_size: BTreeSet<(usize, u64)>,
    /// The regions that have held no block since the last call of [`Self::remove_idle`].
    idle: BTreeSet<u64>,
    /// The bytes of all gaps.
    free_bytes: usize,
    /// The bytes of the regions that hold no block.
    empty_bytes: usize,
}

impl FreeList {
    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    pub fn empty_bytes(&self) -> usize {
        self.empty_bytes
    }

    #[cfg(test)]
    pub fn regions(&self) -> &BTreeMap<u64, usize> {
        &self.regions
    }

    /// Adds a region whose first `taken` bytes are a block already.
    pub fn add_region(&mut self, address: u64, bytes: usize, taken: usize) {
        self.regions.insert(address, bytes);
        self.insert_gap(address + taken as u64, bytes - taken);
    }

    /// Takes a block from the smallest gap that holds it.
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let &(size, address) = self.gaps_by_size.range((bytes, 0)..).next()?;
        self.remove_gap(address);
        // An idle region is one gap, so the two have the same address.
        self.idle.remove(&address);
        self.insert_gap(address + bytes as u64, size - bytes);
        Some(address)
    }

    pub fn put(&mut self, mut address: u64, mut bytes: usize) {
        let end = address + bytes as u64;
        if !self.regions.contains_key(&end) {
            bytes += self.remove_gap(end);
        }
        if let Some((&before, &size)) = self.gaps.range(..address).next_back()
            && before + size as u64 == address
            && !self.regions.contains_key(&address)
        {
            bytes += self.remove_gap(before);
            address = before;
        }
        self.insert_gap(address, bytes);
    }

    /// Removes empty regions until at most `spare` bytes are free, and returns their addresses.
    pub fn remove_empty(&mut self, spare: usize) -> Vec<u64> {
        self.remove_regions(self.empty_regions(), spare)
    }

    /// As [`Self::remove_empty`], but only the regions that have been empty since the last call.
    pub fn remove_idle(&mut self, spare: usize) -> Vec<u64> {
        let removed = self.remove_regions(self.idle.clone(), spare);
        self.idle = self.empty_regions();
        removed
    }

    fn empty_regions(&self) -> BTreeSet<u64> {
        let empty = self.regions.iter().filter(|(start, size)| self.gaps.get(start) == Some(size));
        empty.map(|(&start, _)| start).collect()
    }

    /// The largest regions go first.
    fn remove_regions(&mut self, empty: BTreeSet<u64>, spare: usize) -> Vec<u64> {
        let mut removed = Vec::new();
        let by_size: BTreeSet<_> = empty.into_iter().map(|start| (self.regions[&start], start)).collect();
        for (_, start) in by_size.into_iter().rev() {
            if self.free_bytes > spare {
                self.remove_gap(start);
                self.regions.remove(&start);
                self.idle.remove(&start);
                removed.push(start);
            }
        }
        removed
    }

    fn insert_gap(&mut self, address: u64, size: usize) {
        if size > 0 {
            self.free_bytes += size;
            self.empty_bytes += if self.is_region(address, size) { size } else { 0 };
            self.gaps.insert(address, size);
            self.gaps_by_size.insert((size, address));
        }
    }

    /// Returns the gap's size, which is 0 if none starts at `address`.
    fn remove_gap(&mut self, address: u64) -> usize {
        let size = self.gaps.remove(&address).unwrap_or(0);
        self.free_bytes -= size;
        self.empty_bytes -= if self.is_region(address, size) { size } else { 0 };
        self.gaps_by_size.remove(&(size, address));
        size
    }

    fn is_region(&self, address: u64, size: usize) -> bool {
        self.regions.get(&address) == Some(&size)
    }
}
