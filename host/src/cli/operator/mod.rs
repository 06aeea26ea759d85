//! What the operator's commands share. They need no daemon's address: all goes through the API server.

mod board;
mod leases;
mod overrides;
mod past;
mod selection;

use std::fmt::Display;

use anyhow::Context;
pub use ebbtide_core::record::REQUEST_ANNOTATION as REQUEST;
use ebbtide_sdk::{Duration, Time};
use ebbtide_text::brief;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

pub use self::board::Board;
pub use self::leases::{Leases, Namespace, describe as describe_pause};
pub use self::overrides::{Override, unfinished};
pub use self::past::{cause, costs, happening, rounds};
pub use self::selection::{Selection, connect as connect_to_aws, instance_id, keep_outdated, zone};
use crate::clock;
use crate::record::{self, DrainObject, Entry};

/// What to do about a daemon that does not react.
pub const NO_DAEMON: &str = "check that ebbtide runs in this cluster, is ready, and is not a dry run";

/// The most of any text from the cluster that is printed in one place.
const MAX_TEXT: usize = 1000;

/// A brake does not wait longer than this to learn who pulls it.
const WHO_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

/// An API error without the dump of its status.
pub fn plain(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!(match error {
        kube::Error::Api(status) => brief(&status.message, MAX_TEXT),
        other => ebbtide_text::causes(&other),
    })
}

/// The caller's name as the API server knows it, else the local user's. It is for people to read, and proves nothing.
pub async fn who(client: &Client) -> String {
    let (reviews, post, review) = (Api::all(client.clone()), PostParams::default(), SelfSubjectReview::default());
    let reply = tokio::time::timeout(WHO_TIMEOUT, reviews.create(&post, &review)).await.ok().and_then(Result::ok);
    let name = reply.and_then(|review| review.status?.user_info?.username);
    brief(&name.or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "an operator".into()), 200)
}

/// Sets or removes the request on this very Node, and not on a successor of the same name.
pub async fn annotate(client: &Client, node: &Node, request: Option<&str>) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"uid": node.uid(), "annotations": {REQUEST: request}}});
    let (nodes, name) = (Api::<Node>::all(client.clone()), node.name_any());
    match nodes.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop).map_err(plain).with_context(|| format!("cannot annotate node {name}")),
    }
}

/// Merges `spec` into the spec of this very Drain, and not of a later one for the same instance. False if it is gone.
pub async fn patch_spec(client: &Client, drain: &DrainObject, spec: Value) -> anyhow::Result<bool> {
    let patch = Patch::Merge(json!({"metadata": {"uid": drain.metadata.uid}, "spec": spec}));
    match record::api(client).patch(drain.instance_id(), &PatchParams::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(false),
        result => result.map(|_| true).map_err(plain).context("cannot change its Drain"),
    }
}

/// Ends an error about a node that was not found. Node names differ by a character or two, so the nearest one would be another
/// machine's: only a name with the same numbers and the same letters is offered, whatever its case, dashes and domain.
pub fn did_you_mean<'a>(word: &str, mut names: impl Iterator<Item = &'a str>) -> Option<String> {
    let makeup = |name: &str| {
        let host = name.trim_start_matches("node/").split('.').next().unwrap_or_default().to_lowercase();
        let mut letters = Vec::from_iter(host.chars().filter(|it| it.is_alphabetic()));
        letters.sort_unstable();
        let numbers = host.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
        (letters, Vec::from_iter(numbers.map(String::from)))
    };
    let wanted = makeup(word);
    names.find(|name| makeup(name) == wanted).map(|name| format!("did you mean {}?", safe(name)))
}

/// The name of a Drain's Node, or else its instance's id.
pub fn subject(drain: &DrainObject) -> &str {
    drain.status.node.as_ref().map_or(drain.instance_id(), |node| &node.name)
}

/// The notices that the drain still has to answer, with their keys.
pub fn in_force(drain: &DrainObject) -> impl Iterator<Item = (&String, &Entry)> {
    let over = |key: &str| drain.status.notices.get(key).is_some_and(|status| status.over.is_some());
    drain.spec.notices.iter().filter(move |(key, entry)| !entry.ignored && !entry.withdrawn && !over(key))
}

/// The time left to a drain that has not ended.
pub fn time_left(drain: &DrainObject) -> Option<Duration> {
    drain.status.deadline.filter(|_| !drain.status.phase.is_final()).map(|deadline| whole(deadline - clock::now()))
}

/// A span in whole seconds, or in whole minutes once it is an hour long.
pub fn whole(span: Duration) -> Duration {
    if span < Duration::hours(1) {
        Duration::seconds(span.as_seconds())
    } else {
        Duration::minutes(span.as_seconds() / 60)
    }
}

/// `HH:MM:SS`, in UTC.
pub fn time_of_day(time: Time) -> String {
    time.to_string()[11..19].into()
}

/// Text from the cluster, made safe for a terminal.
pub fn safe(text: impl Display) -> String {
    brief(&text.to_string(), MAX_TEXT)
}

/// Prints one line of progress. A reader that has gone must not stop the work that it was watching.
pub fn say(line: impl Display) {
    let _ = super::print(&format!("{}\n", safe(line)));
}

/// Rows in aligned columns, each line ended.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(safe).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Lines that are drawn again and again in one place of a terminal.
pub struct Screen {
    term: console::Term,
    drawn: usize,
}

impl Screen {
    /// `None` if the output is no terminal.
    pub fn open() -> Option<Self> {
        Some(Self { term: console::Term::stdout(), drawn: 0 }).filter(|screen| screen.term.is_term())
    }

    /// Only what fits is drawn, or the next redraw could not reach it.
    pub fn draw(&mut self, text: &str) -> std::io::Result<()> {
        let (rows, width) = self.term.size();
        let text = ebbtide_text::blank_lines(text);
        let lines = text.lines().take(usize::from(rows).saturating_sub(1));
        let lines: Vec<_> = lines.map(|line| format!("{}\n", console::truncate_str(line, width.into(), "…"))).collect();
        self.term.clear_last_lines(std::mem::replace(&mut self.drawn, lines.len()))?;
        self.term.write_str(&lines.concat())
    }
}
