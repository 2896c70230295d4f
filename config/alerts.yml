# Prometheus alert rules for tapline. TaplineDown expects the scrape job to be named tapline.
groups:
  - name: tapline
    rules:
      - alert: TaplineDown
        expr: up{job="tapline"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateway {{ $labels.instance }} does not answer"
          description: "Events wait on the clusters until it is back. Look at its log."

      - alert: TaplineFabricDown
        expr: tapline_fabric_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The fabric takes no writes"
          description: "It is full or out of reach, so nothing is accepted. `tapline status` says which."

      - alert: TaplineConnectionDown
        expr: tapline_connection_wanted == 1 unless tapline_connection_up == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No connection to {{ $labels.connection }}"
          description: "`tapline status` gives the reason, and `tapline probe` the step that fails."

      - alert: TaplineConnectionStopped
        expr: tapline_connection_state{state=~"login_refused|gave_up"} == 1
        labels: { severity: critical }
        annotations:
          summary: "The gateway has stopped trying {{ $labels.connection }} ({{ $labels.state }})"
          description: "Mend the password or the cause, then run `tapline connection retry`."

      - alert: TaplineConnectionFlapping
        expr: increase(tapline_connection_reconnects_total[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "The connection to {{ $labels.connection }} keeps dropping"
          description: "Look for a firewall's idle limit, or a second gateway with the same client_id."

      - alert: TaplineReceiverUnhealthy
        expr: tapline_receiver_healthy == 0 and ignoring (receiver) tapline_connection_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connection }}/{{ $labels.receiver }} is refused, stale or held up"
          description: "`tapline status` gives the reason."

      - alert: TaplineEventsDropped
        expr: increase(tapline_events_dropped_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connection }}/{{ $labels.receiver }} has lost events"
          description: "Its qos is BE, and the fabric fell behind. GD keeps them."

      - alert: TaplineDeadLetters
        expr: increase(tapline_events_dead_total[15m]) > 0 or increase(tapline_output_dead_letters_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events have become dead letters"
          description: "`tapline dead list` shows them, with the reasons."

      - alert: TaplineGroupBehind
        expr: tapline_group_lag_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} is over 15 minutes behind"
          description: "The fabric keeps all that it has not acknowledged, and can fill. Start its consumers, or delete it."

      - alert: TaplineOutputFailing
        expr: tapline_output_healthy == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The output {{ $labels.output }} cannot deliver"
          description: "Its messages wait in the fabric. `tapline status` gives the reason."

      - alert: TaplineChannelFailing
        expr: tapline_channel_healthy == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The channel {{ $labels.channel }} may be out of date"
          description: "`tapline status` gives the reason."

      - alert: TaplinePublishSlow
        expr: histogram_quantile(0.99, rate(tapline_publish_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The fabric takes over a second to confirm a write"
          description: "Look at the disk under data_dir, or at NATS."

      - alert: TaplineCertificateExpiring
        expr: tapline_connection_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.connection }} expires within 30 days"
          description: "Renewing it changes its fingerprint. List both pins while you do."
