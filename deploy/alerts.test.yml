# Run with `promtool test rules deploy/alerts.test.yml`. Two hosts of the job `j` have each warning, and it alerts once.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="outage",model="m",route="chat",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="outage",model="m",route="chat",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 0m, alertname: GwhealthOutage }
      - eval_time: 1m
        alertname: GwhealthOutage
        exp_alerts:
          - exp_labels: { severity: critical, job: j, code: outage, model: m, route: chat }
            exp_annotations: { summary: "Practically no request for chat is answered.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthOutage }
      - { eval_time: 19m, alertname: GwhealthWarning }

  - name: a gateway that is down, and so has no model and reports nothing
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="gateway_down",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="gateway_down",job="j",store="t",instance="b"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="no_default_model",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="not_wired",job="j",store="s",instance="a"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 0m, alertname: GwhealthGatewayDown }
      - eval_time: 1m
        alertname: GwhealthGatewayDown
        exp_alerts:
          - exp_labels: { severity: critical, job: j, code: gateway_down }
            exp_annotations: { summary: "No worker is live, and nothing is recorded.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthGatewayDown }
      - { eval_time: 19m, alertname: GwhealthWarning }
      - { eval_time: 19m, alertname: GwhealthNotOk }
      - { eval_time: 19m, alertname: GwhealthNotWired }

  - name: a silent fallback
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="routing_drift",model="m",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="routing_drift",model="m",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthSilentFallback }
      - eval_time: 2m
        alertname: GwhealthSilentFallback
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: routing_drift, model: m }
            exp_annotations: { summary: "Requests for m are answered by a fallback.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthSilentFallback }
      - { eval_time: 19m, alertname: GwhealthWarning }

  - name: one worker loses requests
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="requests_lost",route="chat",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="worker_failing",worker="w3",job="j",store="s",instance="a"}', values: 1x19 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: GwhealthRequestsLost
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: requests_lost, route: chat }
            exp_annotations: { summary: "More than 1% of the requests for chat are lost.", instances: "[a]" }
      - eval_time: 2m
        alertname: GwhealthWarning
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: worker_failing, worker: w3 }
            exp_annotations: { summary: "worker_failing: w3.", instances: "[a]" }

  - name: a dead key
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="deployment_failing",model="m",deployment="west",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="deployment_failing",model="m",deployment="west",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthWarning }
      - eval_time: 2m
        alertname: GwhealthWarning
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: deployment_failing, model: m, deployment: west }
            exp_annotations: { summary: "deployment_failing: m, deployment west.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthWarning }

  - name: nothing reports
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="not_wired",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="not_wired",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: GwhealthNotWired }
      - eval_time: 5m
        alertname: GwhealthNotWired
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: not_wired }
            exp_annotations: { summary: "Nothing reports errors or decisions.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthNotWired }
      - { eval_time: 19m, alertname: GwhealthWarning }

  - name: a lost worker
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="worker_lost",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="worker_lost",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthWorkersLost }
      - eval_time: 2m
        alertname: GwhealthWorkersLost
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: worker_lost }
            exp_annotations: { summary: "A lost worker was not replaced, or workers keep dying.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthWorkersLost }
      - { eval_time: 19m, alertname: GwhealthWarning }

  - name: an edit that was never applied
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="config_drift",model="m",route="chat",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="config_drift",model="m",route="chat",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 14m, alertname: GwhealthConfigDrift }
      - eval_time: 15m
        alertname: GwhealthConfigDrift
        exp_alerts:
          - exp_labels: { severity: warning, job: j, code: config_drift, model: m, route: chat }
            exp_annotations: { summary: "Live workers do not run the configured models of chat.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthConfigDrift }
      - { eval_time: 19m, alertname: GwhealthWarning }

  - name: a broken config
    interval: 1m
    input_series:
      - { series: 'gwhealth_warning{code="config_unreadable",job="j",store="s",instance="a"}', values: 1x19 stale }
      - { series: 'gwhealth_warning{code="config_unreadable",job="j",store="t",instance="b"}', values: 1x19 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: GwhealthNotOk }
      - eval_time: 5m
        alertname: GwhealthNotOk
        exp_alerts:
          - exp_labels: { severity: critical, job: j, code: config_unreadable }
            exp_annotations: { summary: "The deep report's status is not ok: config_unreadable.", instances: "[a][b]" }
      - { eval_time: 20m, alertname: GwhealthNotOk }
      - { eval_time: 19m, alertname: GwhealthWarning }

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

  - name: an unreadable store
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{job="j",instance="a"}', values: 0x9 }
      - { series: 'up{job="j",instance="a"}', values: 1x9 }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthBlind }
      - eval_time: 2m
        alertname: GwhealthBlind
        exp_alerts:
          - exp_labels: { severity: warning, job: j }
            exp_annotations:
              summary: "A target of j is down or cannot read its store, so its other alerts cannot fire."
              instances: "[a]"

  - name: a server that stays down for days, beside another program's
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{job="j",instance="a"}', values: 1 stale }
      - { series: 'up{job="j",instance="a"}', values: 1 0x1600 }
      - { series: 'up{job="other",instance="b"}', values: 0x1600 }
    alert_rule_test:
      - { eval_time: 2m, alertname: GwhealthBlind }
      - eval_time: 25h
        alertname: GwhealthBlind
        exp_alerts:
          - exp_labels: { severity: warning, job: j }
            exp_annotations:
              summary: "A target of j is down or cannot read its store, so its other alerts cannot fire."
              instances: "[a]"

  - name: a job whose targets have vanished
    interval: 1m
    input_series:
      - { series: 'gwhealth_store_readable{job="j",instance="a"}', values: 1 stale }
      - { series: 'up{job="j",instance="a"}', values: 1 stale }
    alert_rule_test:
      - { eval_time: 1m, alertname: GwhealthBlind }
      - eval_time: 30m
        alertname: GwhealthBlind
        exp_alerts:
          - exp_labels: { severity: warning, job: j }
            exp_annotations:
              summary: "A target of j is down or cannot read its store, so its other alerts cannot fire."
              instances: ""
