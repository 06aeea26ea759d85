//! What follows a decision and must never delay one: the decision log, the shadow policies, and the copy in the
//! cluster.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use ebbtide_core::drain::Answer;
use ebbtide_sandbox::breaker::ask_without;
use ebbtide_sandbox::{Chain, Question, differences};
use ebbtide_sdk::{Found, Query};
use ebbtide_text::brief;
use serde_json::json;
use tracing::{info, warn};

use super::journal::{self, Record};
use super::recent::Recent;
use crate::metrics::METRICS;
use crate::record::{Author, Decision};

/// For how many drains it is remembered what has been said of a shadow, and which decision was kept last.
const REMEMBERED: usize = 1_024;
/// How often a shadow is asked for one decision, as one look-up leads to another.
const MOST_ASKS: usize = 4;
/// Decisions that may wait, each with its input in memory. Enough for a burst of notices for a few hundred nodes.
const BACKLOG: usize = 512;

type Job = Box<dyn FnOnce(&mut Shadows, &mut Kept) + Send>;

/// Answers a shadow's look-ups, which nothing watches.
pub type Reader = Box<dyn Fn(&Query) -> Answer + Send>;

struct Shadows {
    read: Reader,
    /// What has been reported, by the chain, the call and the instance.
    said: VecDeque<(String, BTreeSet<String>)>,
}

/// The hash of the last decision that was kept, by that of its call and instance.
#[derive(Default)]
struct Kept(VecDeque<(u64, u64)>);

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Kept {
    /// Notes the decision, and says whether it differs from the last. Some policies are asked many times a second.
    fn note<Q: Question>(&mut self, record: &Record<&Q, &Q::Answer>) -> bool {
        let Some(gist) = record.input.gist(record.answer) else { return false };
        let authors = Vec::from_iter(record.authors.iter().chain(&record.shadows).map(|it| (&it.digest, &it.error)));
        let new = (hash((Q::CALL, record.input.instance_id())), hash((gist, authors)));
        let last = self.0.iter().position(|(subject, _)| *subject == new.0).and_then(|place| self.0.remove(place));
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(new);
        last != Some(new)
    }
}

/// A thread that looks at decisions after they have been handed back.
pub struct Observer {
    jobs: SyncSender<Job>,
    log: Option<PathBuf>,
    /// A dry run has none.
    recent: Option<Arc<Recent>>,
}

impl Observer {
    pub fn start(log: Option<PathBuf>, recent: Option<Arc<Recent>>, read: Reader) -> std::io::Result<Self> {
        let (jobs, backlog) = sync_channel::<Job>(BACKLOG);
        let (mut shadows, mut kept) = (Shadows { read, said: VecDeque::new() }, Kept::default());
        std::thread::Builder::new()
            .name("policy-observer".into())
            .spawn(move || backlog.into_iter().for_each(|job| job(&mut shadows, &mut kept)))?;
        Ok(Self { jobs, log, recent })
    }

    pub fn observe<Q: Question>(
        &self,
        chain: Arc<Chain>,
        question: Q,
        decision: &Decision<Q::Answer>,
        set_aside: Vec<String>,
    ) {
        let (log, recent, Decision { answer, authors }) = (self.log.clone(), self.recent.clone(), decision.clone());
        let job = move |shadows: &mut Shadows, kept: &mut Kept| {
            let mut record = Record {
                call: Q::CALL.into(),
                input: &question,
                answer: &answer,
                authors,
                set_aside: set_aside.clone(),
                shadows: Vec::new(),
            };
            if let Some(path) = log
                && let Err(error) = journal::append(&path, &record, journal::MAX_BYTES)
            {
                warn!(file = %path.display(), %error, "cannot write the decision log");
            }
            for (policy, shadow) in chain.shadows() {
                // The shadow may be the cure for the policy of its name.
                let others: Vec<_> = set_aside.iter().filter(|name| *name != policy).cloned().collect();
                record.shadows.extend(shadows.compare(policy, &shadow, &question, &answer, &others));
            }
            if let Some(recent) = recent.filter(|_| kept.note(&record)) {
                record.line().into_iter().for_each(|line| recent.add(&line));
            }
        };
        if self.jobs.try_send(Box::new(job)).is_err() {
            warn!(call = Q::CALL, "the decision log and shadow policies are behind, and miss this decision");
        }
    }
}

impl Shadows {
    /// The shadow's part, if it would have answered otherwise or has failed.
    fn compare<Q: Question>(
        &mut self,
        policy: &str,
        shadow: &Chain,
        question: &Q,
        live: &Q::Answer,
        set_aside: &[String],
    ) -> Option<Author> {
        let (instance, call) = (question.instance_id(), Q::CALL);
        // The live policies are asked again in a moment, with their look-ups.
        let mut input =
            serde_json::from_value::<Q>(json!(question)).ok().filter(|it| it.unanswered(live).is_empty())?;
        let (mut decision, mut lines) = ask_without(shadow, &input, set_aside);
        let mut unread = None;
        for _ in 1..MOST_ASKS {
            let queries = input.unanswered(&decision.answer);
            if queries.is_empty() || unread.is_some() {
                break;
            }
            for query in queries {
                match (self.read)(&query) {
                    Ok(objects) => input.add_found(Found { query, objects: objects.to_vec() }),
                    Err(error) => {
                        unread = Some(format!("cannot read {}: {error}", ebbtide_core::lookup::describe(&query)))
                    }
                }
            }
            (decision, lines) = ask_without(shadow, &input, set_aside);
        }
        let said = self.said_of(format!("{shadow:?} {call} {instance}"));
        let label = format!("{policy}.shadow");
        for line in lines.iter().filter(|line| line.policy == policy) {
            super::live::log(&label, instance, line);
        }
        let mut author = decision.authors.into_iter().find(|author| author.name == policy).unwrap_or_default();
        author.error = author.error.or(unread);
        if let Some(error) = &author.error {
            METRICS.policy_failures.with(&[&label, call]).inc();
            warn!(policy, instance, call, error, "a shadow policy failed");
        }
        let mut changes = differences(live, &decision.answer);
        (author.changed, author.changes) = (!changes.is_empty(), changes.clone());
        // By its field alone, since a value that counts from now differs in each decision.
        changes.retain(|change| said.insert(Author::path_of(change).into()));
        if !changes.is_empty() {
            METRICS.policy_shadow_differences.with(&[policy, call]).inc();
            info!(policy, instance, call, changes = brief(&changes.join("; "), 2_000), "a shadow policy would differ");
        }
        (author.changed || author.error.is_some()).then_some(author)
    }

    fn said_of(&mut self, subject: String) -> &mut BTreeSet<String> {
        let known = self.said.iter().position(|(other, _)| *other == subject).and_then(|index| self.said.remove(index));
        self.said.truncate(REMEMBERED - 1);
        self.said.push_front(known.unwrap_or((subject, BTreeSet::new())));
        &mut self.said[0].1
    }
}
