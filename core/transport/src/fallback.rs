//! Tells why an operation takes a slower way, without saying the same for each operation.

use plait_base::{Error, log};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const LINES: usize = 64;

/// The hashes of lines that were told. It has no lock, which a forked child might find held.
struct Told([AtomicU64; LINES]);

impl Told {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; LINES])
    }

    /// Sizes and addresses make no line new. A line may push out another, which is then news again.
    fn is_news(&self, line: &str) -> bool {
        let is_amount = |word: &str| {
            word.contains(|it: char| it.is_ascii_digit())
                || matches!(word.trim_end_matches([':', ',']), "B" | "KiB" | "MiB" | "GiB" | "TiB")
        };
        let mut hasher = DefaultHasher::new();
        line.split(' ').filter(|word| !is_amount(word)).for_each(|word| word.hash(&mut hasher));
        let hash = hasher.finish();
        self.0[hash as usize % LINES].swap(hash, Relaxed) != hash
    }
}

/// Logs `what` is done instead and `why`: at INFO the first time in this process, and then at DEBUG.
#[cold]
#[inline(never)]
pub fn log_fallback(what: &str, why: &Error) {
    static TOLD: Told = Told::new();
    let line = format!("{what}: {why}");
    if TOLD.is_news(&line) { log!(INFO, "{line}") } else { log!(DEBUG, "{line}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_no_news_but_every_other_reason_is() {
        let told = Told::new();
        for line in (0..1000).map(|number| format!("reason {}", "x".repeat(number))) {
            assert!(told.is_news(&line) && !told.is_news(&line));
        }
    }

    #[test]
    fn another_size_is_no_news() {
        let told = Told::new();
        assert!(told.is_news("cannot pin 512 KiB: the limit is 64 KiB"));
        assert!(!told.is_news("cannot pin 1.5 MiB: the limit is 64 KiB"));
    }
}
