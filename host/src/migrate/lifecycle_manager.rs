//! lifecycle-manager's `serve` flags, and what they mean here.

use std::path::PathBuf;

use clap::{ArgAction, CommandFactory, Parser};
use serde_json::json;

use super::options::{Options, go_bool};
use super::{Translation, seconds};

/// lifecycle-manager's flags, with its defaults.
#[derive(Clone, Debug, Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Flags {
    /// The AWS region
    #[arg(long)]
    region: String,
    /// The queue to read
    #[arg(long, value_name = "NAME")]
    queue_name: String,
    /// A kubeconfig, for running outside the cluster
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    local_mode: String,
    /// debug, info or warning
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: String,
    /// How many nodes drain at once
    #[arg(long, value_name = "COUNT", default_value_t = 32)]
    max_drain_concurrency: u32,
    /// The longest that a drain may take
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    max_time_to_process: u32,
    /// A drain gets this long for each of --drain-retries. With 0, nodes are cordoned but not drained
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    drain_timeout: u32,
    /// See --drain-timeout
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    drain_retries: u32,
    /// Further time, in which pods that are left are deleted past their budgets. With 0, none is
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    max_termination_grace_period: i32,
    /// Take instances out of load balancers
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = go_bool)]
    with_deregister: bool,
    /// The kinds of load balancer
    #[arg(long, value_name = "KIND", value_delimiter = ',', default_value = "classic-elb,target-group")]
    #[arg(value_parser = ["classic-elb", "target-group"])]
    deregister_target_types: Vec<String>,
    /// No effect: kubectl is not used
    #[arg(long, value_name = "FILE")]
    kubectl_path: Option<String>,
    /// No effect: pods on a dead node are waited for only until their grace is over
    #[arg(long, value_name = "SECONDS")]
    drain_timeout_unknown: Option<String>,
    /// No effect, as in lifecycle-manager
    #[arg(long, value_name = "SECONDS")]
    drain_interval: Option<String>,
    /// No effect: a long poll returns as soon as there is a message
    #[arg(long, value_name = "SECONDS")]
    polling_interval: Option<String>,
    /// No effect: the AWS SDK refreshes credentials itself
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    refresh_expired_credentials: Option<String>,
}

impl Flags {
    /// The kubeconfig that `--local-mode` names.
    pub fn kubeconfig(&self) -> Option<PathBuf> {
        (!self.local_mode.is_empty()).then(|| self.local_mode.clone().into())
    }

    /// Adds what the flags come to.
    pub fn translate(&self, out: &mut Translation) {
        out.queue_name = Some(self.queue_name.clone());
        out.config["aws"]["region"] = json!(self.region);
        out.config["log"]["level"] = json!(self.log_level.to_lowercase().replace("warning", "warn"));
        let scans = |kind: &str| self.with_deregister && self.deregister_target_types.iter().any(|it| it == kind);
        out.config["load_balancers"] = json!({"target_groups": scans("target-group"), "classic": scans("classic-elb")});

        let evicting = u64::from(self.drain_timeout) * u64::from(self.drain_retries);
        let deleting = u64::try_from(self.max_termination_grace_period).unwrap_or(0);
        let longest = u64::from(self.max_time_to_process);
        let hook = &mut out.settings["notice"]["termination-hook"];
        *hook = json!({
            "max_parallel": self.max_drain_concurrency,
            "bypass_budgets": deleting > 0,
            "hook_result_on_failure": "abandon",
        });
        if evicting == 0 {
            hook["action"] = json!("cordon");
        } else {
            hook["drain_timeout"] = seconds(longest.min(evicting + deleting));
            if deleting > 0 {
                hook["haste"] = seconds(deleting);
            }
        }
        out.settings["notice"]["all"] = match self.with_deregister {
            true => json!({"labels": {"alpha.service-controller.kubernetes.io/exclude-balancer": "true"}}),
            false => json!({"exclude": false, "deregister": false}),
        };

        let idle = [
            ("--kubectl-path", &self.kubectl_path),
            ("--drain-timeout-unknown", &self.drain_timeout_unknown),
            ("--drain-interval", &self.drain_interval),
            ("--polling-interval", &self.polling_interval),
            ("--refresh-expired-credentials", &self.refresh_expired_credentials),
        ];
        for (name, _) in idle.iter().filter(|(_, value)| value.is_some()) {
            out.note(name, "has no effect in ebbtide");
        }
    }
}

/// Translates a manifest's options through the same parser as `ebbtide serve`.
pub(super) fn translate(options: &mut Options, out: &mut Translation) -> anyhow::Result<()> {
    let mut args = vec!["serve".to_owned()];
    for name in Flags::command().get_arguments().filter_map(|flag| flag.get_long()) {
        args.extend(options.text(name)?.map(|value| format!("--{name}={value}")));
    }
    let flags = Flags::try_parse_from(args).map_err(|error| {
        let text = error.to_string();
        let cause: Vec<_> = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty()).collect();
        anyhow::anyhow!(ebbtide_text::brief(&cause.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" "), 400))
    })?;
    flags.translate(out);
    if flags.kubeconfig().is_some() {
        out.note("--local-mode", "not carried over; set KUBECONFIG");
    }
    out.note_shared_differences();
    let deleting = "a pod is deleted past its budget only when its grace just fits in drain_timeout, and the Node once \
                    the instance has terminated";
    out.note("deletions", deleting);
    if flags.with_deregister {
        out.note("load balancers", "are drained while the pods are, and within the same drain_timeout");
    }
    out.note("other notices", "spot warnings and maintenance are acted on too, if a rule sends them to the queue");
    Ok(())
}
