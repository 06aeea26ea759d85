//! Findings, and how they are shown.

use std::fmt;

use console::style;
use ebbtide_text::brief;

use crate::aws::AwsError;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Ok,
    /// Worth a look, or could not be checked.
    Warn,
    /// Some nodes would not be drained.
    Fail,
}

struct Finding {
    level: Level,
    area: &'static str,
    text: String,
    fix: String,
}

/// Everything that was found, in the order of the checks.
#[derive(Default)]
pub struct Report(Vec<Finding>);

impl Report {
    fn add(&mut self, level: Level, area: &'static str, text: &str, fix: &str) {
        self.0.push(Finding { level, area, text: brief(text, 1500), fix: brief(fix, 600) });
    }

    pub(super) fn ok(&mut self, area: &'static str, text: impl AsRef<str>) {
        self.add(Level::Ok, area, text.as_ref(), "");
    }

    pub(super) fn warn(&mut self, area: &'static str, text: impl AsRef<str>, fix: impl AsRef<str>) {
        self.add(Level::Warn, area, text.as_ref(), fix.as_ref());
    }

    pub(super) fn fail(&mut self, area: &'static str, text: impl AsRef<str>, fix: impl AsRef<str>) {
        self.add(Level::Fail, area, text.as_ref(), fix.as_ref());
    }

    /// A check that needs more rights than the daemon does.
    pub(super) fn unchecked(&mut self, area: &'static str, what: &str, error: AwsError) {
        let fix = match error.code.as_str() {
            "Unreachable" => "run doctor where that service can be reached",
            _ => "run doctor with more rights, or give the role what `ebbtide iam-policy --doctor` prints",
        };
        self.warn(area, format!("cannot check {what}: {error}"), fix);
    }

    /// How many findings have this level.
    pub fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|finding| finding.level == level).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { level, area, text, fix } in &self.0 {
            let mark = match level {
                Level::Ok => style("ok  ").green(),
                Level::Warn => style("warn").yellow(),
                Level::Fail => style("FAIL").red().bold(),
            };
            writeln!(f, "{mark}  {area:10}  {text}")?;
            if !fix.is_empty() {
                writeln!(f, "{:18}fix: {fix}", "")?;
            }
        }
        let [failed, warned, passed] = [Level::Fail, Level::Warn, Level::Ok].map(|level| self.count(level));
        writeln!(f, "\n{passed} passed, {warned} to look at, {failed} failed")
    }
}

/// The first few names, and how many more there are.
pub(super) fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 12;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
