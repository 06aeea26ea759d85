//! Requests over time, as an SVG with a strip for each contender.

use std::collections::BTreeMap;

use ebbtide_tests::real::Outcome;
use quick_xml::escape::escape;

use crate::contender::Contender;
use crate::report::{fields, title};
use crate::run::Record;

const LEFT: f64 = 170.0;
const WIDTH: f64 = 600.0;
const TOP: f64 = 56.0;
const STRIP: f64 = 56.0;
const GAP: f64 = 12.0;
const TICK_SECONDS: usize = 20;
/// In the order of a second's counts.
const KINDS: [(&str, &str); 3] = [("answered", "#d5e3ee"), ("late", "#e8a317"), ("failed", "#c0392b")];

/// The counts of all workloads together.
fn seconds(run: &Outcome) -> BTreeMap<i32, [usize; 3]> {
    let mut sums = BTreeMap::<_, [usize; 3]>::new();
    for (second, counts) in run.workloads.values().flat_map(|harm| &harm.seconds) {
        sums.entry(*second).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
    sums
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{}</text>"#, escape(words.replace('`', "")))
}

/// Draws each contender's median run, for the first cause that has runs.
pub fn draw(records: &[Record]) -> String {
    let (mut shapes, mut strips) = (Vec::new(), Vec::new());
    if let Some((cause, field)) = fields(records).pop_first() {
        shapes.push(text(10.0, 20.0, "start", &format!("{}: the requests of each second", title(cause))));
        for (contender, mut runs) in field {
            runs.sort_by_key(|run| run.failed());
            strips.push((contender, runs[runs.len() / 2], seconds(runs[runs.len() / 2])));
        }
    }
    let all = || strips.iter().flat_map(|(.., seconds)| seconds.keys().copied());
    let (first, last) = (all().min().unwrap_or_default(), all().max().unwrap_or_default() + 1);
    let x = |second: f64| LEFT + (second - f64::from(first)) * WIDTH / f64::from(last - first);
    for (place, (name, colour)) in (0..).zip(KINDS) {
        let left = LEFT + 90.0 * f64::from(place);
        shapes.push(format!(r#"<rect x="{left}" y="32" width="12" height="12" fill="{colour}"/>"#));
        shapes.push(text(left + 16.0, 43.0, "start", name));
    }
    shapes.push(text(LEFT + 270.0, 43.0, "start", "| the instance goes"));
    let mut bottom = TOP - GAP;
    for (contender, run, seconds) in &strips {
        bottom += STRIP + GAP;
        shapes.push(text(LEFT - 8.0, bottom - 32.0, "end", contender.title()));
        shapes.push(text(LEFT - 8.0, bottom - 14.0, "end", &format!("{} failed", run.failed())));
        // Each kind is a stepped area that takes in the worse kinds, which are then drawn over it.
        for (kind, (_, colour)) in KINDS.iter().enumerate() {
            let steps = seconds.iter().map(|(&second, counts)| {
                let share = counts[kind..].iter().sum::<usize>() as f64 / counts.iter().sum::<usize>() as f64;
                format!("V{:.1}H{:.1}", bottom - STRIP * share, x(f64::from(second + 1)))
            });
            let start = x(seconds.keys().next().map_or(0.0, |second| f64::from(*second)));
            let steps: String = steps.collect();
            shapes.push(format!(r#"<path d="M{start:.1} {bottom}{steps}V{bottom}Z" fill="{colour}"/>"#));
        }
        if **contender != Contender::Control {
            shapes.push(format!(r#"<path d="M{:.1} {bottom}v-{STRIP}" stroke="black"/>"#, x(run.duration)));
        }
    }
    for second in (0..last).step_by(TICK_SECONDS) {
        shapes.push(text(x(f64::from(second)), bottom + 16.0, "middle", &second.to_string()));
    }
    shapes.push(text(LEFT + WIDTH / 2.0, bottom + 34.0, "middle", "seconds after the notice"));
    let size = format!(r#"width="{}" height="{}""#, LEFT + WIDTH + 20.0, bottom + 44.0);
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    format!("{head}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n"))
}
