//! The order in which contenders run, so that a slow spell of the machine falls on all of them.

/// Forwards in one round and backwards in the next, so that a steady drift favours nobody.
pub fn order<T>(entries: &[T], round: usize) -> Vec<&T> {
    if round.is_multiple_of(2) { entries.iter().collect() } else { entries.iter().rev().collect() }
}

/// Each entry once in each round.
pub fn all<T>(entries: &[T], rounds: usize) -> impl Iterator<Item = &T> {
    (0..rounds).flat_map(|round| order(entries, round))
}
