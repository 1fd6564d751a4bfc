//! Spreads a process's work over several GPUs.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::client::{GpuClient, MemoryLimits};
use super::error::DeviceResult;
use super::gpu::{DeviceChoice, Gpu};

type Members = LazyLock<Vec<DeviceChoice>, Box<dyn FnOnce() -> Vec<DeviceChoice> + Send>>;

/// The choices that stand for several devices.
static FLEETS: LazyLock<Mutex<HashMap<DeviceChoice, Arc<Members>>>> = LazyLock::new(Mutex::default);

/// From now on `choice` means any of `members`, of which there is at least one. They are listed when they are first needed.
#[cfg_attr(
    not(any(all(test, feature = "emulator"), feature = "ballista")),
    expect(dead_code, reason = "only an executor spreads its work")
)]
pub fn spread(choice: DeviceChoice, members: impl FnOnce() -> Vec<DeviceChoice> + Send + 'static) {
    FLEETS.lock().insert(choice, Arc::new(LazyLock::new(Box::new(members))));
}

/// The devices that `choice` stands for, or `None` if they have not been listed yet. Never blocks.
fn listed(choice: DeviceChoice) -> Option<Vec<DeviceChoice>> {
    FLEETS.lock().get(&choice).map_or(Some(vec![choice]), |members| LazyLock::get(members).cloned())
}

/// The device of `choice` that has the most room for another operator, or `None` while one is cold. Never blocks.
pub fn opened(choice: DeviceChoice) -> Option<DeviceResult<&'static Gpu>> {
    let members = listed(choice)?.into_iter().map(Gpu::opened);
    roomiest(members.collect::<Option<_>>()?)
}

/// The same. The first call creates CUDA contexts, which blocks for some tenths of a second each.
pub fn open(choice: DeviceChoice) -> DeviceResult<&'static Gpu> {
    let fleet = FLEETS.lock().get(&choice).cloned();
    let members = fleet.iter().flat_map(|members| members.iter().copied().map(Gpu::open));
    roomiest(members.collect()).unwrap_or_else(|| Gpu::open(choice))
}

pub fn open_client(choice: DeviceChoice, limits: MemoryLimits) -> DeviceResult<Arc<GpuClient>> {
    // Operators that start together must each see the one before.
    static CHOOSING: Mutex<()> = Mutex::new(());
    let (any, _turn) = (open(choice)?, CHOOSING.lock());
    Ok(GpuClient::new(opened(choice).unwrap_or(Ok(any))?, limits))
}

/// If none is usable, the first one's error.
fn roomiest(members: Vec<DeviceResult<&'static Gpu>>) -> Option<DeviceResult<&'static Gpu>> {
    members.into_iter().rev().max_by_key(|member| member.as_ref().ok().map(|gpu| gpu.room_for_another()))
}

#[cfg(all(test, feature = "emulator"))]
mod tests {
    use std::ptr;

    use super::*;
    use crate::algorithm::testing::gpu;
    use crate::device::faults::Faulty;
    use crate::device::{DeviceError, Workspace};

    #[test]
    fn operators_go_where_each_has_the_most_memory_and_avoid_a_lost_card() {
        let [large, small, other] = [5 << 20, 2 << 20, 2 << 20].map(|cap| Faulty::over(gpu(), cap, false));
        let (fleet, members) =
            (DeviceChoice::Ordinal(997), vec![large.2, DeviceChoice::Ordinal(996), small.2, other.2]);
        spread(fleet, || members);
        assert!(opened(fleet).is_none());
        let start = || open_client(fleet, MemoryLimits::default()).unwrap();
        let card =
            |client: &Arc<GpuClient>| [large, small, other].iter().position(|it| ptr::eq(it.1, client.gpu())).unwrap();

        let together: Vec<_> = (0..6).map(|_| start()).collect();
        assert_eq!(together.iter().map(card).collect::<Vec<_>>(), [0, 0, 1, 2, 0, 0]);
        drop(together);

        let held = Workspace::brief(&start()).allocate(4 << 20).unwrap();
        assert_eq!(card(&start()), 1);
        drop(held);

        let fault = DeviceError::Fault("a test says so".into());
        large.0.set_hook(|_, _| Err(DeviceError::Fault("a test says so".into())));
        large.1.report(&fault);
        assert_eq!(card(&start()), 1);
    }
}
