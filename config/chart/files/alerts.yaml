# Prometheus alert rules. The chart wraps them in a PrometheusRule; without the operator, list this file in rule_files.
groups:
  - name: ebbtide
    rules:
      - alert: EbbtideHasNoLeader
        expr: absent(ebbtide_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No ebbtide replica leads, so no node is being drained.
          description: Look at the pods, their logs and the Lease named ebbtide.
          runbook: docs/guides/on-call.md#ebbtidehasnoleader
      - alert: EbbtideNotReady
        expr: ebbtide_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An ebbtide replica has not been ready for 5 minutes.
          description: Its /readyz names the cause.
          runbook: docs/guides/on-call.md#ebbtidenotready
      - alert: EbbtideWebhookUnreachable
        expr: max(ebbtide_webhook_unreachable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server does not reach ebbtide's eviction webhook, so other tools' drains are not protected.
          description: The pods' /readyz and `ebbtide doctor` name the cause.
          runbook: docs/guides/on-call.md#ebbtidewebhookunreachable
      - alert: EbbtideMissedDeadline
        expr: sum(increase(ebbtide_deadlines_missed_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drain ran out of time with pods left on the node.
          description: Find it with `ebbtide status`; `ebbtide explain NODE` names the pods.
          runbook: docs/guides/on-call.md#ebbtidemisseddeadline
      - alert: EbbtideDrainFailed
        expr: sum by (kind) (increase(ebbtide_drains_finished_total{phase="Failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A drain for a {{ $labels.kind }} notice failed.
          description: Find it with `ebbtide status`; `ebbtide explain NODE` says what blocked it.
          runbook: docs/guides/on-call.md#ebbtidedrainfailed
      - alert: EbbtideBypassedBudget
        expr: sum(increase(ebbtide_budgets_bypassed_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A pod was deleted past its PodDisruptionBudget, because its node was about to go.
          description: Give the workload another replica, or a budget that lets one pod leave.
          runbook: docs/guides/on-call.md#ebbtidebypassedbudget
      - alert: EbbtideLostHook
        expr: sum(increase(ebbtide_hooks_total{outcome="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A lifecycle hook ended before ebbtide answered it.
          description: Check the hook's heartbeat timeout, and that nothing else answers it.
          runbook: docs/guides/on-call.md#ebbtidelosthook
      - alert: EbbtidePolicyNotLoaded
        expr: max by (file) (ebbtide_policy_load_error) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} keeps the newest policies from loading."
          description: The log and `ebbtide doctor` give the reason.
          runbook: docs/guides/on-call.md#ebbtidepolicynotloaded
      - alert: EbbtidePolicyFailing
        expr: sum by (policy) (increase(ebbtide_policy_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The policy {{ $labels.policy }} is failing, which holds drains until AWS is about to act.
          description: "`ebbtide explain NODE` gives the reason, and `ebbtide policy replay --node NODE` reproduces it."
          runbook: docs/guides/on-call.md#ebbtidepolicyfailing
      - alert: EbbtideCallsFailing
        expr: |
          sum by (api) (rate(ebbtide_api_calls_total{outcome="error"}[10m]))
            / sum by (api) (rate(ebbtide_api_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most of ebbtide's {{ $labels.api }} calls are failing.
          description: Run `ebbtide doctor`; a missing permission is the usual cause.
          runbook: docs/guides/on-call.md#ebbtidecallsfailing
      - alert: EbbtideThrottled
        expr: sum by (api) (rate(ebbtide_throttles_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: ebbtide's {{ $labels.api }} calls have been throttled for 15 minutes.
          description: The limit is shared with every other client in the account and region.
          runbook: docs/guides/on-call.md#ebbtidethrottled
      - alert: EbbtideNodesNotCovered
        expr: max((ebbtide_nodes - ebbtide_covered_nodes) and ebbtide_leader == 1) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: ebbtide would not drain {{ $value }} of the nodes.
          description: "`ebbtide doctor` names them. This is expected for Fargate's and Karpenter's nodes."
          runbook: docs/guides/on-call.md#ebbtidenodesnotcovered
      - alert: EbbtidePaused
        expr: max by (by, reason) (ebbtide_pause_info) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.by }} has paused ebbtide: {{ $labels.reason }}"
          description: Nodes are not being drained. `ebbtide status` shows those that wait, and `ebbtide resume` ends it.
          runbook: docs/guides/on-call.md#ebbtidepaused
      - alert: EbbtideCeilingReached
        expr: sum(ebbtide_drains_held{reason="Ceiling"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The ceiling on nodes out of service holds {{ $value }} of the drains back.
          description: "`ebbtide status` names them. Put nodes back with `ebbtide cancel`, or pass it with `ebbtide drain`."
          runbook: docs/guides/on-call.md#ebbtideceilingreached
      - alert: EbbtideDrainHasNoPlan
        expr: sum(ebbtide_drains_held{reason=~"NoPlan|LookUp"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A drain is held, because a policy fails or cannot read what it has asked for.
          description: "`ebbtide explain NODE` names the policy. Fix or remove it."
          runbook: docs/guides/on-call.md#ebbtidedrainhasnoplan
      - alert: EbbtideDrainBlocked
        expr: max(ebbtide_blocked_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: A drain has been blocked for {{ $value | humanizeDuration }}.
          description: "`ebbtide explain NODE` says by what. `ebbtide extend` gives it time, and `ebbtide let-go` ends the wait."
          runbook: docs/guides/on-call.md#ebbtidedrainblocked
