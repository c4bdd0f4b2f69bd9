# Run with `promtool test rules deploy/alerts.test.yml`. The store `s` is scraped through two ports, and alerts once.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_warning{code="outage",model="m",store="s",instance="a:1"}', values: 1x9 stale }
      - { series: 'gwhealth_warning{code="outage",model="m",store="s",instance="a:2"}', values: 1x9 stale }
    alert_rule_test:
      - { eval_time: 0m, alertname: GwhealthOutage }
      - eval_time: 1m
        alertname: GwhealthOutage
        exp_alerts:
          - exp_labels: { severity: critical, store: s, model: m }
            exp_annotations:
              summary: "m and all its fallbacks are failing."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthOutage }

  - name: a silent fallback
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_warning{code="routing_drift",model="m",store="s",instance="a:1"}', values: 1x9 stale }
      - { series: 'gwhealth_warning{code="routing_drift",model="m",store="s",instance="a:2"}', values: 1x9 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthSilentFallback }
      - eval_time: 2m
        alertname: GwhealthSilentFallback
        exp_alerts:
          - exp_labels: { severity: warning, store: s, model: m }
            exp_annotations:
              summary: "Requests for m are answered by another model."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthSilentFallback }

  - name: nothing reports
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_warning{code="not_wired",store="s",instance="a:1"}', values: 1x9 stale }
      - { series: 'gwhealth_warning{code="not_wired",store="s",instance="a:2"}', values: 1x9 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: GwhealthNotWired }
      - eval_time: 5m
        alertname: GwhealthNotWired
        exp_alerts:
          - exp_labels: { severity: warning, store: s }
            exp_annotations:
              summary: "Nothing reports errors or decisions: the gateway is down, or not wired."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthNotWired }

  - name: a lost worker
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_warning{code="worker_lost",store="s",instance="a:1"}', values: 1x9 stale }
      - { series: 'gwhealth_warning{code="worker_lost",store="s",instance="a:2"}', values: 1x9 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthWorkersLost }
      - eval_time: 2m
        alertname: GwhealthWorkersLost
        exp_alerts:
          - exp_labels: { severity: warning, store: s }
            exp_annotations:
              summary: "A lost worker was not replaced, or workers keep dying."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthWorkersLost }

  - name: a burst adds up an old series and a new one
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:1"}', values: 500x9 512x20 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:2"}', values: 500x9 512x20 }
      - { series: 'gwhealth_errors_total{model="m",reason="billing",store="s",instance="a:1"}', values: _x10 8x20 }
      - { series: 'gwhealth_errors_total{model="m",reason="billing",store="s",instance="a:2"}', values: _x10 8x20 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:1"}', values: 3x30 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:2"}', values: 3x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: GwhealthErrorBurst }
      - eval_time: 10m
        alertname: GwhealthErrorBurst
        exp_alerts:
          - exp_labels: { severity: warning, store: s, model: m }
            exp_annotations:
              summary: "20 calls to m failed in 5 minutes."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthFirstError }
      - { eval_time: 15m, alertname: GwhealthErrorBurst }

  - name: the history of a store that is new to Prometheus is no burst, but what follows is
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:1"}', values: 500 500 500 530x9 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:2"}', values: 500 500 500 530x9 }
    alert_rule_test:
      - { eval_time: 2m, alertname: GwhealthErrorBurst }
      - eval_time: 3m
        alertname: GwhealthErrorBurst
        exp_alerts:
          - exp_labels: { severity: warning, store: s, model: m }
            exp_annotations:
              summary: "30 calls to m failed in 5 minutes."
              instances: "[a:1][a:2]"

  - name: a quiet gateway's very first error, in a series that did not exist
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:1"}', values: _x10 1x20 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:2"}', values: _x10 1x20 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:1"}', values: 0x9 1x20 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:2"}', values: 0x9 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: GwhealthFirstError }
      - eval_time: 10m
        alertname: GwhealthFirstError
        exp_alerts:
          - exp_labels: { severity: info, store: s, model: m }
            exp_annotations:
              summary: "A call to m failed, after an hour with no error."
              instances: "[a:1][a:2]"
      - { eval_time: 10m, alertname: GwhealthErrorBurst }
      - { eval_time: 15m, alertname: GwhealthFirstError }

  - name: the first error of a configured model, whose series starts at zero
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:1"}', values: 0x9 1x20 }
      - { series: 'gwhealth_errors_total{model="m",reason="server",store="s",instance="a:2"}', values: 0x9 1x20 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:1"}', values: 0x9 1x20 }
      - { series: 'gwhealth_recent_errors{store="s",instance="a:2"}', values: 0x9 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: GwhealthFirstError }
      - eval_time: 10m
        alertname: GwhealthFirstError
        exp_alerts:
          - exp_labels: { severity: info, store: s, model: m }
            exp_annotations:
              summary: "A call to m failed, after an hour with no error."
              instances: "[a:1][a:2]"

  - name: hosts disagree for longer than a rollout, and another job is another fleet
    interval: 1m
    input_series:
      - { series: 'gwhealth_configured_model_info{job="j",model="m",store="s"}', values: 1x30 }
      - { series: 'gwhealth_configured_model_info{job="j",model="n",store="t"}', values: 1x30 }
      - { series: 'gwhealth_configured_model_info{job="k",model="o",store="u"}', values: 1x30 }
    alert_rule_test:
      - { eval_time: 14m, alertname: GwhealthModelsDisagree }
      - eval_time: 15m
        alertname: GwhealthModelsDisagree
        exp_alerts:
          - exp_labels: { severity: warning, job: j }
            exp_annotations:
              summary: "The hosts of j are configured with 2 different models."

  - name: a broken config
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{store="s",instance="a:1"}', values: 1x30 }
      - { series: 'gwhealth_store_readable{store="s",instance="a:2"}', values: 1x30 }
      - { series: 'gwhealth_status{status="fail",store="s",instance="a:1"}', values: 0 1x9 }
      - { series: 'gwhealth_status{status="fail",store="s",instance="a:2"}', values: 0 1x9 }
      - { series: 'gwhealth_status{status="ok",store="s",instance="a:1"}', values: 1 0x9 }
      - { series: 'gwhealth_status{status="ok",store="s",instance="a:2"}', values: 1 0x9 }
    alert_rule_test:
      - { eval_time: 5m, alertname: GwhealthNotOk }
      - eval_time: 6m
        alertname: GwhealthNotOk
        exp_alerts:
          - exp_labels: { severity: warning, store: s, status: fail }
            exp_annotations:
              summary: "The deep report's status is fail."
              instances: "[a:1][a:2]"

  - name: an unreadable store
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{job="j",instance="a"}', values: 0x9 }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthBlind }
      - eval_time: 2m
        alertname: GwhealthBlind
        exp_alerts:
          - exp_labels: { severity: warning, job: j, instance: a }
            exp_annotations:
              summary: "a is down or cannot read its store, so the other alerts cannot fire."

  - name: a server that is down, beside another program's
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{job="j",instance="a",store="s"}', values: 1 stale }
      - { series: 'up{job="j",instance="a"}', values: 1 0x29 }
      - { series: 'up{job="other",instance="b"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 2m, alertname: GwhealthBlind }
      - eval_time: 20m
        alertname: GwhealthBlind
        exp_alerts:
          - exp_labels: { severity: warning, job: j, instance: a }
            exp_annotations:
              summary: "a is down or cannot read its store, so the other alerts cannot fire."
