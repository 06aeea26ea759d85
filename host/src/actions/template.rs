//! Templates, whose values are escaped for where they land.

use ebbtide_text::{brief, nearest};
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;

/// Enough to loop over every pod of the largest node many times, and over in milliseconds.
const FUEL: u64 = 1_000_000;

/// The maps whose keys cannot be known at start-up.
const OPEN_MAPS: &[&str] = &["params", "details", "tags", "labels"];

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a template's output goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Landing {
    /// Inside a JSON string.
    Json,
    Url,
    Form,
    /// XML or HTML.
    Markup,
    Header,
    /// A parameter that an SSM document pastes into a script.
    Command,
    Plain,
}

impl Landing {
    /// The landing of a body with this `Content-Type`.
    pub fn of_body(content_type: &str) -> Self {
        let content_type = content_type.to_ascii_lowercase();
        let known = [("json", Self::Json), ("urlencoded", Self::Form), ("xml", Self::Markup), ("html", Self::Markup)];
        known.into_iter().find(|(word, _)| content_type.contains(word)).map_or(Self::Plain, |(_, landing)| landing)
    }

    /// The text as it has to be written here.
    pub fn escape(self, text: &str) -> Result<String, &'static str> {
        Ok(match self {
            Self::Json => {
                let quoted = Json::from(text).to_string();
                quoted[1..quoted.len() - 1].into()
            }
            // No escape keeps these from being read as steps in the path.
            Self::Url if matches!(text, "." | "..") => return Err("a value in a URL cannot be . or .."),
            Self::Url | Self::Form => utf8_percent_encode(text, RESERVED).to_string(),
            Self::Markup => minijinja::HtmlEscape(text).to_string(),
            Self::Header => text.replace(char::is_control, " "),
            // The right quoting depends on the script round the parameter, which only its author knows.
            Self::Command if !text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@=+,".contains(c)) => {
                return Err("a value has characters that a shell would act on; pass it through `| quote`");
            }
            Self::Command | Self::Plain => text.into(),
        })
    }
}

fn refusal(reason: &'static str) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason)
}

fn text_of(value: &Value) -> String {
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => String::new(),
        ValueKind::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    }
}

/// One word for a POSIX shell.
fn quote(value: &Value) -> Result<Value, Error> {
    let text = text_of(value);
    if text.contains("{{") {
        return Err(refusal("a value holds {{, which SSM would expand"));
    }
    Ok(Value::from_safe_string(format!("'{}'", text.replace('\'', r"'\''"))))
}

fn environment<'a>(landing: Landing) -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    // An instance may have no Node, and a notification with a gap is better than none.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    // With any escaping on, the output of macros and `set` blocks is marked as done and not escaped again.
    environment.set_auto_escape_callback(|_| AutoEscape::Custom("landing".into()));
    environment.set_formatter(move |out, _, value| {
        let text = text_of(value);
        Ok(out.write_str(&if value.is_safe() { text } else { landing.escape(&text).map_err(refusal)? })?)
    });
    environment.add_filter("urlencode", |value: &Value| {
        Value::from_safe_string(utf8_percent_encode(&text_of(value), RESERVED).to_string())
    });
    if matches!(landing, Landing::Command | Landing::Plain) {
        environment.add_filter("quote", quote);
    }
    environment
}

pub fn value_of(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => Value::from(number.as_i64()),
        Json::String(text) => Value::from(text.as_str()),
        Json::Array(items) => Value::from(items.iter().map(value_of).collect::<Vec<_>>()),
        Json::Object(map) => Value::from_pairs(map.iter().map(|(key, value)| (key.as_str(), value_of(value)))),
    }
}

fn explain(error: Error) -> String {
    let line = error.line().map(|line| format!(" (line {line} of the template)")).unwrap_or_default();
    format!(
        "{}{line}",
        error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
    )
}

/// Fills a template in. JSON that comes out invalid is an error.
pub fn render(source: &str, landing: Landing, variables: &Json) -> Result<String, String> {
    let text = environment(landing).render_str(source, value_of(variables)).map_err(explain)?;
    if landing == Landing::Json && !text.is_empty() {
        let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&text);
        parsed.map_err(|error| {
            format!("does not give valid JSON ({error}); text goes in quotes, and lists through `| tojson`")
        })?;
        return Ok(ebbtide_text::escape_json(&text));
    }
    Ok(text)
}

/// Renders a template on a sample, and refuses one that names a variable which no event has.
pub fn check<'a>(source: &str, landing: Landing, secrets: impl Iterator<Item = &'a String>) -> Result<String, String> {
    let mut sample = super::event::sample();
    sample["secrets"] = Json::Object(secrets.map(|name| (name.clone(), "secret".into())).collect());
    let environment = environment(landing);
    let mut paths = Vec::from_iter(environment.template_from_str(source).map_err(explain)?.undeclared_variables(true));
    paths.sort();
    for path in paths.iter().filter(|path| environment.globals().all(|(global, _)| global != *path)) {
        let (mut value, mut open) = (&mut sample, false);
        for part in path.split('.') {
            let unknown = format!("unknown variable `{}`", brief(path, 100));
            let Json::Object(map) = value else { return Err(unknown) };
            if !open && !map.contains_key(part) {
                let meant = nearest(part, map.keys().map(String::as_str));
                return Err(meant.map_or(unknown.clone(), |meant| format!("{unknown}; did you mean `{meant}`?")));
            }
            // A digit suits text and number filters alike.
            (value, open) = (map.entry(part).or_insert("1".into()), OPEN_MAPS.contains(&part));
        }
    }
    render(source, landing, &sample)
}
