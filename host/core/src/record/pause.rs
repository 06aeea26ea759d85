//! An operator's pause of all drains. It is kept as JSON in an annotation of the Lease, which every replica reads.

use ebbtide_sdk::Time;
use ebbtide_text::brief;

use super::plain::stored;

/// Of `by` and of `reason`, which go into every held drain's status and Event.
const TEXT_BYTES: usize = 300;

stored! {
    pub struct Pause {
        /// Who paused.
        pub by: String,
        pub since: Time,
        ..
        pub reason: String,
        /// When it ends by itself.
        pub until: Option<Time>,
        /// Drains under AWS's own deadline stop too.
        pub all: bool,
    }
}

impl Pause {
    pub const ANNOTATION: &str = "ebbtide.dev/pause";

    /// Whoever wrote a value that cannot be read meant to pause, so that counts as a pause too.
    pub fn read(annotation: &str) -> Self {
        let unreadable = |_| Self { reason: annotation.into(), ..Self::default() };
        let pause = serde_json::from_str(annotation).unwrap_or_else(unreadable);
        let by = if pause.by.is_empty() { format!("the annotation {}", Self::ANNOTATION) } else { pause.by };
        Self { by, ..pause }.shortened()
    }

    /// With its texts on one line, and cut to a length that an Event can hold.
    pub fn shortened(self) -> Self {
        Self { by: brief(&self.by, TEXT_BYTES), reason: brief(&self.reason, TEXT_BYTES), ..self }
    }

    pub fn is_in_force(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_that_cannot_be_read_is_a_pause_without_an_end() {
        for value in ["", "true", "{\"until\": \"soon\"}", &"é".repeat(10_000)] {
            let pause = Pause::read(value);
            assert!(pause.is_in_force(Time::MAX) && !pause.all, "{value}");
            assert!(pause.by.contains(Pause::ANNOTATION) && pause.reason.len() < 2 * TEXT_BYTES);
        }
    }
}
