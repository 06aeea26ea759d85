//! Notice keys: short, of `[a-z0-9-]`, and the same for every copy of one piece of news. They are stored in Drains, so
//! a change here would make an old notice look new.

use ebbtide_sdk::Time;
use sha2::{Digest, Sha256};

/// Enough of a name to recognise it by. The hash beside it tells names apart.
const NAME_LENGTH: usize = 32;
/// 48 bits, to tell apart the 64 notices of one instance.
const HASH_BYTES: usize = 6;

/// For news that is known by its time, such as `spot-20260310-140500`. Events carry whole seconds.
pub fn timed(word: &str, time: Time) -> String {
    let digits: String = time.to_string().chars().filter(char::is_ascii_digit).collect();
    format!("{word}-{}-{}", &digits[..8], &digits[8..14])
}

/// For news that is known by an id, such as `health-5d41402abc4b`.
pub fn hashed(word: &str, id: &str) -> String {
    format!("{word}-{}", hex::encode(&Sha256::digest(id)[..HASH_BYTES]))
}

/// For a lifecycle action, which `action` tells from others of the same hook: its token, where there is one.
pub fn hook(name: &str, action: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let slug: String = name.chars().take(NAME_LENGTH).map(plain).collect();
    hashed(format!("hook-{slug}").trim_end_matches('-'), &format!("{name}\n{action}"))
}
