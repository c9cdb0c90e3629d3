# Alert rules for a MIRROR network. docs/reference/monitoring.md says what to do about each.
#
# Give each network a scrape job of its own, with a name that starts with "mirror".
#
# `increase` cannot see what a process counted before its first scrape. The rules for rare events
# therefore also fire for a series that is new and is not 0.
groups:
  - name: mirror-nodes
    rules:
      - alert: MirrorNodeDown
        expr: up{job=~"mirror.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: MirrorTopologyExpired
        expr: mirror_topology_expiry_timestamp_seconds <= time()
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}'s topology has expired, so it carries nothing"

      - alert: MirrorTopologyExpiring
        expr: mirror_topology_expiry_timestamp_seconds - time() > 0 < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}'s topology expires in {{ $value | humanizeDuration }}"

      - alert: MirrorTopologyBehind
        expr: >-
          mirror_topology_revision
          < on (job) group_left () max by (job) (mirror_topology_revision)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is on revision {{ $value }}, and others have a later one"

      - alert: MirrorReloadFailed
        expr: >-
          increase(mirror_topology_reload_failures_total[1h]) > 0
          or (mirror_topology_reload_failures_total > 0
              unless last_over_time(mirror_topology_reload_failures_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} could not take a new topology, and kept its old one"

  - name: mirror-relays
    rules:
      - alert: MirrorDiskFailing
        expr: mirror_relay_disk_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} cannot write to its disk, and counts as a failed relay"

      - alert: MirrorDiskErrors
        expr: >-
          increase(mirror_relay_disk_errors_total[1h]) > 0
          or (mirror_relay_disk_errors_total > 0
              unless last_over_time(mirror_relay_disk_errors_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has failed to {{ $labels.operation }} its mailboxes"

      - alert: MirrorDiskSlow
        expr: histogram_quantile(0.9, rate(mirror_relay_disk_sync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of {{ $labels.node }}'s syncs take over {{ $value | humanizeDuration }}"

      # One sender alone is refused when the relay is half full.
      - alert: MirrorRelayFilling
        expr: >-
          mirror_relay_backlog_rounds / mirror_relay_backlog_limit_rounds > 0.4
          or mirror_relay_backlog_bytes / mirror_relay_backlog_limit_bytes > 0.4
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is {{ $value | humanizePercentage }} full"

      - alert: MirrorRelayCrowded
        expr: sum without (transport) (mirror_relay_connections) / mirror_relay_connections_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has {{ $value | humanizePercentage }} of its connections in use"

      - alert: MirrorRoundsRefused
        expr: rate(mirror_relay_rounds_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} keeps refusing rounds: {{ $labels.reason }}"

      # A receiver that is away cannot report what it misses, so the relays do.
      - alert: MirrorMailExpiredUnread
        expr: >-
          increase(mirror_relay_messages_expired_total[1h]) > 0
          or (mirror_relay_messages_expired_total > 0
              unless last_over_time(mirror_relay_messages_expired_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "Mail expired at {{ $labels.node }} with no receipt from its receiver"

  # A network's relays are judged by their median, which liars cannot move. An agent's figures are
  # voted on already, and say whose mail it is.
  - name: mirror-queues
    rules:
      - alert: MirrorQueueDeep
        expr: >-
          max by (job, agent) (mirror_queue_messages) > 100000
          or quantile by (job) (0.5, mirror_relay_waiting_messages) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} messages wait for {{ or $labels.agent \"receivers\" }}"

      - alert: MirrorQueueStale
        expr: >-
          max by (job, agent) (mirror_queue_oldest_message_age_seconds) > 3600
          or quantile by (job) (0.5, mirror_relay_oldest_message_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail has waited {{ $value | humanizeDuration }} for {{ or $labels.agent \"its receiver\" }}"

      - alert: MirrorQueueFull
        expr: max by (job, agent) (mirror_queue_full_mailboxes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A mailbox to {{ $labels.agent }} takes no more"

      - alert: MirrorDeadLetters
        expr: >-
          max by (job, agent) (mirror_queue_dead_letters) > 0
          or quantile by (job) (0.5, mirror_relay_dead_letters) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ or $labels.agent \"The network\" }} has {{ $value }} dead letters"

  - name: mirror-agents
    rules:
      # It lasts until the agent is restarted, so that nobody can sleep through it.
      - alert: MirrorForgery
        expr: mirror_agent_rounds_forged_total > 0
        labels: {severity: critical}
        annotations:
          summary: "A majority of {{ $labels.node }}'s relays backed a round whose signature failed"

      - alert: MirrorRelayDissents
        expr: >-
          increase(mirror_agent_dissent_total[1h]) > 0
          or (mirror_agent_dissent_total > 0
              unless last_over_time(mirror_agent_dissent_total[1d] offset 1h))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.relay }} contradicted the majority, as {{ $labels.node }} saw it"

      - alert: MirrorNoMajority
        expr: mirror_agent_spare_faults < 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is not connected to a majority of its relays"

      - alert: MirrorNoSpareFaults
        expr: mirror_agent_spare_faults == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One more faulty relay would stop {{ $labels.node }}"

      - alert: MirrorLinkDown
        expr: max without (transport) (mirror_agent_link_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has no connection to {{ $labels.relay }}"

      - alert: MirrorUdpBlocked
        expr: mirror_agent_link_up{transport="tcp"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} reaches {{ $labels.relay }} only over TCP"

      - alert: MirrorSendsFailing
        expr: rate(mirror_agent_messages_sent_total{outcome!~"stored|delivered|rejected"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}'s sends keep failing: {{ $labels.outcome }}"

      - alert: MirrorGap
        expr: >-
          increase(mirror_agent_messages_skipped_total[1h]) > 0
          or (mirror_agent_messages_skipped_total > 0
              unless last_over_time(mirror_agent_messages_skipped_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} went on without messages that did not arrive"

      - alert: MirrorMessagesExpired
        expr: >-
          increase(mirror_agent_messages_expired_total[1h]) > 0
          or (mirror_agent_messages_expired_total > 0
              unless last_over_time(mirror_agent_messages_expired_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "Messages for {{ $labels.node }} expired undelivered"

      - alert: MirrorRoundsUnreadable
        expr: >-
          increase(mirror_agent_rounds_unreadable_total[1h]) > 0
          or (mirror_agent_rounds_unreadable_total > 0
              unless last_over_time(mirror_agent_rounds_unreadable_total[1d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}'s topology or keys do not fit some of its mail, or that lacks shares"

      - alert: MirrorRoundsUnconfirmed
        expr: rate(mirror_agent_rounds_unconfirmed_total[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} keeps hearing of rounds that no majority reports"

      - alert: MirrorQuarantineWaiting
        expr: mirror_guard_quarantine_messages > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} holds {{ $value }} messages for a person to review"
