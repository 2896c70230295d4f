# promtool test rules config/alerts_test.yml
# Each case has a series that must fire and one that must not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="tapline",instance="a"}', values: 0x30 }
      - { series: 'up{job="tapline",instance="b"}', values: 1x30 }
      - { series: 'up{job="other",instance="c"}', values: 0x30 }
    alert_rule_test:
      - { alertname: TaplineDown, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: tapline, instance: a }
            exp_annotations:
              summary: "The gateway a does not answer"
              description: "Events wait on the clusters until it is back. Look at its log."

  - interval: 1m
    input_series:
      - { series: 'tapline_fabric_up{instance="a"}', values: 0x30 }
      - { series: 'tapline_fabric_up{instance="b"}', values: 1x9 0 1x20 }
    alert_rule_test:
      - { alertname: TaplineFabricDown, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineFabricDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "The fabric takes no writes"
              description: "It is full or out of reach, so nothing is accepted. `tapline status` says which."

  - interval: 1m
    input_series:
      - { series: 'tapline_connection_wanted{connection="east"}', values: 1x30 }
      - { series: 'tapline_connection_up{connection="east"}', values: 0x30 }
      - { series: 'tapline_connection_wanted{connection="west"}', values: 1x30 }
      - { series: 'tapline_connection_up{connection="west"}', values: 1x30 }
      - { series: 'tapline_connection_wanted{connection="standby"}', values: 0x30 }
      - { series: 'tapline_connection_up{connection="standby"}', values: 0x30 }
    alert_rule_test:
      - { alertname: TaplineConnectionDown, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineConnectionDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, connection: east }
            exp_annotations:
              summary: "No connection to east"
              description: "`tapline status` gives the reason, and `tapline probe` the step that fails."

  - interval: 1m
    input_series:
      - { series: 'tapline_connection_state{connection="east",state="login_refused"}', values: 1x30 }
      - { series: 'tapline_connection_state{connection="west",state="retrying"}', values: 1x30 }
    alert_rule_test:
      - alertname: TaplineConnectionStopped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, connection: east, state: login_refused }
            exp_annotations:
              summary: "The gateway has stopped trying east (login_refused)"
              description: "Mend the password or the cause, then run `tapline connection retry`."

  - interval: 1m
    input_series:
      - { series: 'tapline_connection_reconnects_total{connection="east"}', values: 0+1x30 }
      - { series: 'tapline_connection_reconnects_total{connection="west"}', values: 40x9 41x20 }
    alert_rule_test:
      - alertname: TaplineConnectionFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, connection: east }
            exp_annotations:
              summary: "The connection to east keeps dropping"
              description: "Look for a firewall's idle limit, or a second gateway with the same client_id."

  - interval: 1m
    input_series:
      - { series: 'tapline_receiver_healthy{connection="east",receiver="ems"}', values: 0x30 }
      - { series: 'tapline_receiver_healthy{connection="east",receiver="fine"}', values: 1x30 }
      - { series: 'tapline_connection_up{connection="east"}', values: 1x30 }
      - { series: 'tapline_receiver_healthy{connection="west",receiver="ems"}', values: 0x30 }
      - { series: 'tapline_connection_up{connection="west"}', values: 0x30 }
    alert_rule_test:
      - { alertname: TaplineReceiverUnhealthy, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineReceiverUnhealthy
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, connection: east, receiver: ems }
            exp_annotations:
              summary: "east/ems is refused, stale or held up"
              description: "`tapline status` gives the reason."

  - interval: 1m
    input_series:
      - { series: 'tapline_events_dropped_total{connection="east",receiver="ems"}', values: 0x9 7x20 }
      - { series: 'tapline_events_dropped_total{connection="west",receiver="ems"}', values: 7x30 }
    alert_rule_test:
      - alertname: TaplineEventsDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, connection: east, receiver: ems }
            exp_annotations:
              summary: "east/ems has lost events"
              description: "Its qos is BE, and the fabric fell behind. GD keeps them."

  - interval: 1m
    input_series:
      - { series: 'tapline_events_dead_total{connection="east",receiver="ems"}', values: 0x9 1x20 }
      - { series: 'tapline_events_dead_total{connection="west",receiver="ems"}', values: 0x30 }
      - { series: 'tapline_output_dead_letters_total{output="pager"}', values: 0x9 1x20 }
    alert_rule_test:
      - alertname: TaplineDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, connection: east, receiver: ems }
            exp_annotations:
              summary: "Events have become dead letters"
              description: "`tapline dead list` shows them, with the reasons."
          - exp_labels: { severity: warning, output: pager }
            exp_annotations:
              summary: "Events have become dead letters"
              description: "`tapline dead list` shows them, with the reasons."

  - interval: 1m
    input_series:
      - { series: 'tapline_group_lag_seconds{group="tickets"}', values: 900+60x30 }
      - { series: 'tapline_group_lag_seconds{group="mail"}', values: 5x30 }
    alert_rule_test:
      - { alertname: TaplineGroupBehind, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineGroupBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, group: tickets }
            exp_annotations:
              summary: "The group tickets is over 15 minutes behind"
              description: "The fabric keeps all that it has not acknowledged, and can fill. Start its consumers, or delete it."

  - interval: 1m
    input_series:
      - { series: 'tapline_output_healthy{output="pager"}', values: 0x30 }
      - { series: 'tapline_output_healthy{output="archive"}', values: 1x30 }
    alert_rule_test:
      - { alertname: TaplineOutputFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineOutputFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, output: pager }
            exp_annotations:
              summary: "The output pager cannot deliver"
              description: "Its messages wait in the fabric. `tapline status` gives the reason."

  - interval: 1m
    input_series:
      - { series: 'tapline_channel_healthy{channel="open_alerts"}', values: 0x30 }
      - { series: 'tapline_channel_healthy{channel="other"}', values: 1x30 }
    alert_rule_test:
      - { alertname: TaplineChannelFailing, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplineChannelFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, channel: open_alerts }
            exp_annotations:
              summary: "The channel open_alerts may be out of date"
              description: "`tapline status` gives the reason."

  - interval: 1m
    input_series:
      - { series: 'tapline_publish_duration_seconds_bucket{instance="a",le="0.512"}', values: 0x30 }
      - { series: 'tapline_publish_duration_seconds_bucket{instance="a",le="2.048"}', values: 0+60x30 }
      - { series: 'tapline_publish_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+60x30 }
      - { series: 'tapline_publish_duration_seconds_bucket{instance="b",le="0.512"}', values: 0+60x30 }
      - { series: 'tapline_publish_duration_seconds_bucket{instance="b",le="2.048"}', values: 0+60x30 }
      - { series: 'tapline_publish_duration_seconds_bucket{instance="b",le="+Inf"}', values: 0+60x30 }
    alert_rule_test:
      - { alertname: TaplinePublishSlow, eval_time: 1m, exp_alerts: [] }
      - alertname: TaplinePublishSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: "The fabric takes over a second to confirm a write"
              description: "Look at the disk under data_dir, or at NATS."

  - interval: 1m
    input_series:
      - { series: 'tapline_connection_certificate_expiry_timestamp_seconds{connection="east"}', values: 864000x30 }
      - { series: 'tapline_connection_certificate_expiry_timestamp_seconds{connection="west"}', values: 8640000x30 }
    alert_rule_test:
      - alertname: TaplineCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, connection: east }
            exp_annotations:
              summary: "The certificate of east expires within 30 days"
              description: "Renewing it changes its fingerprint. List both pins while you do."
