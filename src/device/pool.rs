//! A best-fit allocator over large regions that are costly to get, and therefore kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::quota::{Limit, Quota};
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
    fn cap(&self) -> Limit;
}

/// The regions of a pool and the gaps in them. Gaps merge within a region, never across two.
#[derive(Default)]
struct FreeList {
    regions: BTreeMap<u64, usize>,
    gaps: BTreeMap<u64, usize>,
    gaps_by_size: BTreeSet<(usize, u64)>,
    /// The regions that have held no block since the last sweep.
    idle: BTreeSet<u64>,
    /// Bytes of the regions, and of those that are being acquired.
    reserved: usize,
    used: usize,
}

impl FreeList {
    fn take(&mut self, bytes: usize) -> Option<u64> {
        let &(size, address) = self.gaps_by_size.range((bytes, 0)..).next()?;
        self.remove_gap(address);
        // The one gap of an idle region starts where it does.
        self.idle.remove(&address);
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

    fn empty_regions(&self) -> BTreeSet<u64> {
        let empty = self.regions.iter().filter(|(start, size)| self.gaps.get(start) == Some(size));
        empty.map(|(&start, _)| start).collect()
    }

    /// Removes `empty` regions, largest first, until at most `spare` bytes are free. Returns them.
    fn remove_regions(&mut self, empty: BTreeSet<u64>, spare: usize) -> Vec<u64> {
        let mut removed = Vec::new();
        let by_size: BTreeSet<_> = empty.into_iter().map(|start| (self.regions[&start], start)).collect();
        for (_, start) in by_size.into_iter().rev() {
            if self.reserved - self.used > spare {
                self.regions.remove(&start);
                self.idle.remove(&start);
                self.reserved -= self.remove_gap(start);
                removed.push(start);
            }
        }
        removed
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
    policy: Policy,
    free: Mutex<FreeList>,
}

/// How a pool grows and shrinks.
#[derive(Clone, Copy)]
pub struct Policy {
    /// With 0, each block has a region of its exact size.
    pub min_region: usize,
    /// With more bytes than this free, empty regions go at once.
    pub max_spare: usize,
    /// What sweeps leave.
    pub min_spare: usize,
}

impl Policy {
    pub const NO_POOLING: Self = Self { min_region: 0, max_spare: 0, min_spare: 0 };
}

impl Pool {
    pub fn new(regions: impl Regions + 'static, policy: Policy) -> Arc<Self> {
        Arc::new(Self { regions: Box::new(regions), policy, free: Mutex::default() })
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize, quota: &Arc<Quota>) -> DeviceResult<Block> {
        let alignment = if self.policy.min_region == 0 { ALIGNMENT } else { BLOCK_ALIGNMENT };
        let bytes = bytes.max(1).next_multiple_of(alignment);
        let cap = self.cap();
        quota.charge(bytes, cap)?;
        let address = self.find(bytes, cap).inspect_err(|_| quota.refund(bytes))?;
        Ok(Block { address, bytes, pool: Arc::clone(self), quota: Arc::clone(quota) })
    }

    pub fn cap(&self) -> Limit {
        self.regions.cap()
    }

    fn find(&self, bytes: usize, cap: Limit) -> DeviceResult<u64> {
        {
            let mut free = self.free.lock();
            if free.used + bytes > cap.bytes {
                return Err(cap.exceeded());
            }
            if let Some(address) = free.take(bytes) {
                free.used += bytes;
                return Ok(address);
            }
        }
        let roomy = match self.policy.min_region {
            0 => bytes,
            least => bytes.max(least).next_multiple_of(PAGE_BYTES),
        };
        match self.grow(bytes, roomy, cap) {
            Err(DeviceError::OutOfMemory(_)) => {
                self.trim(0);
                self.grow(bytes, bytes, cap)
            }
            result => result,
        }
    }

    /// Acquires without the lock, so that threads fault in and pin their regions side by side.
    fn grow(&self, bytes: usize, region: usize, cap: Limit) -> DeviceResult<u64> {
        let mut free = self.free.lock();
        if free.reserved + region > cap.bytes {
            return Err(cap.exceeded());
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

    /// Gives back regions that hold no block, until at most `spare` bytes are free.
    fn trim(&self, spare: usize) {
        self.release(|free| free.remove_regions(free.empty_regions(), spare));
    }

    /// Gives back the regions that have been empty since the last call.
    pub fn sweep(&self) {
        self.release(|free| {
            let removed = free.remove_regions(free.idle.clone(), self.policy.min_spare);
            free.idle = free.empty_regions();
            removed
        });
    }

    fn release(&self, remove: impl FnOnce(&mut FreeList) -> Vec<u64>) {
        let removed = remove(&mut self.free.lock());
        for address in removed {
            // SAFETY: the region has no block, and left the free list so that it gets none.
            unsafe { self.regions.release(address) };
        }
    }
}

/// Memory that goes back to its pool when dropped. Up to the pool's `max_spare`, that makes no call.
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
        let roomy = |(used, limit): (usize, usize)| used <= limit - limit / 4;
        roomy((self.pool.free.lock().used, self.pool.cap().bytes)) && roomy(self.quota.used_and_allowed())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut free = self.pool.free.lock();
        free.used -= self.bytes;
        free.put(self.address, self.bytes);
        let (spare, max_spare) = (free.reserved - free.used, self.pool.policy.max_spare);
        drop(free);
        if spare > max_spare {
            self.pool.trim(max_spare);
        }
        // Only now can whoever waits for the quota find the memory.
        self.quota.refund(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use rand::prelude::*;

    use super::*;
    use crate::device::quota::Claim;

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

        fn cap(&self) -> Limit {
            Limit { name: "the cap", bytes: self.cap }
        }
    }

    fn quota(bytes: usize) -> Arc<Quota> {
        Quota::new(bytes, Limit { name: "quota", bytes }, Claim::None)
    }

    fn exceeded(name: &'static str, bytes: usize) -> DeviceError {
        Limit { name, bytes }.exceeded()
    }

    fn pool(cap: usize) -> Arc<Pool> {
        Pool::new(
            Adjacent { next: AtomicUsize::new(REGION), cap },
            Policy { min_region: REGION, max_spare: 20 * REGION, min_spare: REGION },
        )
    }

    #[test]
    fn blocks_never_overlap_or_span_regions_and_all_come_back() {
        let (pool, quota) = (pool(usize::MAX), quota(usize::MAX));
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
        assert!(pool.free.lock().reserved <= 20 * REGION);
        pool.trim(0);
        let free = pool.free.lock();
        assert_eq!((free.used, free.reserved, free.gaps.len(), quota.used_and_allowed().0), (0, 0, 0, 0));
    }

    #[test]
    fn idle_regions_make_way_for_a_larger_block() {
        let (pool, quota) = (pool(2 * REGION), quota(usize::MAX));
        drop([pool.allocate(REGION, &quota).unwrap(), pool.allocate(REGION, &quota).unwrap()]);
        let whole = pool.allocate(2 * REGION, &quota).unwrap();
        assert_eq!(pool.allocate(1, &quota).err(), Some(exceeded("the cap", 2 * REGION)));
        assert_eq!(quota.used_and_allowed().0, whole.bytes);
    }

    #[test]
    fn sweeps_free_what_lay_idle_between_them_down_to_a_floor() {
        let (pool, quota) = (pool(usize::MAX), quota(usize::MAX));
        let allocate = |regions: usize| pool.allocate(regions * REGION, &quota).unwrap();
        let regions_after_sweep = || {
            pool.sweep();
            pool.free.lock().reserved / REGION
        };
        drop([allocate(1), allocate(1), allocate(4), allocate(8)]);
        assert_eq!(regions_after_sweep(), 14);
        drop(allocate(4));
        assert_eq!(regions_after_sweep(), 4);
        assert_eq!(regions_after_sweep(), 0);
        drop([allocate(1), allocate(1)]);
        assert_eq!([regions_after_sweep(), regions_after_sweep(), regions_after_sweep()], [2, 1, 1]);
    }

    #[test]
    fn a_quota_limits_only_its_own_blocks() {
        let (pool, small) = (pool(usize::MAX), quota(1024));
        let held = pool.allocate(1024, &small).unwrap();
        assert!(!held.leaves_headroom());
        assert_eq!(pool.allocate(1, &small).err(), Some(exceeded("quota", 1024)));
        assert!(pool.allocate(4096, &quota(usize::MAX)).unwrap().leaves_headroom());
    }
}
