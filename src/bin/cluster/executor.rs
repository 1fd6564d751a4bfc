//! Ballista's executor, with its flags, sorting on the host's GPU if it has one.

#[expect(dead_code, reason = "the other role is the other program's")]
mod roles;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ballista_core::error::Result<()> {
    roles::executor()
}
