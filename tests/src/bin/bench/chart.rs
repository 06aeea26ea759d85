//! The headline medians as an SVG of bars.

use quick_xml::escape::escape;

use crate::contender::{BASELINE, EBBTIDE, FLOOR};
use crate::results::{Measure, Results, figure};
use crate::storm::Storm;

const ROW: usize = 20;
const NAMES: usize = 150;
const LONGEST: f64 = 480.0;

/// Each measure has a linear scale of its own. An unfinished run is an outline across the whole of it.
pub fn draw(results: &Results, many: Storm) -> String {
    let (mut shapes, mut y) = (Vec::new(), 0);
    for measure in [Measure::FirstEviction, Measure::Release, Measure::Cordoned(many), Measure::Drained(many)] {
        let bars = results.contenders.iter().filter_map(|name| Some((name, results.median(name, measure)?)));
        let bars: Vec<_> = bars.collect();
        let Some(most) = bars.iter().map(|bar| bar.1).filter(|value| value.is_finite()).reduce(f64::max) else {
            continue;
        };
        y += ROW * 3 / 2;
        shapes.push(format!(r#"<text x="10" y="{y}" font-weight="bold">{}</text>"#, measure.label()));
        for (name, value) in bars {
            y += ROW;
            let paint = match name.as_str() {
                _ if value.is_infinite() => r#"fill="none" stroke="goldenrod" stroke-dasharray="4""#,
                EBBTIDE => r#"fill="steelblue""#,
                BASELINE => r#"fill="lightsteelblue""#,
                FLOOR => r#"fill="gray""#,
                _ => r#"fill="goldenrod""#,
            };
            let width = (value / most * LONGEST * 0.9).clamp(1.0, LONGEST).round() as usize;
            shapes.push(format!(
                r#"<text x="{}" y="{y}" text-anchor="end">{}</text>"#,
                NAMES - 8,
                escape(name.as_str())
            ));
            shapes.push(format!(r#"<rect x="{NAMES}" y="{}" width="{width}" height="14" {paint}/>"#, y - 12));
            shapes.push(format!(r#"<text x="{}" y="{y}">{}</text>"#, NAMES + width + 6, figure(value)));
        }
    }
    let size = format!(r#"width="{}" height="{}""#, NAMES + LONGEST as usize + 90, y + ROW);
    let head = format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    format!("{head}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n"))
}
