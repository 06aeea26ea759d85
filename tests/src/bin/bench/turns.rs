//! The order in which contenders run, so that a slow spell of the machine falls on all of them.

use std::time::{Duration, Instant};

use crate::contender::{Contender, is_peer};

/// A peer whose rounds of one scenario have taken this long gets no further ones.
const ENOUGH: Duration = Duration::from_secs(60);

/// Forwards in one round and backwards in the next, so that a steady drift favours nobody.
pub fn order<T>(entries: &[T], round: usize) -> Vec<&T> {
    if round.is_multiple_of(2) { entries.iter().collect() } else { entries.iter().rev().collect() }
}

/// Runs each entry once in each round.
pub async fn take<T: Copy>(entries: Vec<(&Contender, T)>, rounds: usize, run: impl AsyncFn(&Contender, T)) {
    let mut spent = vec![Duration::ZERO; entries.len()];
    let numbered: Vec<_> = entries.into_iter().enumerate().collect();
    for &(number, (contender, variant)) in (0..rounds).flat_map(|round| order(&numbered, round)) {
        if spent[number] < ENOUGH || !is_peer(&contender.name) {
            let began = Instant::now();
            run(contender, variant).await;
            spent[number] += began.elapsed();
        }
    }
}
