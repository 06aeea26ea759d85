//! YAML that is safe to print.

use ebbtide_text::{blank_lines, pretty_json};

/// A value as YAML in which no [unprintable](ebbtide_text::is_unprintable) character stands raw, and none is lost.
pub fn to_string(value: &impl serde::Serialize) -> anyhow::Result<String> {
    let yaml = serde_saphyr::to_string(value)?;
    // YAML has escapes only between double quotes. JSON is YAML too, and has every string there.
    Ok(if blank_lines(&yaml) == yaml { yaml } else { pretty_json(value) })
}
