//! Hands out blocks of large regions, which are slow to get from the driver and are therefore kept.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::address::ALIGNMENT;
use super::budget::{Budget, Reservation, Tenure, leaves_headroom};
use super::caps::Cap;
use super::error::{DeviceError, DeviceResult};
use super::free_list::FreeList;

/// Blocks start on the boundary that CUDA's own allocator keeps, at which copies are fastest.
const BLOCK_ALIGNMENT: usize = 256;
/// The page size of the GPU, and of a huge page on the host.
pub const PAGE_BYTES: usize = 2 << 20;

/// A thread waits for the region that another is acquiring if that holds so many blocks of its size.
const MIN_BLOCKS_TO_SHARE: usize = 4;

/// Pools of different GPUs share a cap, so one may need another to give up its empty regions.
static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());

/// Where a pool's regions come from.
pub trait RegionSource: Send + Sync {
    fn acquire(&self, bytes: usize) -> DeviceResult<u64>;

    /// # Safety
    /// `address` came from [`Self::acquire`], and nothing uses the region any more.
    unsafe fn release(&self, address: u64);
}

/// How a pool grows and shrinks.
#[derive(Clone, Copy)]
pub struct Policy {
    /// The usual size of a region. With 0, each block has a region of its exact size.
    pub region: usize,
    /// A region is smaller where it would otherwise hold more than this many of the block that it is made for.
    pub max_blocks: usize,
    /// While more bytes than this are free, empty regions are released at once.
    pub max_spare: usize,
    /// The free bytes that a sweep leaves.
    pub min_spare: usize,
}

impl Policy {
    pub const NO_POOLING: Self = Self { region: 0, max_blocks: 1, max_spare: 0, min_spare: 0 };
}

pub struct Pool {
    source: Box<dyn RegionSource>,
    policy: Policy,
    cap: Cap,
    free: Mutex<FreeList>,
    /// Held while a region is acquired that will serve several threads.
    growing: Mutex<()>,
    /// What each region takes of the cap, by its address.
    reservations: Mutex<HashMap<u64, Reservation>>,
}

impl Pool {
    pub fn new(source: impl RegionSource + 'static, policy: Policy, cap: Cap) -> Arc<Self> {
        let (free, growing, reservations) = Default::default();
        let pool = Arc::new(Self { source: Box::new(source), policy, cap, free, growing, reservations });
        POOLS.lock().push(Arc::downgrade(&pool));
        pool
    }

    /// The budget of all blocks. The budgets that [`Self::allocate`] takes descend from it.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.cap.blocks
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize, budget: &Arc<Budget>, tenure: Tenure) -> DeviceResult<Block> {
        let alignment = if self.policy.region == 0 { ALIGNMENT } else { BLOCK_ALIGNMENT };
        let bytes = bytes.max(1).next_multiple_of(alignment);
        let reservation = budget.try_reserve(bytes, tenure)?;
        let reused = self.free.lock().take(bytes);
        let address = reused.map_or_else(|| self.grow(bytes), Ok)?;
        Ok(Block { address, bytes, pool: Arc::clone(self), reservation })
    }

    /// Returns a block after the free list had none.
    fn grow(&self, bytes: usize) -> DeviceResult<u64> {
        let preferred = match self.policy.region {
            0 => bytes,
            usual => usual.min(bytes.saturating_mul(self.policy.max_blocks)).max(bytes).next_multiple_of(PAGE_BYTES),
        };
        // Threads that start together all miss. For small blocks, one new region serves them all.
        let turn = (preferred / bytes >= MIN_BLOCKS_TO_SHARE).then(|| self.growing.lock());
        if let Some(address) = turn.as_ref().and_then(|_| self.free.lock().take(bytes)) {
            return Ok(address);
        }
        match self.add_region(preferred, bytes) {
            Err(DeviceError::OutOfMemory(_)) => {
                self.pools_under_the_cap().for_each(|pool| pool.release(|free| free.remove_empty(0)));
                self.add_region(bytes, bytes)
            }
            result => result,
        }
    }

    /// This pool is among them.
    fn pools_under_the_cap(&self) -> impl Iterator<Item = Arc<Self>> {
        let pools: Vec<_> = POOLS.lock().iter().filter_map(Weak::upgrade).collect();
        pools.into_iter().filter(|pool| ptr::eq(pool.cap.regions.root(), self.cap.regions.root()))
    }

    /// Whether the regions that hold blocks leave headroom under the cap. Their gaps may be too small to use, so they count whole.
    fn has_headroom(&self) -> bool {
        let regions = self.cap.regions.root();
        let empty = self.pools_under_the_cap().map(|pool| pool.free.lock().empty_bytes()).sum();
        leaves_headroom(regions.reserved().saturating_sub(empty), regions.limit().bytes)
    }

    /// Threads may acquire regions side by side, since faulting them in and pinning them takes milliseconds.
    fn add_region(&self, bytes: usize, block_bytes: usize) -> DeviceResult<u64> {
        let reservation = self.cap.regions.try_reserve(bytes, Tenure::Brief)?;
        let address = self.source.acquire(bytes)?;
        self.reservations.lock().insert(address, reservation);
        self.free.lock().add_region(address, bytes, block_bytes);
        Ok(address)
    }

    /// Releases the regions that have been empty since the last call.
    pub fn sweep(&self) {
        self.release(|free| free.remove_idle(self.policy.min_spare));
    }

    fn release(&self, remove: impl FnOnce(&mut FreeList) -> Vec<u64>) {
        let removed = remove(&mut self.free.lock());
        for address in removed {
            // Taken out first, because the driver may give the address to another thread at once.
            let _counted_until_released = self.reservations.lock().remove(&address);
            // SAFETY: the region has no block, and has left the free list, so it gets none.
            unsafe { self.source.release(address) };
        }
    }

    /// The bytes of all regions.
    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        self.free.lock().regions().values().sum()
    }

    /// The bytes of all blocks.
    #[cfg(test)]
    pub fn used_bytes(&self) -> usize {
        let free = self.free.lock();
        free.regions().values().sum::<usize>() - free.free_bytes()
    }
}

/// Memory that goes back to its pool when dropped. That calls the driver only past [`Policy::max_spare`].
pub struct Block {
    address: u64,
    bytes: usize,
    pool: Arc<Pool>,
    /// Dropped after the block has gone back, so that whoever waits for the budget finds the memory.
    reservation: Reservation,
}

impl Block {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether a quarter of its pool's cap, and of every budget that it counts in, is still free.
    pub fn leaves_headroom(&self) -> bool {
        self.reservation.budget().has_headroom() && self.pool.has_headroom()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let max_spare = self.pool.policy.max_spare;
        self.pool.release(|free| {
            free.put(self.address, self.bytes);
            if free.free_bytes() > max_spare { free.remove_empty(max_spare) } else { Vec::new() }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use rand::prelude::*;

    use super::*;
    use crate::device::budget::Limit;

    const REGION: usize = PAGE_BYTES;

    /// Hands out adjacent regions, which is the case in which gaps must not merge.
    struct Adjacent(AtomicUsize);

    impl RegionSource for Adjacent {
        fn acquire(&self, bytes: usize) -> DeviceResult<u64> {
            Ok(self.0.fetch_add(bytes, Relaxed) as u64)
        }

        unsafe fn release(&self, _address: u64) {}
    }

    fn pool(cap: Cap) -> Arc<Pool> {
        Pool::new(
            Adjacent(REGION.into()),
            Policy { region: REGION, max_blocks: usize::MAX, max_spare: 20 * REGION, min_spare: REGION },
            cap,
        )
    }

    fn allocate(pool: &Arc<Pool>, bytes: usize) -> DeviceResult<Block> {
        pool.allocate(bytes, pool.budget(), Tenure::Brief)
    }

    #[test]
    fn blocks_never_overlap_or_span_regions_and_all_come_back() {
        let pool = pool(Cap::none());
        let mut random = StdRng::seed_from_u64(1);
        let mut live: Vec<Block> = Vec::new();
        for _ in 0..2000 {
            if !live.is_empty() && random.random_bool(0.48) {
                live.swap_remove(random.random_range(0..live.len()));
                continue;
            }
            let block = allocate(&pool, random.random_range(0..REGION * 3 / 2)).unwrap();
            let end = |block: &Block| block.address + block.bytes as u64;
            assert!(live.iter().all(|other| end(other) <= block.address || end(&block) <= other.address));
            assert_eq!(pool.free.lock().regions().range(block.address + 1..end(&block)).count(), 0);
            live.push(block);
        }
        live.clear();
        assert!(pool.held_bytes() <= 20 * REGION && pool.used_bytes() == 0);
        let empty = pool.free.lock().empty_bytes();
        assert_eq!(empty, pool.held_bytes());
        pool.release(|free| free.remove_empty(0));
        assert_eq!([pool.held_bytes(), pool.cap.blocks.reserved(), pool.cap.regions.reserved()], [0; 3]);
    }

    #[test]
    fn empty_regions_of_any_pool_under_the_cap_make_way_for_a_larger_block() {
        const LIMIT: Limit = Limit { name: "the cap", bytes: 2 * REGION };
        let process = Cap::new(None, || LIMIT);
        let [first, second] = [(); 2].map(|()| pool(Cap::new(Some(&process), || Limit::NONE)));
        drop([allocate(&first, REGION).unwrap(), allocate(&second, REGION).unwrap()]);
        let _whole = allocate(&first, 2 * REGION).unwrap();
        assert_eq!((first.held_bytes(), second.held_bytes()), (2 * REGION, 0));
        assert_eq!(allocate(&second, 1).err(), Some(LIMIT.exceeded()));
    }

    #[test]
    fn blocks_of_any_size_that_are_kept_while_there_is_headroom_leave_room_for_more() {
        for hundredths in [10, 34, 50, 51, 63, 74, 100, 130] {
            let process = Cap::new(None, || Limit { name: "the cap", bytes: 16 * REGION });
            let [idle, busy] = [(); 2].map(|()| pool(process.clone()));
            drop(allocate(&idle, 8 * REGION).unwrap());
            let blocks = std::iter::repeat_with(|| allocate(&busy, REGION * hundredths / 100).unwrap());
            let _kept: Vec<_> = blocks.take_while(Block::leaves_headroom).collect();
            let empty = busy.free.lock().empty_bytes();
            assert!((10 * REGION..=12 * REGION).contains(&(busy.held_bytes() - empty)), "{hundredths}");
            assert!(allocate(&busy, 4 * REGION).is_ok(), "{hundredths}");
        }
    }

    #[test]
    fn sweeps_free_what_lay_idle_between_them_down_to_a_floor() {
        let pool = pool(Cap::none());
        let allocate = |regions: usize| allocate(&pool, regions * REGION).unwrap();
        let regions_after_sweep = || {
            pool.sweep();
            pool.held_bytes() / REGION
        };
        drop([allocate(1), allocate(1), allocate(4), allocate(8)]);
        assert_eq!(regions_after_sweep(), 14);
        drop(allocate(4));
        assert_eq!(regions_after_sweep(), 4);
        assert_eq!(regions_after_sweep(), 0);
        drop([allocate(1), allocate(1)]);
        assert_eq!([regions_after_sweep(), regions_after_sweep(), regions_after_sweep()], [2, 1, 1]);
    }
}
