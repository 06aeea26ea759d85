//! How a round ends, and what further notices do to it, in virtual time.

use ebbtide_core::drain::Task;
use ebbtide_core::record::Phase;
use ebbtide_sandbox::Files;
use ebbtide_sim::story::{Ending, Kind};
use ebbtide_sim::world::{Calm, Network, Passage};
use ebbtide_sim::{Scenario, Story, World};
use ebbtide_text::toml_file::TomlFile;

/// This many calls of this task fail.
struct Unwilling(Task, u32);

impl Network for Unwilling {
    fn passage(&mut self, task: &Task) -> Passage {
        let fails = *task == self.0 && self.1 > 0;
        self.1 -= u32::from(fails);
        Passage { lands: !fails, ..Calm.passage(task) }
    }
}

fn run(scenario: &str, network: impl Network + 'static) -> Story {
    let scenario = Scenario::from_file(&TomlFile::from_bytes("test", scenario.as_bytes()).unwrap()).unwrap();
    let mut world = World::new(scenario.clone(), Box::new(scenario.chain(Files::new()).unwrap()));
    world.network = Box::new(network);
    world.run();
    assert!(world.story().passed(), "{}", world.story());
    world.story()
}

/// The minutes in which Events of this reason were reported.
fn minutes(story: &Story, reason: &str) -> Vec<u64> {
    let lines = story.events.iter().filter(|line| line.reason == reason);
    lines.map(|line| story.clock(line.time).as_seconds() / 60).collect()
}

#[test]
fn an_empty_node_is_not_drained_until_its_cordon_lands_or_has_failed_for_long() {
    for (failures, second) in [(5, 6), (u32::MAX, 20)] {
        let scenario = "notice = [{ kind = 'termination-hook' }]\nsettings.default.notice.all.deregister = false";

        let story = run(scenario, Unwilling(Task::Mark, failures));

        assert_eq!(story.nodes[0].finished.map(|end| story.clock(end).as_seconds()), Some(second), "{story}");
    }
}

#[test]
fn a_request_to_terminate_works_after_one_that_could_not_be_met() {
    // The command replaces its earlier request. One that is written into the Drain stands beside it.
    for earlier in ["withdrawn_at = '5m'", ""] {
        let scenario = format!(
            "[[notice]]\nkind = 'request'\ndetails.terminate = 'true'\n{earlier}
            [[notice]]\nkind = 'request'\ndetails.terminate = 'true'\nat = '5m'
            [[pod]]\nname = 'web'"
        );

        let story = run(&scenario, Unwilling(Task::Terminate, 8));

        assert_eq!(minutes(&story, "DrainFailed"), [0], "{story}");
        assert_eq!(minutes(&story, "TerminationRequested"), [5], "{story}");
        assert_eq!((minutes(&story, "NodeDeleted"), story.nodes[0].phase), (vec![5], Some(Phase::Completed)));
    }
}

#[test]
fn a_termination_that_failed_does_not_pass_for_done_when_a_further_notice_comes() {
    let scenario = "notice = [{ kind = 'request', details.terminate = 'true' }, { kind = 'launch-hook', at = '5m' }]
        settings.default.delete_node = 'after-drain'";

    let story = run(scenario, Unwilling(Task::Terminate, u32::MAX));

    assert_eq!((story.nodes[0].phase, minutes(&story, "NodeDeleted")), (Some(Phase::Failed), vec![]), "{story}");
}

#[test]
fn a_request_terminates_an_instance_that_has_stopped() {
    let scenario = "notice = [{ kind = 'stopping' }, { kind = 'request', at = '2m', details.terminate = 'true' }]";

    let story = run(scenario, Calm);

    assert_eq!(
        (minutes(&story, "TerminationRequested"), minutes(&story, "NodeDeleted")),
        (vec![2], vec![2]),
        "{story}"
    );
}

#[test]
fn a_hook_that_comes_after_the_release_is_answered_at_once() {
    let ended = [
        "kind = 'spot'",
        "kind = 'request'",
        "kind = 'request', withdrawn_at = '30s'",
        "kind = 'maintenance', deadline = '10m'",
        "kind = 'rebalance'",
        "kind = 'launch-hook'",
    ];
    for earlier in ended {
        for (kind, action) in [("termination", "drain"), ("termination", "ignore"), ("launch", "drain")] {
            let story = run(
                &format!(
                    "notice = [{{ {earlier} }}, {{ kind = '{kind}-hook', at = '1m' }}]
                    relabel_pods = false
                    pod = [{{ name = 'web' }}]
                    settings.default.notice = {{ rebalance.action = 'cordon', {kind}-hook.action = '{action}' }}"
                ),
                Calm,
            );

            let mut hooks = story.nodes[0].bars.iter().filter(|bar| bar.kind == Kind::Hook);
            let hook = hooks.next_back().unwrap();
            let (since, until) = (story.clock(hook.start.unwrap()), story.clock(hook.end.unwrap()));
            assert!(since.as_seconds() == 60 && until.as_seconds() < 70, "{earlier}, then {kind}:\n{story}");
            assert_eq!(hook.outcome, Ending::Continue, "{earlier}, then {kind}:\n{story}");
        }
    }
}

#[test]
fn a_window_that_moves_far_puts_the_node_back_in_service_until_then() {
    // While its pod is leaving, and after the drain.
    for (moved_at, minute) in [("1h2s", 60), ("90m", 90)] {
        let scenario = format!(
            "notice = [{{ kind = 'maintenance', deadline = '2h', moved_at = '{moved_at}', moved_by = '10h' }}]
            pod = [{{ name = 'web' }}]\nbalancer = [{{ name = 'front' }}]"
        );

        let story = run(&scenario, Calm);

        assert_eq!(minutes(&story, "Cordoned"), [60, 11 * 60], "{story}");
        assert_eq!(minutes(&story, "Restored"), [minute, 12 * 60], "{story}");
        assert_eq!(minutes(&story, "Deregistering"), [60, 11 * 60], "{story}");
    }
}

#[test]
fn a_window_that_moves_a_little_leaves_the_node_drained() {
    let story = run("notice = [{ kind = 'maintenance', deadline = '2h', moved_at = '65m', moved_by = '10m' }]", Calm);

    assert_eq!((minutes(&story, "Cordoned"), minutes(&story, "Restored")), (vec![60], vec![130]), "{story}");
}
