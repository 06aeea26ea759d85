//! Counting each check as it is made, so that one that never runs is noticed. This is the only maker of a [`Violation`].

use std::cell::Cell;
use std::fmt::{self, Display, Formatter};

use crate::checks::{Check, Excuse};

/// A guarantee that does not hold.
#[derive(Clone, Debug)]
pub struct Violation {
    check: Check,
    detail: String,
}

impl Violation {
    pub fn check(&self) -> Check {
        self.check
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.check.name(), self.detail)
    }
}

pub type Checked = Result<(), Violation>;

/// Returns a violation unless the condition holds or one of the excuses applies.
///
/// What decides whether the check is about this case at all goes in an `if` around it, and never into the condition.
/// Otherwise a check that cannot fail would count as reached.
macro_rules! ensure {
    ($score:expr, $check:ident, $holds:expr, unless $excuses:expr, $($detail:tt)*) => {
        $score.hold($crate::checks::Check::$check, $holds, &$excuses, || format!($($detail)*))?
    };
    ($score:expr, $check:ident, $holds:expr, $($detail:tt)*) => {
        $score.hold($crate::checks::Check::$check, $holds, &[], || format!($($detail)*))?
    };
}
pub(crate) use ensure;

/// How often each check was reached, and each excuse applied.
#[derive(Clone, Debug)]
pub struct Score {
    reached: [Cell<u64>; Check::ALL.len()],
    applied: [Cell<u64>; Excuse::ALL.len()],
    /// Of those times, how often the check would have failed without it.
    needed: [Cell<u64>; Excuse::ALL.len()],
}

impl Default for Score {
    fn default() -> Self {
        let zero = |_| Cell::new(0);
        Self {
            reached: std::array::from_fn(zero),
            applied: std::array::from_fn(zero),
            needed: std::array::from_fn(zero),
        }
    }
}

impl Score {
    /// A check counts as reached only if it could have failed, so not while an excuse applies.
    pub fn hold(
        &self,
        check: Check,
        holds: bool,
        excuses: &[(Excuse, bool)],
        detail: impl FnOnce() -> String,
    ) -> Checked {
        let mut applying =
            excuses.iter().filter(|(_, applies)| *applies).map(|(excuse, _)| *excuse as usize).peekable();
        if let Some(first) = applying.peek() {
            self.needed[*first].update(|count| count + u64::from(!holds));
            applying.for_each(|excuse| self.applied[excuse].update(|count| count + 1));
            return Ok(());
        }
        self.reached[check as usize].update(|count| count + 1);
        if holds { Ok(()) } else { Err(Violation { check, detail: detail() }) }
    }

    pub fn reached(&self, check: Check) -> u64 {
        self.reached[check as usize].get()
    }

    /// How often it applied, and how often it was needed.
    pub fn excused(&self, excuse: Excuse) -> (u64, u64) {
        (self.applied[excuse as usize].get(), self.needed[excuse as usize].get())
    }

    pub fn add(&mut self, other: &Self) {
        let ours = self.reached.iter().chain(&self.applied).chain(&self.needed);
        let theirs = other.reached.iter().chain(&other.applied).chain(&other.needed);
        ours.zip(theirs).for_each(|(ours, theirs)| ours.update(|count| count + theirs.get()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_reached_only_where_it_could_fail() {
        for (holds, excused, passes, reached, counts) in [
            (true, false, true, 1, (0, 0)),
            (false, false, false, 1, (0, 0)),
            (true, true, true, 0, (1, 0)),
            (false, true, true, 0, (1, 1)),
        ] {
            let score = Score::default();

            let checked = score.hold(Check::Pace, holds, &[(Excuse::LetGo, excused)], String::new);

            assert_eq!((checked.is_ok(), score.reached(Check::Pace)), (passes, reached));
            assert_eq!(score.excused(Excuse::LetGo), counts);
        }
    }
}
