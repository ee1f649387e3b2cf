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
        for (option, bytes) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 8 << 20)] {
            libc::mallopt(option, bytes);
        }
    }
}

/// The C library shrinks an arena only from its top. Kafka's clients allocate in many, and each would stay as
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
