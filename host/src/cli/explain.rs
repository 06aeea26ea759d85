//! `ebbtide explain`: one drain's story, with who decided what and what blocks it now.

use std::process::ExitCode;

use ebbtide_sdk::{Duration, Plan, PodPlan, Time};

use super::operator::{self, Board, columns, safe, subject, time_of_day};
use crate::record::{Author, DrainObject, Phase, Status};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide explain worker-7")]
pub struct Args {
    /// A node's name or an instance id
    node: String,
    #[command(flatten)]
    kubernetes: super::ClusterArgs,
}

type Rows = Vec<Vec<String>>;

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let board = Board::open(&args.kubernetes.connect().await?).await?;
    super::print(&explain(board.named(&args.node)?))
}

fn explain(drain: &DrainObject) -> String {
    let status = &drain.status;
    let left = operator::time_left(drain).map(|left| format!(", {left} left")).unwrap_or_default();
    let held = status.held_by().map(|reason| format!(", held ({reason})")).unwrap_or_default();
    let heading = format!("{} ({}): {}{held}{left}", subject(drain), drain.instance_id(), status.phase);
    let mut text = format!("{}\n{}\n", safe(heading), safe(&status.message));
    let setbacks = status.setbacks.iter().map(|(subject, why)| vec![subject.clone(), why.clone()]).collect();
    let sections = [
        (if status.phase.is_final() { "Setbacks" } else { "Blocked by" }, setbacks),
        ("Deleted past its budget, if it is still there", bypasses(status)),
        ("Notices", notices(drain)),
        ("Planned by", status.policies.iter().map(author).collect()),
        ("Plan", status.plan.as_ref().map(|made| plan(made, status.deadline)).unwrap_or_default()),
        ("Pods", status.plan.as_ref().map(pods).unwrap_or_default()),
        ("Workloads", workloads(status)),
        ("Actions", runs(status)),
        ("Timeline (UTC)", timeline(status)),
    ];
    for (title, rows) in sections.into_iter().filter(|(_, rows)| !rows.is_empty()) {
        text += &format!("\n{title}\n");
        text.extend(columns(rows).lines().map(|line| format!("  {line}\n")));
    }
    text
}

fn bypasses(status: &Status) -> Rows {
    let mut times: Vec<_> = status.bypass_at.iter().filter(|_| status.phase == Phase::Draining).collect();
    times.sort_by_key(|(_, time)| **time);
    let when = |time: Time| match status.held_by() {
        Some(_) => "not while the drain is held".into(),
        None => format!("at {time}, in {}", operator::whole(time - crate::clock::now())),
    };
    times.into_iter().map(|(pod, time)| vec![pod.clone(), when(*time)]).collect()
}

fn notices(drain: &DrainObject) -> Rows {
    let mut entries: Vec<_> = drain.spec.notices.iter().collect();
    entries.sort_by_key(|(_, entry)| entry.notice.time);
    let rows = entries.into_iter().map(|(key, entry)| {
        let (notice, status) = (&entry.notice, drain.status.notices.get(key));
        let mut facts = vec![match status.map(|status| &status.over) {
            _ if entry.ignored => "ignored".into(),
            Some(Some(why)) => format!("over: {why}"),
            Some(None) => "in force".into(),
            None => "not taken up yet".to_owned(),
        }];
        facts.extend(notice.deadline.map(|deadline| format!("AWS acts at {deadline}")));
        let state = status.and_then(|status| status.hook.clone()).unwrap_or_default();
        facts.extend(notice.hook.as_ref().map(|hook| format!("hook {} is {state}", hook.name)));
        let deciders = entry.admitted_by.iter().filter(|author| !author.reason.is_empty() || author.error.is_some());
        facts.extend(deciders.map(|author| format!("{}: {}", author.name, verdict(author))));
        vec![notice.time.to_string(), format!("{} from {}", notice.kind, notice.source), facts.join("; ")]
    });
    rows.collect()
}

fn author(author: &Author) -> Vec<String> {
    vec![author.name.clone(), author.digest.chars().take(12).collect(), verdict(author)]
}

fn verdict(author: &Author) -> String {
    match &author.error {
        Some(error) => format!("failed: {error}"),
        None if !author.reason.is_empty() => author.reason.clone(),
        None => if author.changed { "changed the plan" } else { "changed nothing" }.into(),
    }
}

fn plan(plan: &Plan, deadline: Option<Time>) -> Rows {
    let budgets = if plan.bypass_budgets { "bypassed when time runs short" } else { "never bypassed" };
    let groups = plan.groups.iter().map(|(name, group)| format!("{name} ({} at a time)", group.limit));
    let facts = [
        ("starts", plan.start_at.map(|time| time.to_string())),
        ("takes turns in", Some(groups.collect::<Vec<_>>().join(", ")).filter(|groups| !groups.is_empty())),
        ("ends by", deadline.map(|time| time.to_string())),
        ("may take", deadline.is_none().then(|| operator::whole(plan.timeout).to_string())),
        ("budgets", Some(if plan.evict { budgets } else { "no pod is evicted" }.into())),
        ("Node deleted", Some(plan.delete_node.to_string())),
    ];
    facts.into_iter().filter_map(|(name, fact)| Some(vec![name.into(), fact?])).collect()
}

fn pods(plan: &Plan) -> Rows {
    let mut pods: Vec<(&String, &PodPlan)> = plan.pods.iter().collect();
    pods.sort_by_key(|(_, pod)| (pod.stay, pod.wave));
    let rows = pods.into_iter().map(|(name, pod)| {
        let mut how = vec![if pod.stay { "stays".into() } else { format!("wave {}", pod.wave) }];
        how.extend(pod.grace.map(|grace| format!("grace {grace}")));
        how.extend(pod.serial.as_ref().map(|group| format!("one at a time in {group}")));
        how.extend((pod.wait > Duration::ZERO).then(|| format!("may run for {}", pod.wait)));
        how.extend(pod.paced.then(|| "paced".into()));
        how.extend(pod.replace_first.then(|| "replaced first".into()));
        how.extend(
            (pod.traffic_first > Duration::ZERO).then(|| format!("out of its Services {} ahead", pod.traffic_first)),
        );
        vec![name.clone(), how.join(", "), pod.reason.clone()]
    });
    rows.collect()
}

fn workloads(status: &Status) -> Rows {
    let rows = status.workloads.iter().filter_map(|(key, record)| {
        let mut facts = vec![format!("at least {} of {} Ready", record.lowest_ready?, record.baseline?)];
        let down = record.down + record.down_since.map_or(Duration::ZERO, |since| crate::clock::now() - since);
        facts.extend((down > Duration::ZERO).then(|| format!("none for {}", operator::whole(down))));
        let nodes = Vec::from_iter(record.moved_to.iter().map(String::as_str));
        facts.extend((!nodes.is_empty()).then(|| format!("new pods on {}", nodes.join(", "))));
        Some(vec![key.clone(), facts.join(", ")])
    });
    rows.collect()
}

fn runs(status: &Status) -> Rows {
    let begun = status.runs.iter().map(|(name, run)| {
        let state = match run.outcome() {
            None => "running".into(),
            Some(result) if result.ok => format!("succeeded at attempt {}", result.attempts),
            Some(result) => format!("failed at attempt {}: {}", result.attempts, result.error),
        };
        let reply = run.result.as_ref().map(|result| crate::text::brief(result.body.trim(), 120)).unwrap_or_default();
        vec![name.clone(), format!("{} at {}", run.action, run.stage), state, reply]
    });
    let planned = status.plan.iter().flat_map(|plan| &plan.runs).filter(|(name, _)| !status.runs.contains_key(*name));
    let planned =
        planned.map(|(name, run)| vec![name.clone(), format!("{} at {}", run.action, run.stage), "not started".into()]);
    begun.chain(planned).collect()
}

fn timeline(status: &Status) -> Rows {
    let start = status.timeline.first().map(|moment| moment.time).unwrap_or_default();
    let rows = status.timeline.iter().map(|moment| {
        let since = format!("+{}", operator::whole(moment.time - start));
        vec![time_of_day(moment.time), since, moment.reason.clone(), moment.message.clone()]
    });
    rows.collect()
}
