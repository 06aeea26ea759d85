//! Why an operator's request is refused. The daemon asks before it touches a node, and `ebbtide drain` asks the same
//! beforehand, for all its nodes and in its dry run.

use ebbtide_sdk::Pod;

use crate::group::ScalingGroup;

/// The options by which a request agrees to destroy something.
pub const FORCE: &str = "force";
pub const DELETE_LOCAL_DATA: &str = "delete-local-data";

/// The refusal of a daemon that may neither terminate an instance nor put it in Standby.
pub const NOT_ALLOWED: &str = "allow.terminate is not set in the daemon's config";

/// How many pods or volumes a refusal names.
const NAMED: usize = 5;

/// What a request asks of its instance's group.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Intent {
    pub terminate: bool,
    pub decrement: bool,
    pub surge: bool,
    pub by_zone: bool,
    /// It only takes back what a halted roll has added, so the instance may return to a warm pool.
    pub surplus: bool,
}

/// A PersistentVolume whose data is on one instance.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalVolume {
    pub name: String,
    /// As `NAMESPACE/NAME`.
    pub claim: String,
}

/// `Err` says why not, and what helps.
pub type Checked<T = ()> = Result<T, String>;

fn some_of(names: &[String]) -> String {
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    names[..names.len().min(NAMED)].join(", ") + &more
}

/// Whether it runs, and nothing would start it again.
pub fn is_bare(pod: &Pod) -> bool {
    pod.controller.is_none() && !pod.mirror && !pod.finished && pod.stops_by.is_none()
}

/// For a request without `force`. `stopped` are the pods that it would stop.
pub fn check_pods<'a>(stopped: impl IntoIterator<Item = &'a Pod>) -> Checked {
    let mut bare = Vec::from_iter(stopped.into_iter().filter(|pod| is_bare(pod)).map(Pod::key));
    bare.sort();
    match bare.is_empty() {
        true => Ok(()),
        false => Err(format!("no controller would start {} again; --{FORCE} deletes such pods", some_of(&bare))),
    }
}

/// For a request to terminate without `delete-local-data`.
pub fn check_volumes(volumes: &[LocalVolume]) -> Checked {
    let names = Vec::from_iter(volumes.iter().map(|volume| format!("{} (of {})", volume.name, volume.claim)));
    match names.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "terminating it would destroy the local volume{} {}; --{DELETE_LOCAL_DATA} allows that",
            if names.len() > 1 { "s" } else { "" },
            some_of(&names)
        )),
    }
}

impl Intent {
    pub fn needs_group(self) -> bool {
        self.terminate || self.surge
    }

    /// Whether the instance's group can do this. `given_up` is the capacity that other requests are about to take off it,
    /// and the answer is what this one takes off.
    pub fn check_group(self, instance: &str, group: Option<&ScalingGroup>, given_up: u32) -> Checked<u32> {
        let Some((group, member)) = group.and_then(|group| Some((group, group.member(instance)?))) else {
            return Err("the instance is in no Auto Scaling group, so ebbtide cannot terminate or replace it".into());
        };
        let ScalingGroup { name, min, max, desired, .. } = group;
        let is_suspended = |process: &str| group.suspended.contains(process);
        if !self.decrement && is_suspended("Launch") {
            return Err(format!("the group {name} has Launch suspended, and would not replace it"));
        }
        if self.surge {
            let cause = match () {
                () if group.weighted => format!("the group {name} has weights, and may launch no replacement"),
                () if min == max => {
                    format!(
                        "the group {name} is fixed at {max}, and could not take it back from Standby; raise MaxSize"
                    )
                }
                () if !group.balancers.is_empty() && is_suspended("AddToLoadBalancer") => {
                    format!("the group {name} has AddToLoadBalancer suspended, so a replacement would get no traffic")
                }
                () if member.state != "InService" => format!("Auto Scaling has the instance as {}", member.state),
                () => return Ok(0),
            };
            return Err(cannot_surge(&cause));
        }
        if !(self.terminate && self.decrement && member.is_active()) {
            return Ok(0);
        }
        let weight = member.weight.or((!group.weighted).then_some(1));
        let weight = weight.ok_or_else(|| format!("the group {name} does not say how much of its capacity this is"))?;
        let left = desired.saturating_sub(given_up);
        match () {
            () if left < min + weight => {
                Err(format!("--decrement would take the group {name} from {left} to below its MinSize of {min}"))
            }
            () if self.by_zone && group.zones > 1 && !is_suspended("AZRebalance") => Err(format!(
                "shrinking one zone would have the group {name} terminate instances in the others; suspend AZRebalance"
            )),
            () if group.reuses_instances && !self.surplus => {
                Err(format!("the group {name} would put it in its warm pool, and not terminate it"))
            }
            () => Ok(weight),
        }
    }
}

/// The refusal of a surge for this cause.
pub fn cannot_surge(cause: &str) -> String {
    format!("cannot surge: {cause}; --surge 0 goes without a replacement")
}

/// The cause of one.
pub fn last_target(balancer: &str) -> String {
    format!("Standby would leave {balancer} without a healthy target")
}
