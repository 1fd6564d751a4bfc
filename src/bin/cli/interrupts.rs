//! Turns SIGINT and SIGTERM into a cancelled statement, so that the shell leaves no files behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io, thread};

use datafusion::prelude::SessionContext;
use futures::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::leftovers::Leftovers;

#[derive(Default)]
pub struct Interrupts {
    /// Invariant: a signal that ends the shell never releases the lock, so no further statement starts.
    running: Mutex<Option<(AbortHandle, Leftovers)>>,
    /// At the prompt, the shell outlives a SIGINT.
    pub has_prompt: AtomicBool,
}

impl Interrupts {
    /// A thread of its own listens, since the shell's may be blocked on a pipe.
    pub fn listen(session: &SessionContext) -> io::Result<Arc<Self>> {
        let (interrupts, is_ending) = (Arc::new(Self::default()), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            // Whoever signals twice does not want to wait.
            register_conditional_default(signal, Arc::clone(&is_ending))?;
        }
        let (mut signals, this, state) =
            (Signals::new([SIGINT, SIGTERM])?, Arc::clone(&interrupts), session.state_weak_ref());
        thread::spawn(move || {
            for signal in signals.forever() {
                is_ending.store(signal != SIGINT || !this.has_prompt.load(Relaxed), Relaxed);
                let running = this.running.lock();
                if let Some((statement, leftovers)) = running.as_ref() {
                    statement.abort();
                    leftovers.wait_until_gone();
                }
                if is_ending.load(Relaxed) {
                    let folders = state.upgrade().map(|state| state.read().runtime_env().disk_manager.temp_dir_paths());
                    folders.iter().flatten().for_each(|spill_folder| _ = fs::remove_dir_all(spill_folder));
                    // The caller must see the signal as the cause, or a script's loop would go on.
                    let _ = emulate_default_handler(signal);
                }
            }
        });
        Ok(interrupts)
    }

    /// `None` if the statement was cancelled, and has cleaned up.
    pub async fn run<T>(&self, session: &SessionContext, statement: impl Future<Output = T>) -> Option<T> {
        let (statement, handle) = abortable(statement);
        *self.running.lock() = Some((handle, Leftovers::before_query(session.runtime_env())));
        let outcome = statement.await;
        *self.running.lock() = None;
        outcome.ok()
    }
}
