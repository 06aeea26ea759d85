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

/// Trims the heap, and unmaps the binary's pages, most of which only start-up needs: the WASM compiler, relocations and
/// set-up code. They stay in the page cache, from where those that are used again come back without I/O.
pub fn shed_start_up() {
    trim_heap();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let (Ok(maps), Ok(binary)) = (std::fs::read_to_string("/proc/self/smaps"), std::env::current_exe()) {
        for range in pristine(&maps, &binary.to_string_lossy()) {
            // SAFETY: the range is read-only and has no page that differs from its file, so it reads the same afterwards.
            #[allow(unsafe_code)]
            unsafe {
                libc::madvise(range.start as *mut libc::c_void, range.len(), libc::MADV_DONTNEED);
            }
        }
    }
}

/// The read-only mappings of `file` that were never written, by the text of `/proc/PID/smaps`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn pristine(maps: &str, file: &str) -> Vec<std::ops::Range<usize>> {
    let ends = maps.split_inclusive("VmFlags:");
    let found = ends.filter_map(|mapping| {
        let (span, rest) = mapping.lines().find(|line| line.ends_with(file))?.split_once(' ')?;
        let none = |key| mapping.lines().any(|line| line.split_whitespace().eq([key, "0", "kB"]));
        let (start, end) = span.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (rest.starts_with("r-") && none("Anonymous:") && none("Swap:")).then_some(range)
    });
    found.collect()
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    #[test]
    fn pages_that_were_relocated_or_may_be_written_are_kept() {
        let mapping = |head: &str, anonymous: u32, swap: u32| {
            format!("{head}\nRss: 8 kB\nAnonymous:   {anonymous} kB\nSwap:   {swap} kB\nVmFlags: rd mr\n")
        };
        let maps = [
            mapping("1000-2000 r--p 0 fe:00 7 /bin/ebbtide", 0, 0),
            mapping("2000-3000 r-xp 0 fe:00 7 /bin/ebbtide", 0, 0),
            mapping("3000-4000 r--p 0 fe:00 7 /bin/ebbtide", 4, 0),
            mapping("4000-5000 r--p 0 fe:00 7 /bin/ebbtide", 0, 4),
            mapping("5000-6000 rw-p 0 fe:00 7 /bin/ebbtide", 0, 0),
            mapping("6000-7000 r-xp 0 00:00 0", 0, 0),
        ];
        assert_eq!(super::pristine(&maps.concat(), "/bin/ebbtide"), [0x1000..0x2000, 0x2000..0x3000]);
    }
}
