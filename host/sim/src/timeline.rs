//! A [`Story`] for people: each node's bars against its deadline, then the events and the expectations.

use std::fmt::{self, Display, Formatter};

use ebbtide_sdk::{Duration, Time};

use super::story::{Bar, Ending, Kind, NodeStory, Story, word};
use ebbtide_text::brief;

/// Columns of a bar. With names and notes, a line then fits a terminal of 120.
const WIDTH: usize = 44;
const NAME_BYTES: usize = 60;
const TEXT_BYTES: usize = 600;
/// A deadline that would squeeze the bars into less than this share of the width is named, but not drawn.
const LEAST_SHARE: u64 = 4;

/// The time that a node's bars are drawn in.
struct Axis {
    from: Time,
    to: Time,
    deadline: Option<Time>,
}

impl Axis {
    fn new(node: &NodeStory) -> Option<Self> {
        let from = node.started.or(node.noticed)?;
        let drawn = node.bars.iter().filter(|bar| bar.outcome != Ending::Stayed);
        let last = drawn.filter_map(|bar| bar.end).chain(node.finished).max().unwrap_or(from);
        let near = |deadline: &Time| (*deadline - from).as_millis() <= (last - from).as_millis() * LEAST_SHARE;
        let deadline = node.deadline.filter(|deadline| *deadline - from <= Duration::minutes(2) || near(deadline));
        Some(Self { from, to: last.max(deadline.unwrap_or(last)).max(from + Duration::seconds(1)), deadline })
    }

    fn column(&self, time: Time) -> usize {
        let share = (time.min(self.to) - self.from).as_millis() as f64 / (self.to - self.from).as_millis() as f64;
        (share * (WIDTH - 1) as f64).round() as usize
    }

    fn draw(&self, bar: &Bar) -> String {
        let mut cells = [' '; WIDTH];
        let end = bar.end.unwrap_or(self.to);
        let mut fill = |from: Time, cell: char| cells[self.column(from.min(end))..=self.column(end)].fill(cell);
        if bar.kind == Kind::Pod {
            fill(self.from, '·');
        }
        bar.refused.into_iter().for_each(|refused| fill(refused, '░'));
        bar.start.into_iter().for_each(|start| fill(start, '█'));
        self.deadline.into_iter().for_each(|deadline| cells[self.column(deadline)] = '│');
        cells.iter().collect()
    }
}

impl Story {
    /// Like a stopwatch: `1:05.2`, or `2:00:00.0`.
    fn stopwatch(&self, time: Time) -> String {
        let tenths = (time - self.start).as_millis() / 100;
        let (hours, minutes, rest) = (tenths / 36_000, tenths / 600 % 60, tenths % 600);
        let lead = if hours > 0 { format!("{hours}:{minutes:02}") } else { minutes.to_string() };
        format!("{lead}:{:02}.{}", rest / 10, rest % 10)
    }

    fn note(&self, bar: &Bar) -> String {
        let at = |time: Option<Time>| time.map(|time| self.stopwatch(time));
        let span = match (at(bar.start), at(bar.end).filter(|_| bar.outcome != Ending::Stayed)) {
            (Some(start), Some(end)) => format!(" {start} to {end}"),
            (Some(start), None) => format!(" from {start}"),
            (None, Some(end)) => format!(" at {end}"),
            (None, None) => String::new(),
        };
        let reason = if bar.reason.is_empty() { String::new() } else { format!(" ({})", bar.reason) };
        brief(&format!("{}{span}{reason}", word(bar.outcome)), TEXT_BYTES)
    }

    fn write_node(&self, f: &mut Formatter<'_>, node: &NodeStory) -> fmt::Result {
        let Some(axis) = Axis::new(node) else { return Ok(()) };
        let name = brief(&node.name, NAME_BYTES);
        let Some(phase) = node.phase else { return writeln!(f, "{name}: not acted on\n") };
        let at = node.finished.map(|end| format!(" at {}", self.stopwatch(end))).unwrap_or_default();
        writeln!(f, "{name}: {phase}{at}: {}", brief(&node.message, TEXT_BYTES))?;
        for author in node.policies.iter().filter(|author| author.changed || author.error.is_some()) {
            let remark = author.error.as_ref().unwrap_or(&author.reason);
            let remark = if remark.is_empty() { "changed the plan, and gave no reason" } else { remark };
            writeln!(f, "  policy {}: {}", author.name, brief(remark, TEXT_BYTES))?;
        }
        let labels: Vec<String> =
            node.bars.iter().map(|bar| format!("{} {}", word(bar.kind), brief(&bar.name, NAME_BYTES))).collect();
        let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
        let deadline = node.deadline.map(|end| format!("  deadline {}", self.stopwatch(end))).unwrap_or_default();
        let (from, to, half) = (self.stopwatch(axis.from), self.stopwatch(axis.to), WIDTH / 2);
        writeln!(f, "  {:width$}  {from:<half$}{to:>half$}{deadline}", "")?;
        for (label, bar) in labels.iter().zip(&node.bars) {
            writeln!(f, "  {label:width$}  {}  {}", axis.draw(bar), self.note(bar))?;
        }
        writeln!(f)
    }
}

impl Display for Story {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.nodes.iter().try_for_each(|node| self.write_node(f, node))?;
        writeln!(f, "· running   ░ eviction refused   █ under way   │ deadline\n")?;
        for it in &self.workloads {
            match (brief(&it.name, TEXT_BYTES), it.down) {
                (name, Duration::ZERO) => writeln!(f, "{name}: at least {} of {} Ready", it.lowest_ready, it.wanted)?,
                (name, down) => writeln!(f, "{name}: down for {down}")?,
            }
        }
        if !self.workloads.is_empty() {
            writeln!(f)?;
        }
        for line in &self.events {
            let node =
                if self.nodes.len() > 1 { format!("{}  ", brief(&line.node, NAME_BYTES)) } else { String::new() };
            let (time, flag) = (self.stopwatch(line.time), if line.warning { '!' } else { ' ' });
            writeln!(f, "{time:>10} {flag} {node}{:<16} {}", line.reason, brief(&line.message, TEXT_BYTES))?;
        }
        if !self.ended {
            writeln!(f, "\nFAILED  the run does not come to an end")?;
        }
        if !self.expectations.is_empty() {
            writeln!(f)?;
        }
        for verdict in &self.expectations {
            match verdict.holds {
                true => writeln!(f, "ok      expect.{}", verdict.key)?,
                false => {
                    writeln!(f, "FAILED  expect.{}: {}", verdict.key, brief(&verdict.found.join("; "), TEXT_BYTES))?
                }
            }
        }
        Ok(())
    }
}
