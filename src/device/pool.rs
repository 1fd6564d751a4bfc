//! A best-fit allocator over large regions that are costly to get, and therefore kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{ALIGNMENT, DeviceError, DeviceResult};

/// Blocks start on the boundary that CUDA's own allocator keeps, at which copies are fastest.
const BLOCK_ALIGNMENT: usize = 256;
/// The page size of the GPU, and of a huge page on the host.
pub const PAGE_BYTES: usize = 2 << 20;

/// Where a pool's regions come from.
pub trait Regions: Send + Sync {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64>;

    /// # Safety
    /// `address` came from [`Self::acquire`], and nothing uses the region any more.
    unsafe fn release(&self, address: u64);

    /// The most bytes that the pool may hold now.
    fn cap(&self) -> usize;

    /// What to call the cap in an error.
    fn cap_name(&self) -> &'static str;
}

/// One sort's share of a pool.
pub struct Quota {
    option: &'static str,
    limit: usize,
    used: AtomicUsize,
}

impl Quota {
    pub fn new(option: &'static str, limit: Option<usize>) -> Arc<Self> {
        let limit = limit.unwrap_or(usize::MAX);
        Arc::new(Self { option, limit, used: AtomicUsize::new(0) })
    }

    fn charge(&self, bytes: usize) -> DeviceResult<()> {
        let within = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        match self.used.fetch_update(Relaxed, Relaxed, within) {
            Ok(_) => Ok(()),
            Err(_) => Err(exceeded(self.option, self.limit)),
        }
    }
}

fn exceeded(limit: &str, bytes: usize) -> DeviceError {
    DeviceError::OutOfMemory(format!("{limit} ({bytes} bytes)"))
}

/// The regions of a pool and the gaps in them. Gaps merge within a region, never across two.
#[derive(Default)]
struct FreeList {
    regions: BTreeMap<u64, usize>,
    gaps: BTreeMap<u64, usize>,
    gaps_by_size: BTreeSet<(usize, u64)>,
    /// Bytes of the regions, and of those that are being acquired.
    reserved: usize,
    used: usize,
}

impl FreeList {
    fn take(&mut self, bytes: usize) -> Option<u64> {
        let &(size, address) = self.gaps_by_size.range((bytes, 0)..).next()?;
        self.remove_gap(address);
        self.insert_gap(address + bytes as u64, size - bytes);
        Some(address)
    }

    fn put(&mut self, mut address: u64, mut bytes: usize) {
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

    fn remove_empty_regions(&mut self) -> Vec<u64> {
        let empty: Vec<_> = self.regions.extract_if(.., |start, size| self.gaps.get(start) == Some(size)).collect();
        for &(address, size) in &empty {
            self.remove_gap(address);
            self.reserved -= size;
        }
        empty.into_iter().map(|(address, _)| address).collect()
    }

    fn insert_gap(&mut self, address: u64, size: usize) {
        if size > 0 {
            self.gaps.insert(address, size);
            self.gaps_by_size.insert((size, address));
        }
    }

    /// Returns the gap's size, which is 0 if none starts at `address`.
    fn remove_gap(&mut self, address: u64) -> usize {
        let size = self.gaps.remove(&address).unwrap_or(0);
        self.gaps_by_size.remove(&(size, address));
        size
    }
}

pub struct Pool {
    regions: Box<dyn Regions>,
    /// `None` gives each block a region of its exact size, and keeps none.
    min_region: Option<usize>,
    free: Mutex<FreeList>,
}

impl Pool {
    pub fn new(regions: impl Regions + 'static, min_region: Option<usize>) -> Arc<Self> {
        Arc::new(Self { regions: Box::new(regions), min_region, free: Mutex::default() })
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize, quota: &Arc<Quota>) -> DeviceResult<Block> {
        let alignment = self.min_region.map_or(ALIGNMENT, |_| BLOCK_ALIGNMENT);
        let bytes = bytes.max(1).next_multiple_of(alignment);
        quota.charge(bytes)?;
        let address = self.find(bytes).inspect_err(|_| {
            quota.used.fetch_sub(bytes, Relaxed);
        })?;
        Ok(Block { address, bytes, pool: Arc::clone(self), quota: Arc::clone(quota) })
    }

    fn find(&self, bytes: usize) -> DeviceResult<u64> {
        let cap = self.regions.cap();
        {
            let mut free = self.free.lock();
            if free.used + bytes > cap {
                return Err(exceeded(self.regions.cap_name(), cap));
            }
            if let Some(address) = free.take(bytes) {
                free.used += bytes;
                return Ok(address);
            }
        }
        let roomy = self.min_region.map_or(bytes, |least| bytes.next_multiple_of(PAGE_BYTES).max(least));
        match self.grow(bytes, roomy, cap) {
            Err(DeviceError::OutOfMemory(_)) => {
                self.trim();
                self.grow(bytes, bytes, cap)
            }
            result => result,
        }
    }

    /// Acquires without the lock, so that threads fault in and pin their regions side by side.
    fn grow(&self, bytes: usize, region: usize, cap: usize) -> DeviceResult<u64> {
        let mut free = self.free.lock();
        if free.reserved + region > cap {
            return Err(exceeded(self.regions.cap_name(), cap));
        }
        free.reserved += region;
        drop(free);

        let acquired = self.regions.acquire(region);
        let mut free = self.free.lock();
        let address = acquired.inspect_err(|_| free.reserved -= region)?;
        free.regions.insert(address, region);
        free.insert_gap(address + bytes as u64, region - bytes);
        free.used += bytes;
        Ok(address)
    }

    #[cfg(all(test, feature = "emulator"))]
    pub fn used(&self) -> usize {
        self.free.lock().used
    }

    /// Gives back every region that holds no block.
    fn trim(&self) {
        let empty = self.free.lock().remove_empty_regions();
        for address in empty {
            // SAFETY: the region has no block, and left the free list so that it gets none.
            unsafe { self.regions.release(address) };
        }
    }
}

/// Memory that goes back to its pool when dropped. With pooling on, that makes no driver call.
pub struct Block {
    address: u64,
    bytes: usize,
    pool: Arc<Pool>,
    quota: Arc<Quota>,
}

impl Block {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether a quarter of both the pool and the quota is still free.
    pub fn leaves_headroom(&self) -> bool {
        let roomy = |used: usize, limit: usize| used <= limit - limit / 4;
        roomy(self.pool.free.lock().used, self.pool.regions.cap())
            && roomy(self.quota.used.load(Relaxed), self.quota.limit)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.bytes, Relaxed);
        let mut free = self.pool.free.lock();
        free.used -= self.bytes;
        free.put(self.address, self.bytes);
        drop(free);
        if self.pool.min_region.is_none() {
            self.pool.trim();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const REGION: usize = PAGE_BYTES;

    /// Hands out adjacent regions, which is the case in which gaps must not merge.
    struct Adjacent {
        next: AtomicUsize,
        cap: usize,
    }

    impl Regions for Adjacent {
        fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
            Ok(self.next.fetch_add(bytes, Relaxed) as u64)
        }

        unsafe fn release(&self, _address: u64) {}

        fn cap(&self) -> usize {
            self.cap
        }

        fn cap_name(&self) -> &'static str {
            "the cap"
        }
    }

    fn pool(cap: usize) -> Arc<Pool> {
        Pool::new(Adjacent { next: AtomicUsize::new(REGION), cap }, Some(REGION))
    }

    #[test]
    fn blocks_never_overlap_or_span_regions_and_all_come_back() {
        let (pool, quota) = (pool(usize::MAX), Quota::new("quota", None));
        let mut random = StdRng::seed_from_u64(1);
        let mut live: Vec<Block> = Vec::new();
        for _ in 0..2000 {
            if !live.is_empty() && random.random_bool(0.48) {
                live.swap_remove(random.random_range(0..live.len()));
                continue;
            }
            let block = pool.allocate(random.random_range(0..REGION * 3 / 2), &quota).unwrap();
            let end = |block: &Block| block.address + block.bytes as u64;
            assert!(live.iter().all(|other| end(other) <= block.address || end(&block) <= other.address));
            assert_eq!(pool.free.lock().regions.range(block.address + 1..end(&block)).count(), 0);
            live.push(block);
        }
        live.clear();
        pool.trim();
        let free = pool.free.lock();
        assert_eq!((free.used, free.reserved, free.gaps.len(), quota.used.load(Relaxed)), (0, 0, 0, 0));
    }

    #[test]
    fn idle_regions_make_way_for_a_larger_block() {
        let (pool, quota) = (pool(2 * REGION), Quota::new("quota", None));
        drop([pool.allocate(REGION, &quota).unwrap(), pool.allocate(REGION, &quota).unwrap()]);
        let whole = pool.allocate(2 * REGION, &quota).unwrap();
        assert_eq!(pool.allocate(1, &quota).err(), Some(exceeded("the cap", 2 * REGION)));
        assert_eq!(quota.used.load(Relaxed), whole.bytes);
    }

    #[test]
    fn a_quota_limits_only_its_own_blocks() {
        let (pool, small) = (pool(usize::MAX), Quota::new("quota", Some(1024)));
        let held = pool.allocate(1024, &small).unwrap();
        assert!(!held.leaves_headroom());
        assert_eq!(pool.allocate(1, &small).err(), Some(exceeded("quota", 1024)));
        assert!(pool.allocate(4096, &Quota::new("other", None)).unwrap().leaves_headroom());
    }
}
