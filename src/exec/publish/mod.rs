//! Keeps the files of a write out of every reader's sight until all of them are whole.
//!
//! 1. A [`Staging`] lends the writer an object store, to which it writes its files under their final names.
//! 2. The bytes really go to a hidden folder ([`local`], [`remote_folder`]), or into uploads that stay open ([`uploads`]).
//! 3. [`Staging::publish`] gives all files their names. A staging that is dropped before that removes them.
//!
//! The tasks of a cluster's write each [hand their files over](Staging::hand_over), and one more task publishes them all.

mod local;
#[cfg(feature = "ballista")]
mod remote_folder;
mod staging;
mod store;
mod target;
#[cfg(all(test, feature = "ballista"))]
mod tests;
mod uploads;

pub use self::staging::Staging;
pub use self::store::{CreateFile, WritingStore};
#[cfg(feature = "ballista")]
pub use self::target::StagedFiles;
pub use self::target::{JobId, Target};
