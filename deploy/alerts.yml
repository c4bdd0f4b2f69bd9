# Prometheus alert rules for gwhealth. They follow the deep report's warnings, and have no thresholds of their own.
# Each fires once for a job, however many of its hosts or ports have the warning.
groups:
  - name: gwhealth
    rules:
      # Remembers that a target is gwhealth's for as long as it is a target, however long it is down.
      - record: instance:gwhealth:known
        expr: |
          group by (job, instance) (gwhealth_store_readable)
          or group by (job, instance) (last_over_time(instance:gwhealth:known[1d]) and on (job, instance) up)

      - alert: GwhealthOutage
        expr: group by (job, code, model, route) (gwhealth_warning{code="outage"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'Practically no request for {{ or $labels.route $labels.model "the gateway" }} is answered.'
          instances: &instances >-
            {{ range printf "group by (instance) (gwhealth_warning{job=%q,code=%q,model=%q})"
            $labels.job $labels.code $labels.model | query | sortByLabel "instance" -}}
            [{{ .Labels.instance }}]{{ end }}

      - alert: GwhealthGatewayDown
        expr: group by (job, code) (gwhealth_warning{code="gateway_down"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is live, and nothing is recorded.
          instances: *instances

      - alert: GwhealthRequestsLost
        expr: group by (job, code, model, route) (gwhealth_warning{code="requests_lost"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'More than 1% of the requests for {{ or $labels.route $labels.model "the gateway" }} are lost.'
          instances: *instances

      - alert: GwhealthSilentFallback
        expr: group by (job, code, model) (gwhealth_warning{code="routing_drift"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Requests for {{ or $labels.model "the default model" }} are answered by a fallback.'
          instances: *instances

      - alert: GwhealthNotWired
        expr: |
          group by (job, code) (gwhealth_warning{code="not_wired"}
            unless on (job, instance) gwhealth_warning{code="gateway_down"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Nothing reports errors or decisions.
          instances: *instances

      - alert: GwhealthWorkersLost
        expr: group by (job, code) (gwhealth_warning{code="worker_lost"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A lost worker was not replaced, or workers keep dying.
          instances: *instances

      # Longer than a rollout, as is the next one.
      - alert: GwhealthConfigDrift
        expr: group by (job, code, model, route) (gwhealth_warning{code="config_drift"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Live workers do not run the configured models of {{ or $labels.route "the default route" }}.'
          instances: *instances

      - alert: GwhealthModelsDisagree
        expr: count by (job) (count by (job, model) (gwhealth_configured_model_info)) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The hosts of {{ $labels.job }} are configured with {{ $value }} different models."

      # The warnings that change the status. A gateway that is down has no model either, and is told as down.
      - alert: GwhealthNotOk
        expr: |
          group by (job, code, model) (
            gwhealth_warning{code=~"config_unreadable|no_default_model|provider_unknown|store_stalled"}
            unless on (job, instance) gwhealth_warning{code="gateway_down"})
        for: 5m
        labels:
          severity: '{{ if eq $labels.code "config_unreadable" "no_default_model" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: "The deep report's status is not ok: {{ $labels.code }}."
          instances: *instances

      # Every other warning, also those that a later version adds.
      - alert: GwhealthWarning
        expr: |
          group by (job, code, model, deployment, worker, host) (gwhealth_warning{
            code!~"outage|gateway_down|requests_lost|routing_drift|not_wired|worker_lost|config_drift",
            code!~"config_unreadable|no_default_model|provider_unknown|store_stalled|store_unavailable"})
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.code }}{{ with $labels.model }}: {{ . }}{{ end }}{{ with $labels.deployment }}, deployment {{ . }}{{ end }}{{ with or $labels.worker $labels.host }}: {{ . }}{{ end }}."
          instances: *instances

      # The last case is a job whose targets have all vanished, as pods do.
      - alert: GwhealthBlind
        expr: |
          group by (job) (
            gwhealth_store_readable == 0
            or up == 0 and on (job, instance) instance:gwhealth:known
            or last_over_time(instance:gwhealth:known[7d]) unless on (job) up)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A target of {{ $labels.job }} is down or cannot read its store, so its other alerts cannot fire."
          instances: >-
            {{ range printf "group by (instance) (up{job=%q} == 0 or gwhealth_store_readable{job=%q} == 0)"
            $labels.job $labels.job | query | sortByLabel "instance" -}}
            [{{ .Labels.instance }}]{{ end }}
