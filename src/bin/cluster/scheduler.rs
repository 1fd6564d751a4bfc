//! Ballista's scheduler, with its flags, passing `gpu_sort.*` on to the executors.

#[expect(dead_code, reason = "the other role is the other program's")]
mod roles;

fn main() -> ballista_core::error::Result<()> {
    roles::scheduler()
}
