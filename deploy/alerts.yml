# Prometheus alert rules for gwhealth. Grouping by `store` counts a gateway once, however many of its ports are scraped.
groups:
  - name: gwhealth
    rules:
      # Exact, and unlike increase() it counts a series' first sample. A store's counters never reset.
      # The three cases: an old series, a new series of an old store, and a store that is new to Prometheus.
      - record: store:gwhealth_errors:increase5m
        expr: |
          sum by (store, provider, model) (max by (store, provider, model, reason) (
              gwhealth_errors_total - gwhealth_errors_total offset 5m
            or
              gwhealth_errors_total and on (instance, store) gwhealth_store_readable offset 5m
            or
              gwhealth_errors_total - min_over_time(gwhealth_errors_total[5m])
          ))

      - alert: GwhealthOutage
        expr: max by (store, model) (gwhealth_warning{code="outage"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} and all its fallbacks are failing."
          instances: &instances >-
            {{ range printf "gwhealth_store_readable{store=%q}" $labels.store | query | sortByLabel "instance" -}}
            [{{ .Labels.instance }}]{{ end }}

      - alert: GwhealthSilentFallback
        expr: max by (store, model) (gwhealth_warning{code="routing_drift"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Requests for {{ or $labels.model "the default model" }} are answered by another model.'
          instances: *instances

      - alert: GwhealthErrorBurst
        expr: sum by (store, model) (store:gwhealth_errors:increase5m) >= 20
        labels: { severity: warning }
        annotations:
          summary: '{{ $value }} calls to {{ or $labels.model "a provider" }} failed in 5 minutes.'
          instances: *instances

      - alert: GwhealthFirstError
        expr: |
          sum by (store, model) (store:gwhealth_errors:increase5m) > 0
          and on (store) gwhealth_recent_errors offset 5m == 0
        labels: { severity: info }
        annotations:
          summary: 'A call to {{ or $labels.model "a provider" }} failed, after an hour with no error.'
          instances: *instances

      - alert: GwhealthNotWired
        expr: max by (store) (gwhealth_warning{code="not_wired"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Nothing reports errors or decisions: the gateway is down, or not wired."
          instances: *instances

      - alert: GwhealthWorkersLost
        expr: max by (store) (gwhealth_warning{code="worker_lost"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A lost worker was not replaced, or workers keep dying.
          instances: *instances

      - alert: GwhealthModelsDisagree
        expr: count by (job) (count by (job, model) (gwhealth_configured_model_info)) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The hosts of {{ $labels.job }} are configured with {{ $value }} different models."

      - alert: GwhealthNotOk
        expr: max by (store, status) (gwhealth_status{status!="ok", store!=""}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The deep report's status is {{ $labels.status }}."
          instances: *instances

      # With no store to name, these go by instance.
      - alert: GwhealthBlind
        expr: |
          gwhealth_store_readable == 0
          or up == 0 and on (job, instance) last_over_time(gwhealth_store_readable[1d])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down or cannot read its store, so the other alerts cannot fire."
