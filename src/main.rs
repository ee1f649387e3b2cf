#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    return_freed_memory();
    #[cfg(target_env = "gnu")]
    keep_trimming();
    freshet::main()
}

/// `memory.limit` counts what is in use. Left to themselves both allocators, Rust's and the C library's,
/// keep large blocks after they are freed, and with large messages that came to several times the limit.
#[expect(unsafe_code)]
fn return_freed_memory() {
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: these only set options, and no other thread has started.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, 0);
        #[cfg(target_env = "gnu")]
        {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
            // Each arena keeps that much, and in time every one of them does. The default is eight for each core.
            let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
            libc::mallopt(libc::M_ARENA_MAX, cores.clamp(2, 4) as i32);
        }
    }
}

/// By itself the C library shrinks an arena only from its top, so one small block can keep it as
/// large as the largest burst that it ever saw. Without the thread, which may be refused, that is all that happens.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn keep_trimming() {
    let trim = || {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(10));
            // SAFETY: it takes the allocator's own locks, and touches only free pages.
            unsafe { libc::malloc_trim(0) };
        }
    };
    drop(std::thread::Builder::new().name("trim".into()).spawn(trim));
}
