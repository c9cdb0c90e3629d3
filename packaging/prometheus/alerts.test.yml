# Run with: promtool test rules packaging/prometheus/alerts.test.yml
#
# Each test has nodes in trouble and nodes that are nearly so, a sample a minute. It lists every alert
# that fires, so each rule is also seen to stay quiet on all the others' cases.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a node that is down, one that restarts, and another job
    interval: 1m
    input_series:
      - {series: 'up{job="mirror", instance="a"}', values: 1 0x9}
      - {series: 'up{job="mirror", instance="b"}', values: 1 1 1 1 0 1x5}
      - {series: 'up{job="other", instance="c"}', values: 0x9}
    promql_expr_test:
      - expr: &firing count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 2m
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MirrorNodeDown"}', value: 1}

  - name: topologies that expire in five minutes and in eight days
    interval: 1m
    input_series:
      - {series: 'mirror_topology_expiry_timestamp_seconds{node="r1"}', values: 300x10}
      - {series: 'mirror_topology_expiry_timestamp_seconds{node="r2"}', values: 691200x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MirrorTopologyExpiring", node="r1"}', value: 1}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="MirrorTopologyExpired", node="r1"}', value: 1}

  - name: a revision that one node misses, beside another network
    interval: 1m
    input_series:
      - {series: 'mirror_topology_revision{node="r1", job="mirror"}', values: 1 2x30}
      - {series: 'mirror_topology_revision{node="r2", job="mirror"}', values: 1x5 2x25}
      - {series: 'mirror_topology_revision{node="r3", job="mirror"}', values: 1x30}
      - {series: 'mirror_topology_revision{node="r4", job="mirror-lab"}', values: 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MirrorTopologyBehind", node="r3"}', value: 1}

  - name: a disk that fails, and one that recovers at once
    interval: 1m
    input_series:
      - {series: 'mirror_relay_disk_failing{node="r1"}', values: 0 1x5}
      - {series: 'mirror_relay_disk_failing{node="r2"}', values: 0 0 1 0x3}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="MirrorDiskFailing", node="r1"}', value: 1}

  - name: a slow disk, a quick one and an idle one
    interval: 1m
    input_series:
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r1", le="0.5"}', values: 0+5x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r1", le="1"}', values: 0+10x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r1", le="+Inf"}', values: 0+10x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r2", le="0.5"}', values: 0+99x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r2", le="1"}', values: 0+100x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r2", le="+Inf"}', values: 0+100x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r3", le="0.5"}', values: 5x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r3", le="1"}', values: 5x20}
      - {series: 'mirror_relay_disk_sync_seconds_bucket{node="r3", le="+Inf"}', values: 5x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MirrorDiskSlow", node="r1"}', value: 1}

  - name: relays that fill by rounds and by bytes
    interval: 1m
    input_series:
      - {series: 'mirror_relay_backlog_rounds{node="r1"}', values: 41x15}
      - {series: 'mirror_relay_backlog_limit_rounds{node="r1"}', values: 100x15}
      - {series: 'mirror_relay_backlog_bytes{node="r2", storage="memory"}', values: 41x15}
      - {series: 'mirror_relay_backlog_limit_bytes{node="r2", storage="memory"}', values: 100x15}
      - {series: 'mirror_relay_backlog_bytes{node="r3", storage="disk"}', values: 39x15}
      - {series: 'mirror_relay_backlog_limit_bytes{node="r3", storage="disk"}', values: 100x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="MirrorRelayFilling", node="r1"}', value: 1}
          - {labels: '{alertname="MirrorRelayFilling", node="r2"}', value: 1}

  - name: connections over both transports together
    interval: 1m
    input_series:
      - {series: 'mirror_relay_connections{node="r1", transport="quic"}', values: 50x15}
      - {series: 'mirror_relay_connections{node="r1", transport="tcp"}', values: 31x15}
      - {series: 'mirror_relay_connections_limit{node="r1"}', values: 100x15}
      - {series: 'mirror_relay_connections{node="r2", transport="quic"}', values: 79x15}
      - {series: 'mirror_relay_connections_limit{node="r2"}', values: 100x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="MirrorRelayCrowded", node="r1"}', value: 1}

  - name: refusals that go on, and one burst
    interval: 1m
    input_series:
      - {series: 'mirror_relay_rounds_refused_total{node="r1", reason="mailbox_full"}', values: 0+2x20}
      - {series: 'mirror_relay_rounds_refused_total{node="r2", reason="rate"}', values: 0 900x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MirrorRoundsRefused", node="r1"}', value: 1}

  - name: a forgery fires at once and stays
    interval: 1m
    input_series:
      - {series: 'mirror_agent_rounds_forged_total{node="bob"}', values: 0 1x130}
      - {series: 'mirror_agent_rounds_forged_total{node="carol"}', values: 0x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="MirrorForgery", node="bob"}', value: 1}
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="MirrorForgery", node="bob"}', value: 1}

  - name: no majority, none to spare, and a rolling restart
    interval: 1m
    input_series:
      - {series: 'mirror_agent_spare_faults{node="alice"}', values: -1x10}
      - {series: 'mirror_agent_spare_faults{node="bob"}', values: 0x10}
      - {series: 'mirror_agent_spare_faults{node="carol"}', values: 1 0 1 0 1 0 0 1x3}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="MirrorNoMajority", node="alice"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="MirrorNoMajority", node="alice"}', value: 1}
          - {labels: '{alertname="MirrorNoSpareFaults", node="bob"}', value: 1}

  - name: a link that is down, one over TCP and one over QUIC
    interval: 1m
    input_series:
      - {series: 'mirror_agent_link_up{node="alice", relay="r1", transport="quic"}', values: 0x70}
      - {series: 'mirror_agent_link_up{node="alice", relay="r1", transport="tcp"}', values: 0x70}
      - {series: 'mirror_agent_link_up{node="bob", relay="r1", transport="quic"}', values: 0x70}
      - {series: 'mirror_agent_link_up{node="bob", relay="r1", transport="tcp"}', values: 1x70}
      - {series: 'mirror_agent_link_up{node="carol", relay="r1", transport="quic"}', values: 1x70}
      - {series: 'mirror_agent_link_up{node="carol", relay="r1", transport="tcp"}', values: 0x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MirrorLinkDown", node="alice"}', value: 1}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="MirrorLinkDown", node="alice"}', value: 1}
          - {labels: '{alertname="MirrorUdpBlocked", node="bob"}', value: 1}

  - name: sends that fail, and sends that a receiver rejects
    interval: 1m
    input_series:
      - {series: 'mirror_agent_messages_sent_total{node="alice", outcome="no_quorum"}', values: 0+1x20}
      - {series: 'mirror_agent_messages_sent_total{node="bob", outcome="stored"}', values: 0+99x20}
      - {series: 'mirror_agent_messages_sent_total{node="bob", outcome="rejected"}', values: 0+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MirrorSendsFailing", node="alice"}', value: 1}

  - name: unconfirmed rounds that go on, and those of one outage
    interval: 1m
    input_series:
      - {series: 'mirror_agent_rounds_unconfirmed_total{node="bob"}', values: 0+1x30}
      - {series: 'mirror_agent_rounds_unconfirmed_total{node="carol"}', values: 0 50x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="MirrorRoundsUnconfirmed", node="bob"}', value: 1}

  - name: a deep queue, which one relay can neither invent nor hide
    interval: 1m
    input_series:
      - {series: 'mirror_queue_messages{job="a", node="ops", agent="bob"}', values: 200000x20}
      - {series: 'mirror_queue_messages{job="a", node="ops", agent="carol"}', values: 90000x20}
      - {series: 'mirror_relay_waiting_messages{job="liar", node="r1"}', values: 200000x20}
      - {series: 'mirror_relay_waiting_messages{job="liar", node="r2"}', values: 90000x20}
      - {series: 'mirror_relay_waiting_messages{job="liar", node="r3"}', values: 90000x20}
      - {series: 'mirror_relay_waiting_messages{job="true", node="r1"}', values: 0x20}
      - {series: 'mirror_relay_waiting_messages{job="true", node="r2"}', values: 200000x20}
      - {series: 'mirror_relay_waiting_messages{job="true", node="r3"}', values: 200000x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: count by (alertname, job, agent) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MirrorQueueDeep", job="a", agent="bob"}', value: 1}
          - {labels: '{alertname="MirrorQueueDeep", job="true"}', value: 1}

  - name: old mail
    interval: 1m
    input_series:
      - {series: 'mirror_queue_oldest_message_age_seconds{job="a", node="ops", agent="bob"}', values: 4000x20}
      - {series: 'mirror_queue_oldest_message_age_seconds{job="a", node="ops", agent="carol"}', values: 3000x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="liar", node="r1"}', values: 4000x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="liar", node="r2"}', values: 3000x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="liar", node="r3"}', values: 3000x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="true", node="r1"}', values: 0x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="true", node="r2"}', values: 4000x20}
      - {series: 'mirror_relay_oldest_message_age_seconds{job="true", node="r3"}', values: 4000x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: count by (alertname, job, agent) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MirrorQueueStale", job="a", agent="bob"}', value: 1}
          - {labels: '{alertname="MirrorQueueStale", job="true"}', value: 1}

  - name: a full mailbox
    interval: 1m
    input_series:
      - {series: 'mirror_queue_full_mailboxes{job="a", node="ops", agent="bob"}', values: 1x20}
      - {series: 'mirror_queue_full_mailboxes{job="a", node="ops", agent="carol"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: count by (alertname, job, agent) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MirrorQueueFull", job="a", agent="bob"}', value: 1}

  - name: dead letters
    interval: 1m
    input_series:
      - {series: 'mirror_queue_dead_letters{job="a", node="ops", agent="bob"}', values: 1x20}
      - {series: 'mirror_queue_dead_letters{job="a", node="ops", agent="carol"}', values: 0x20}
      - {series: 'mirror_relay_dead_letters{job="liar", node="r1"}', values: 1x20}
      - {series: 'mirror_relay_dead_letters{job="liar", node="r2"}', values: 0x20}
      - {series: 'mirror_relay_dead_letters{job="liar", node="r3"}', values: 0x20}
      - {series: 'mirror_relay_dead_letters{job="true", node="r1"}', values: 0x20}
      - {series: 'mirror_relay_dead_letters{job="true", node="r2"}', values: 1x20}
      - {series: 'mirror_relay_dead_letters{job="true", node="r3"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - expr: count by (alertname, job, agent) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MirrorDeadLetters", job="a", agent="bob"}', value: 1}
          - {labels: '{alertname="MirrorDeadLetters", job="true"}', value: 1}

  - name: a quarantine that nobody reviews
    interval: 1m
    input_series:
      - {series: 'mirror_guard_quarantine_messages{node="bob"}', values: 2x70}
      - {series: 'mirror_guard_quarantine_messages{node="carol"}', values: 2x30 0 1x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 50m}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="MirrorQuarantineWaiting", node="bob"}', value: 1}

  - name: reload failures, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_topology_reload_failures_total{node="early"}', values: 1x140}
      - {series: 'mirror_topology_reload_failures_total{node="later"}', values: 0x70 1x70}
      - {series: 'mirror_topology_reload_failures_total{node="never"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorReloadFailed", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorReloadFailed", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: disk errors, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_relay_disk_errors_total{node="early", operation="read"}', values: 1x140}
      - {series: 'mirror_relay_disk_errors_total{node="later", operation="read"}', values: 0x70 1x70}
      - {series: 'mirror_relay_disk_errors_total{node="never", operation="read"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorDiskErrors", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorDiskErrors", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: dissent, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_agent_dissent_total{node="early", relay="r2"}', values: 1x140}
      - {series: 'mirror_agent_dissent_total{node="later", relay="r2"}', values: 0x70 1x70}
      - {series: 'mirror_agent_dissent_total{node="never", relay="r2"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorRelayDissents", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorRelayDissents", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: messages skipped, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_agent_messages_skipped_total{node="early"}', values: 1x140}
      - {series: 'mirror_agent_messages_skipped_total{node="later"}', values: 0x70 1x70}
      - {series: 'mirror_agent_messages_skipped_total{node="never"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorGap", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorGap", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: messages expired, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_agent_messages_expired_total{node="early"}', values: 1x140}
      - {series: 'mirror_agent_messages_expired_total{node="later"}', values: 0x70 1x70}
      - {series: 'mirror_agent_messages_expired_total{node="never"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorMessagesExpired", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorMessagesExpired", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: mail expired at a relay, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_relay_messages_expired_total{node="early"}', values: 1x140}
      - {series: 'mirror_relay_messages_expired_total{node="later"}', values: 0x70 1x70}
      - {series: 'mirror_relay_messages_expired_total{node="never"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorMailExpiredUnread", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorMailExpiredUnread", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}

  - name: rounds unreadable, before the first scrape and after it
    interval: 1m
    input_series:
      - {series: 'mirror_agent_rounds_unreadable_total{node="early"}', values: 1x140}
      - {series: 'mirror_agent_rounds_unreadable_total{node="later"}', values: 0x70 1x70}
      - {series: 'mirror_agent_rounds_unreadable_total{node="never"}', values: 0x140}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MirrorRoundsUnreadable", node="early"}', value: 1}
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="MirrorRoundsUnreadable", node="later"}', value: 1}
      - {expr: *firing, eval_time: 140m}
