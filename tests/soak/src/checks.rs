//! Every check and every excuse. Each check is made in one place, so that a live one cannot hide a dead one in its count.

/// Declares an enum with a name for each variant, and a list of them all.
macro_rules! named {
    ($(#[$meta:meta])* $type:ident { $($(#[$variant_meta:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $type {
            $($(#[$variant_meta])* $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

named! {
    /// Named `INVARIANT` or `INVARIANT/CASE`. `docs/contributing/testing.md` explains each invariant.
    Check {
        Pace = "keeps-pace/eviction",
        PaceOfTraffic = "keeps-pace/traffic-first",
        Budget = "keeps-budget/eviction",
        BudgetOfTraffic = "keeps-budget/traffic-first",
        LastReady = "keeps-floor/last-ready",
        Quorum = "keeps-floor/quorum",
        SuccessorByLabel = "successor-first/relabelled",
        LastTarget = "last-target-stays/drain",
        LastInStandby = "last-target-stays/standby",
        LastInOutage = "last-target-stays/outage",
        HealthChecked = "last-target-stays/health-checked",
        OrphanOnRecord = "no-orphans/on-record",
        OrphanRestored = "no-orphans/restored",
        NoOrphanLeft = "no-orphans/at-rest",
        NoSparePod = "no-orphans/spare-pod",

        TheirNode = "their-drain/node",
        TheirEvictions = "their-drain/evictions",
        TheirPods = "their-drain/pods",
        KarpenterIsTold = "their-drain/karpenter",
        HoldEnds = "holds-end",
        AdmittedOnceCleared = "admitted-once-cleared",
        OwnNode = "own-node-only/patch",
        OwnReplacement = "own-node-only/replacement",
        OwnPods = "own-node-only/pod",
        OwnMarks = "own-marks-only/mark",
        RelabelAllowed = "own-marks-only/relabel",
        OwnHooks = "own-hooks-only",
        ForANotice = "only-for-a-notice",
        StayingPods = "staying-pods-stay",
        FullGrace = "full-grace",
        RecordedMark = "recorded-first/mark",
        RecordedTarget = "recorded-first/target",
        FinalInOutage = "recorded-first/outage",
        RecordedStandby = "recorded-first/standby",
        RecordedLeaving = "recorded-first/leaving-standby",
        RecordedRelabel = "recorded-first/relabel",
        FencedWhenDown = "gone-means-gone/fence",
        DeletedWhenGone = "gone-means-gone/node",
        DrainedInSight = "gone-means-gone/outage",

        Waves = "waves-in-order/pod",
        WavesOfStatefulSets = "waves-in-order/stateful-set",
        PodWait = "pods-may-finish/wait",
        Settling = "pods-may-finish/settle",
        OneAtATime = "one-at-a-time",
        OwnCordon = "cordons-first/own",
        OtherCordons = "cordons-first/others",
        Replacement = "replacement-first/await",
        Surge = "replacement-first/surge",
        RoomFirst = "room-first",
        BarePodKept = "destroys-nothing/bare-pod",
        LocalDataKept = "destroys-nothing/local-volume",
        PodHeld = "holds-hold/pod",
        DrainHeld = "holds-hold/drain",
        BypassIsForced = "budgets-respected/forced",
        BypassAfterEviction = "budgets-respected/evicted-first",
        BypassIsLate = "budgets-respected/late",
        LetGoGoes = "let-go-goes",
        RunsHappen = "runs-happen/node",
        PodRunsHappen = "runs-happen/pod",
        RunsBlock = "runs-block/node",
        PodRunsBlock = "runs-block/pod",
        RunsOnce = "runs-once",

        DrainedIsClosed = "drained-means-empty/cordon",
        DrainedOfPods = "drained-means-empty/pods",
        DrainedAfterMeddling = "drained-means-empty/after-meddling",
        DrainedOfTargets = "drained-means-empty/targets",
        Volumes = "volumes-first",
        GivesUpWaiting = "drained-first/waited-too-long",
        GivesUpInTime = "drained-first/time-is-up",
        GivesUpExtended = "drained-first/extended",
        TerminatedDrained = "drained-first/terminate",
        IgnoredHookContinues = "drained-first/ignored-hook",
        AnswerAfterALook = "drained-first/look",
        AnswerEvicts = "drained-first/evicting-plan",
        AnswerAsPlanned = "answers-as-planned",
        StartsOnTime = "turns-kept/start",
        Turns = "turns-kept/limit",
        TimersStand = "timers-stand",

        PauseHoldsCalls = "pause-holds/call",
        PauseHoldsStart = "pause-holds/start",
        UnderTheCeiling = "under-the-ceiling",
        BypassGranted = "failures-never-escalate/bypass",
        StartsPlanned = "failures-never-escalate/start",
        ClaimsBorneOut = "claims-borne-out",
        StopsOnNewPlan = "reloads-reach/eviction",
        IgnoredAfterReload = "reloads-reach/ignored",
        Replans = "reloads-reach/plan",

        DeadlineWins = "deadline-wins/pod",
        DeadlineAfterFailure = "deadline-wins/failed-policy",
        HooksKeptAlive = "hooks-kept-alive",
        HookAnsweredAtEnd = "hooks-answered/finished",
        HookNeverExpires = "hooks-answered/expiry",
        WaitEnds = "every-wait-ends",
        RunEnds = "every-run-ends/at-rest",
        ClockMoves = "every-run-ends/clock",
        WakesInTime = "wakes-in-time",
        NoPanic = "no-panic",

        NoticesSeen = "no-notice-lost/seen",
        NotCancelled = "no-notice-lost/not-cancelled",
        StaysCordoned = "no-notice-lost/cordon",
        TerminationAsked = "requests-carried-out/asked",
        TerminationFailed = "requests-carried-out/said",
        NotIdle = "undone/nothing-due",
        NoticesEnd = "undone/notices",
        MarksUndone = "undone/marks",
        StandbyUndone = "undone/standby",
        SizeUndone = "undone/group-size",
        ReplacementUndone = "undone/replacement",
        TargetsUndone = "undone/targets",
        NodeDeleted = "node-deleted",
        DeletedDrainGoes = "drains-go/deleted",
        DrainGoesWithInstance = "drains-go/terminated",
        CancelledDrainsGo = "drains-go/cancelled",
        FleetIsEmpty = "drains-go/leader",
    }
}

named! {
    /// Why a check does not apply. Each says what ends it: none may last for the rest of a run.
    Excuse {
        /// Only the pod's grace and the margin are left before AWS acts, or before a drain with haste times out. It ends
        /// with that notice.
        LastMoment = "last-moment",
        /// An operator has let this pod or run go, for this round.
        LetGo = "let-go",
        /// It is the daemon's own pod, which goes once its drain is over.
        OwnPod = "own-pod",
        /// The pod or Node became Ready, or the pod landed, no longer before the call than a watch may lag.
        NotSeenYet = "not-seen-yet",
        /// RBAC denies a read without which no pod may be relabelled, for as long as it does.
        ReadDenied = "read-denied",
        /// A call has failed or hung, or the leader or the API server has been away, within the last 30 s.
        Recovering = "recovering",
        /// Somebody has uncordoned, deleted or registered the node within the last 30 s.
        Meddling = "meddling",
        /// The wait has had the time that the plan gives it, in this round.
        WaitedAsPlanned = "waited-as-planned",
        /// The drain's time is up, in this round.
        TimeIsUp = "time-is-up",
        /// AWS is about to act, and cannot be made to wait. It ends with that notice.
        Imminent = "imminent",
        /// A policy is failing, until its next good plan.
        PolicyFailing = "policy-failing",
        /// A run has failed this round.
        RunFailed = "run-failed",
        /// A run of the same name from the round before is under way, until its timeout.
        EarlierRun = "earlier-run",
        /// A wave that nobody asked for is open, while an earlier pod has been refused for 20 s.
        LongRefused = "long-refused",
        /// The node has no pod of a `Local` Service, so it can answer nothing there until it has one.
        NoLocalPod = "no-local-pod",
        /// Another target was lost to AWS or to an operator, so shortly before the call that no read could show it.
        TargetJustLost = "target-just-lost",
        /// The instance is about to be terminated, so nothing will have to be undone. It is for that one target.
        NeverComesBack = "never-comes-back",
        /// The Drain was deleted while its instance was stopped, and ELB took no registration. It is for those targets.
        DrainDeleted = "drain-deleted",
        /// Auto Scaling has refused or failed each try to undo a surge, and an Event says so. It is for that surge.
        GaveUp = "gave-up",
        /// The drain is held, for as long as it is.
        Held = "held",
    }
}
