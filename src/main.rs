//! The `freshet` binary. It sets up the allocators, zstd and OpenSSL, and leaves the rest to the library.

#[cfg(target_os = "linux")]
#[path = "main/zstd_size.rs"]
mod zstd_size;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    return_freed_memory();
    #[cfg(target_env = "gnu")]
    keep_trimming();
    // If librdkafka sets OpenSSL up first, it frees its state at exit, and a thread that is still using it crashes.
    openssl_sys::init();
    freshet::main()
}

/// Makes both allocators return freed memory to the system: mimalloc serves Rust, and the C library serves
/// librdkafka and SQLite. By default they keep large blocks, and with large messages the process then grows
/// to several times `memory.limit`, which counts only what is in use.
#[expect(unsafe_code)]
fn return_freed_memory() {
    /// mimalloc's `mi_option_purge_delay`, for which the bindings have no name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: these only set options, and no other thread has started.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, 0);
        #[cfg(target_env = "gnu")]
        {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
            // Each arena may keep that much free memory, and by default there are eight arenas for each core.
            let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
            libc::mallopt(libc::M_ARENA_MAX, cores.clamp(2, 4) as i32);
        }
    }
}

/// Starts a thread that returns the C library's free pages. By itself the library shrinks an arena only from
/// its top, so one small block can keep it as large as its largest burst. If the thread cannot be started,
/// the process only uses more memory, so that is not an error.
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
