# These need recording-rules.yml. docs/alerts.md says what to do about each.
groups:
  - name: warmfront-alerts
    rules:
      # This alert and the next name the narrowest thing that is in trouble: an agent, a tenant, or else a model.
      - alert: WarmfrontHitRateFell
        expr: >
          (
            agent:warmfront_read_share:ratio30m < 0.7 * (
              sum_over_time(agent:warmfront_read_tokens:rate5m[1d] offset 30m)
              / sum_over_time(agent:warmfront_prompt_tokens:rate5m[1d] offset 30m)
            )
            and avg_over_time(agent:warmfront_prompt_tokens:rate5m[30m]) > 50
          ) or on (upstream, model, tenant) (
            tenant:warmfront_read_share:ratio30m < 0.7 * (
              sum_over_time(tenant:warmfront_read_tokens:rate5m[1d] offset 30m)
              / sum_over_time(tenant:warmfront_prompt_tokens:rate5m[1d] offset 30m)
            )
            and avg_over_time(tenant:warmfront_prompt_tokens:rate5m[30m]) > 50
          ) or on (upstream, model) (
            model:warmfront_read_share:ratio30m < 0.7 * (
              sum_over_time(model:warmfront_read_tokens:rate5m[1d] offset 30m)
              / sum_over_time(model:warmfront_prompt_tokens:rate5m[1d] offset 30m)
            )
            and avg_over_time(model:warmfront_prompt_tokens:rate5m[30m]) > 200
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if and $labels.agent (ne $labels.agent "none") }}{{ $labels.tenant }}'s agent {{ $labels.agent }} on
            {{ else if $labels.tenant }}{{ $labels.tenant }} on {{ end }}{{ $labels.model }}
            reads only {{ $value | humanizePercentage }} of its prompt tokens from the cache
          description: "Run `warmfront report --since 1h` for the dearest misses and their fixes."

      - alert: WarmfrontCostsMoreThanDirect
        expr: >
          (
            agent:warmfront_cost_dollars:increase3h - agent:warmfront_direct_cost_dollars:increase3h > 0.5
            and agent:warmfront_cost_dollars:increase3h > 1.02 * agent:warmfront_direct_cost_dollars:increase3h
          ) or on (upstream, model, tenant) (
            tenant:warmfront_cost_dollars:increase3h - tenant:warmfront_direct_cost_dollars:increase3h > 0.5
            and tenant:warmfront_cost_dollars:increase3h > 1.02 * tenant:warmfront_direct_cost_dollars:increase3h
          ) or on (upstream, model) (
            model:warmfront_cost_dollars:increase3h - model:warmfront_direct_cost_dollars:increase3h > 0.5
            and model:warmfront_cost_dollars:increase3h > 1.02 * model:warmfront_direct_cost_dollars:increase3h
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if and $labels.agent (ne $labels.agent "none") }}{{ $labels.tenant }}'s agent {{ $labels.agent }} on
            {{ else if $labels.tenant }}{{ $labels.tenant }} on {{ end }}{{ $labels.model }}
            has cost more through warmfront than directly over three hours
          description: "Find the workload with `warmfront report --since 3h`, and pin its tools or observe it."

      - alert: WarmfrontCloseToLimit
        expr: >
          tenant:warmfront_rate_limit_use:ratio5m > 0.8
          or on (upstream, model, resource) resource:warmfront_rate_limit_use:ratio5m > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.tenant }}{{ $labels.tenant }} on {{ end }}{{ $labels.model }}
            uses {{ $value | humanizePercentage }} of its limit on {{ $labels.resource }}
          description: "Run `warmfront plan`, and ask the provider for a higher limit or spread the load."

      - alert: WarmfrontUpstreamErrors
        expr: upstream:warmfront_errors:ratio5m > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} fail or are rate limited"
          description: "Check the provider's status, and warmfront's log for connection and certificate errors."

      # A key that the upstream has never accepted has the tenant `none`. All of its requests are rejected, so they are
      # weighed against the whole upstream's.
      - alert: WarmfrontRequestsRejected
        expr: >
          (
            sum by (upstream, tenant) (rate(warmfront_requests_total{outcome=~"rejected|refused|failed", tenant!="none"}[5m]))
            / sum by (upstream, tenant) (rate(warmfront_requests_total[5m])) > 0.5
          ) or on (upstream) (
            sum by (upstream) (rate(warmfront_requests_total{outcome=~"rejected|refused|failed", upstream!="none"}[5m]))
            / sum by (upstream) (rate(warmfront_requests_total[5m])) > 0.5
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ if $labels.tenant }}{{ $labels.tenant }}'s {{ end }}requests
            to {{ $labels.upstream }} are rejected
          description: "`warmfront report --since 1h` gives their status and what to check, such as a revoked key."

      - alert: WarmfrontChangesSuspended
        expr: sum by (upstream, model, tenant, fallback) (increase(warmfront_suspended_requests_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.upstream }} keeps refusing our changes to {{ $labels.tenant }}'s requests for {{ $labels.model }}"
          description: "Requests succeed but save less. The status page says what is suspended, and until when."

      - alert: WarmfrontStoreDown
        expr: warmfront_store_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store"
          description: "Restore Redis or free the state folder's disk. warmfront recovers by itself."

      - alert: WarmfrontLedgerDown
        expr: warmfront_ledger_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot write its ledger"
          description: "Restore PostgreSQL or free the state folder's disk. Requests and metrics are unharmed."

      - alert: WarmfrontJournalEvictsLive
        expr: increase(warmfront_journal_evictions_total{state="live"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has a full journal, and is dropping records of recent conversations"
          description: "Raise journal.max_size, or find the tenant whose tools keep changing."

      - alert: WarmfrontRecordsLost
        expr: >
          increase(warmfront_ledger_rows_total{result="lost"}[10m]) > 0
          or increase(warmfront_audit_lines_total{result="lost"}[10m]) > 0
          or increase(warmfront_access_lines_total{result="lost"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is losing ledger rows or log lines"
          description: "Free its disk. Requests and metrics are unharmed."

      - alert: WarmfrontReloadRefused
        expr: warmfront_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its new config, and would not start with it"
          description: "Its log names the line and the fix. Correct it and send SIGHUP."
