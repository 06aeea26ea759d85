//! The bundled policy's settings in a seed.

use crate::dice::Dice;

/// `default.toml`. Its spans are shorter than the defaults, since an idle hour costs as much as a drain.
pub fn settings(dice: &mut Dice) -> toml::Table {
    let mut text = String::new();
    let mut table = |dice: &mut Dice, head: &str, chance: u32, lines: &[&str]| {
        text.extend([head, "\n"]);
        for choices in lines {
            let choices: Vec<&str> = choices.split('|').collect();
            text.extend(dice.maybe(chance, |dice| [dice.pick(&choices), "\n"]).into_iter().flatten());
        }
    };
    table(dice, "", 20, &["delete_node = 'after-drain'|delete_node = 'never'", "out_of_service = true"]);
    let all = [
        "max_per_zone = 1",
        "settle = '5s'|settle = '100s'",
        "labels = { team = 'ours' }",
        "taints = ['leaving:NoSchedule']",
        "replace_first = true",
        "await_replacement = '40s'|await_replacement = '150s'",
        "wait_for_pod_addresses = true",
        "workload_timeout = '1m'",
        "queue_timeout = '1m'",
        "haste = '2m'",
    ];
    table(dice, "[notice.all]", 12, &all);
    table(dice, "[notice.spot]\nexpire_after = '4m'", 20, &["terminate_early = true"]);
    let hook = ["action = 'ignore'", "max_parallel = 1", "hook_result_on_failure = 'abandon'"];
    table(dice, "[notice.termination-hook]\ndrain_timeout = '5m'", 12, &hook);
    table(dice, "[notice.launch-hook]\ndrain_timeout = '5m'", 12, &["action = 'ignore'"]);
    table(
        dice,
        "[notice.request]\ndrain_timeout = '4m'",
        15,
        &["on_timeout = 'complete'", "replacement_timeout = '100s'"],
    );
    table(dice, "[notice.maintenance]\nahead = '12m'\nexpire_after = '5m'", 0, &[]);
    for advice in ["rebalance", "health-issue"] {
        let head = format!("[notice.{advice}]\ndrain_timeout = '3m'\nexpire_after = '6m'");
        table(dice, &head, 80, &["action = 'cordon'|action = 'drain'"]);
    }
    for run in 0..dice.pick(&[0, 0, 1, 2]) {
        let stage = dice.pick(&["received", "pre-drain", "post-drain", "pre-release", "done", "failed"]);
        let head = format!("[run.run-{run}]\naction = 'call'\nstage = '{stage}'");
        table(dice, &head, 60, &["blocking = true", "on_failure = 'hold'|on_failure = 'fail'"]);
    }
    text.parse().expect("the settings are TOML")
}
