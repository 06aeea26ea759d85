//! Gives back memory that the process no longer needs. Off Linux with glibc, none of this does anything.

use std::time::Duration;

/// How soon the heap shrinks again after a storm.
const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// Sets the allocator up. Call it before any thread is started.
pub fn configure() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no other thread is allocating yet.
    #[allow(unsafe_code)]
    unsafe {
        // With an arena for each thread, one cannot reuse what another has freed.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Left alone, this rises with the first large reply, and later ones then fragment the heap.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Returns the heap's free pages, which glibc would otherwise keep for as long as the process runs.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it may be called at any time, with any argument.
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Trims the heap now and then, for as long as this is polled.
pub async fn keep_trim() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        trim_heap();
    }
}
