# promtool test rules config/prometheus/alerts.test.yml
# Each case has traffic that must raise the alert, beside traffic that must not.
rule_files: [recording-rules.yml, alert-rules.yml]
evaluation_interval: 1m

tests:
  - name: the hit rate fell
    interval: 1m
    input_series:
      - series: warmfront_tokens_total{upstream="a", model="fell", kind="cache_read"}
        values: 0+90000x240 21600000+10000x60
      - series: warmfront_tokens_total{upstream="a", model="fell", kind="cache_write_5m"}
        values: 0+10000x240 2400000+90000x60
      - series: warmfront_tokens_total{upstream="a", model="quiet", kind="cache_read"}
        values: 0+900x240 216000+100x60
      - series: warmfront_tokens_total{upstream="a", model="quiet", kind="input"}
        values: 0+100x240 24000+900x60
      - series: warmfront_tokens_total{upstream="a", model="never-cached", kind="input"}
        values: 0+90000x301
    alert_rule_test:
      - { eval_time: 240m, alertname: WarmfrontHitRateFell }
      - eval_time: 300m
        alertname: WarmfrontHitRateFell
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: fell }
            exp_annotations:
              summary: fell reads only 10% of its prompt tokens from the cache
              description: Run `warmfront report --since 1h` for the dearest misses and their fixes.

  - name: a team with a quarter of the traffic falls to zero, and so does one agent of a healthy team
    interval: 1m
    input_series:
      - series: warmfront_tokens_total{upstream="a", model="m", tenant="sales", agent="none", kind="cache_read"}
        values: 0+27000x300
      - series: warmfront_tokens_total{upstream="a", model="m", tenant="sales", agent="none", kind="input"}
        values: 0+3000x300
      - series: warmfront_tokens_total{upstream="a", model="m", tenant="support", agent="none", kind="cache_read"}
        values: 0+9000x240 2160000+0x60
      - series: warmfront_tokens_total{upstream="a", model="m", tenant="support", agent="none", kind="input"}
        values: 0+1000x240 250000+10000x60
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="sales", agent="leads", kind="cache_read"}
        values: 0+81000x300
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="sales", agent="leads", kind="input"}
        values: 0+9000x300
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="sales", agent="quotes", kind="cache_read"}
        values: 0+9000x240 2160000+0x60
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="sales", agent="quotes", kind="input"}
        values: 0+1000x240 250000+10000x60
      # Each of these agents is too small to judge, but their team is not.
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="search", agent="one", kind="cache_read"}
        values: 0+1800x240 432000+0x60
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="search", agent="one", kind="input"}
        values: 0+200x240 50000+2000x60
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="search", agent="two", kind="cache_read"}
        values: 0+1800x240 432000+0x60
      - series: warmfront_tokens_total{upstream="a", model="n", tenant="search", agent="two", kind="input"}
        values: 0+200x240 50000+2000x60
    alert_rule_test:
      - { eval_time: 240m, alertname: WarmfrontHitRateFell }
      - eval_time: 300m
        alertname: WarmfrontHitRateFell
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: m, tenant: support, agent: none }
            exp_annotations:
              summary: support on m reads only 0% of its prompt tokens from the cache
              description: Run `warmfront report --since 1h` for the dearest misses and their fixes.
          - exp_labels: { severity: warning, upstream: a, model: "n", tenant: sales, agent: quotes }
            exp_annotations:
              summary: sales's agent quotes on n reads only 0% of its prompt tokens from the cache
              description: Run `warmfront report --since 1h` for the dearest misses and their fixes.
          - exp_labels: { severity: warning, upstream: a, model: "n", tenant: search }
            exp_annotations:
              summary: search on n reads only 0% of its prompt tokens from the cache
              description: Run `warmfront report --since 1h` for the dearest misses and their fixes.

  - name: one agent costs more than direct while its team saves
    interval: 1m
    input_series:
      - series: warmfront_cost_dollars_total{upstream="a", model="m", tenant="support", agent="refunds"}
        values: 0+0.2x120
      - series: warmfront_direct_cost_dollars_total{upstream="a", model="m", tenant="support", agent="refunds"}
        values: 0+0.1x120
      - series: warmfront_cost_dollars_total{upstream="a", model="m", tenant="support", agent="triage"}
        values: 0+1x120
      - series: warmfront_direct_cost_dollars_total{upstream="a", model="m", tenant="support", agent="triage"}
        values: 0+2x120
    alert_rule_test:
      - eval_time: 100m
        alertname: WarmfrontCostsMoreThanDirect
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: m, tenant: support, agent: refunds }
            exp_annotations:
              summary: support's agent refunds on m has cost more through warmfront than directly over three hours
              description: Find the workload with `warmfront report --since 3h`, and pin its tools or observe it.

  - name: teams are added up only where they have the same limit
    interval: 1m
    input_series:
      - series: warmfront_rate_limit_used_total{upstream="a", model="apart", tenant="small", resource="requests"}
        values: 0+90x30
      - series: warmfront_rate_limit{upstream="a", model="apart", tenant="small", resource="requests"}
        values: 100+0x30
      - series: warmfront_rate_limit_used_total{upstream="a", model="apart", tenant="large", resource="requests"}
        values: 0+100x30
      - series: warmfront_rate_limit{upstream="a", model="apart", tenant="large", resource="requests"}
        values: 1000+0x30
      - series: warmfront_rate_limit_used_total{upstream="a", model="shared", tenant="one", resource="requests"}
        values: 0+450x30
      - series: warmfront_rate_limit{upstream="a", model="shared", tenant="one", resource="requests"}
        values: 1000+0x30
      - series: warmfront_rate_limit_used_total{upstream="a", model="shared", tenant="two", resource="requests"}
        values: 0+450x30
      - series: warmfront_rate_limit{upstream="a", model="shared", tenant="two", resource="requests"}
        values: 1000+0x30
      - series: warmfront_rate_limit_used_total{upstream="a", model="roomy", tenant="one", resource="requests"}
        values: 0+700x30
      - series: warmfront_rate_limit{upstream="a", model="roomy", tenant="one", resource="requests"}
        values: 1000+0x30
      - series: warmfront_rate_limit_used_total{upstream="a", model="roomy", tenant="two", resource="requests"}
        values: 0+500x30
      - series: warmfront_rate_limit{upstream="a", model="roomy", tenant="two", resource="requests"}
        values: 900+0x30
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmfrontCloseToLimit
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: apart, tenant: small, resource: requests }
            exp_annotations:
              summary: small on apart uses 90% of its limit on requests
              description: Run `warmfront plan`, and ask the provider for a higher limit or spread the load.
          - exp_labels: { severity: warning, upstream: a, model: shared, resource: requests }
            exp_annotations:
              summary: shared uses 90% of its limit on requests
              description: Run `warmfront plan`, and ask the provider for a higher limit or spread the load.

  - name: one team's key is revoked, another upstream accepts no key, and strays do not count
    interval: 1m
    input_series:
      - { series: 'warmfront_requests_total{upstream="a", tenant="sales", outcome="ok"}', values: 0+90x30 }
      - { series: 'warmfront_requests_total{upstream="a", tenant="sales", outcome="rejected"}', values: 0+5x30 }
      - { series: 'warmfront_requests_total{upstream="a", tenant="support", outcome="rejected"}', values: 0+10x30 }
      - { series: 'warmfront_requests_total{upstream="a", tenant="none", outcome="rejected"}', values: 0+3x30 }
      - { series: 'warmfront_requests_total{upstream="b", tenant="none", outcome="rejected"}', values: 0+50x30 }
      - { series: 'warmfront_requests_total{upstream="none", tenant="none", outcome="refused"}', values: 0+6x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmfrontRequestsRejected
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, tenant: support }
            exp_annotations:
              summary: 100% of support's requests to a are rejected
              description: "`warmfront report --since 1h` gives their status and what to check, such as a revoked key."
          - exp_labels: { severity: warning, upstream: b }
            exp_annotations:
              summary: 100% of requests to b are rejected
              description: "`warmfront report --since 1h` gives their status and what to check, such as a revoked key."

  - name: we cost more than direct, across a restart
    interval: 1m
    input_series:
      - series: warmfront_cost_dollars_total{upstream="a", model="dearer"}
        values: 0+0.11x60 0+0.11x60
      - series: warmfront_direct_cost_dollars_total{upstream="a", model="dearer"}
        values: 0+0.1x60 0+0.1x60
      - series: warmfront_cost_dollars_total{upstream="a", model="within-error"}
        values: 0+10.1x121
      - series: warmfront_direct_cost_dollars_total{upstream="a", model="within-error"}
        values: 0+10x121
    alert_rule_test:
      - { eval_time: 40m, alertname: WarmfrontCostsMoreThanDirect }
      - eval_time: 100m
        alertname: WarmfrontCostsMoreThanDirect
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: dearer }
            exp_annotations:
              summary: dearer has cost more through warmfront than directly over three hours
              description: Find the workload with `warmfront report --since 3h`, and pin its tools or observe it.

  - name: two replicas together come close to a limit
    interval: 1m
    input_series:
      - series: warmfront_rate_limit_used_total{instance="1", upstream="a", model="m", resource="input_tokens"}
        values: 0+450x30
      - series: warmfront_rate_limit_used_total{instance="2", upstream="a", model="m", resource="input_tokens"}
        values: 0+450x30
      - series: warmfront_rate_limit_used_total{instance="1", upstream="a", model="m", resource="requests"}
        values: 0+700x30
      - series: warmfront_rate_limit{instance="1", upstream="a", model="m", resource="input_tokens"}
        values: 1000+0x30
      - series: warmfront_rate_limit{instance="2", upstream="a", model="m", resource="input_tokens"}
        values: 1000+0x30
      - series: warmfront_rate_limit{instance="1", upstream="a", model="m", resource="requests"}
        values: 1000+0x30
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmfrontCloseToLimit
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: m, resource: input_tokens }
            exp_annotations:
              summary: m uses 90% of its limit on input_tokens
              description: Run `warmfront plan`, and ask the provider for a higher limit or spread the load.

  - name: the upstream's errors count, and the clients' do not
    interval: 1m
    input_series:
      - { series: 'warmfront_requests_total{upstream="a", outcome="ok"}', values: 0+90x30 }
      - { series: 'warmfront_requests_total{upstream="a", outcome="upstream_error"}', values: 0+10x30 }
      - { series: 'warmfront_requests_total{upstream="b", outcome="rejected"}', values: 0+50x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: WarmfrontUpstreamErrors
        exp_alerts:
          - exp_labels: { severity: critical, upstream: a }
            exp_annotations:
              summary: 10% of requests to a fail or are rate limited
              description: Check the provider's status, and warmfront's log for connection and certificate errors.

  - name: a suspension holds for one tenant, and is over for another
    interval: 1m
    input_series:
      - series: warmfront_suspended_requests_total{upstream="a", model="m", tenant="now", fallback="clients_request"}
        values: 0+1x40
      - series: warmfront_suspended_requests_total{upstream="a", model="m", tenant="over", fallback="clients_request"}
        values: 0+1x10 10+0x29
    alert_rule_test:
      - eval_time: 40m
        alertname: WarmfrontChangesSuspended
        exp_alerts:
          - exp_labels: { severity: warning, upstream: a, model: m, tenant: now, fallback: clients_request }
            exp_annotations:
              summary: a keeps refusing our changes to now's requests for m
              description: Requests succeed but save less. The status page says what is suspended, and until when.

  - name: one replica is in trouble, and another had a blip
    interval: 1m
    input_series:
      - { series: 'warmfront_store_up{instance="1"}', values: 1 0+0x9 }
      - { series: 'warmfront_store_up{instance="2"}', values: 1+0x8 0 0 }
      - { series: 'warmfront_ledger_up{instance="1"}', values: 1 0+0x9 }
      - { series: 'warmfront_ledger_up{instance="2"}', values: 1+0x8 0 0 }
      - { series: 'warmfront_ledger_rows_total{instance="1", result="lost"}', values: 0+1x10 }
      - { series: 'warmfront_ledger_rows_total{instance="2", result="written"}', values: 0+1x10 }
      - { series: 'warmfront_config_last_reload_successful{instance="1"}', values: 1 0+0x9 }
      - { series: 'warmfront_config_last_reload_successful{instance="2"}', values: 1+0x8 0 0 }
    alert_rule_test:
      - eval_time: 10m
        alertname: WarmfrontStoreDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: "1" }
            exp_annotations:
              summary: 1 cannot reach its store
              description: Restore Redis or free the state folder's disk. warmfront recovers by itself.
      - eval_time: 10m
        alertname: WarmfrontLedgerDown
        exp_alerts:
          - exp_labels: { severity: warning, instance: "1" }
            exp_annotations:
              summary: 1 cannot write its ledger
              description: Restore PostgreSQL or free the state folder's disk. Requests and metrics are unharmed.
      - eval_time: 10m
        alertname: WarmfrontRecordsLost
        exp_alerts:
          - exp_labels: { severity: warning, instance: "1", result: lost }
            exp_annotations:
              summary: 1 is losing ledger rows or log lines
              description: Free its disk. Requests and metrics are unharmed.
      - eval_time: 10m
        alertname: WarmfrontReloadRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: "1" }
            exp_annotations:
              summary: 1 refused its new config, and would not start with it
              description: Its log names the line and the fix. Correct it and send SIGHUP.

  - name: one full journal drops live records, another only idle ones, and a third has stopped
    interval: 1m
    input_series:
      - { series: 'warmfront_journal_evictions_total{instance="1", state="live"}', values: 0+16x30 }
      - { series: 'warmfront_journal_evictions_total{instance="2", state="idle"}', values: 0+16x30 }
      - { series: 'warmfront_journal_evictions_total{instance="3", state="live"}', values: 0 16+0x29 }
    alert_rule_test:
      - eval_time: 30m
        alertname: WarmfrontJournalEvictsLive
        exp_alerts:
          - exp_labels: { severity: warning, instance: "1", state: live }
            exp_annotations:
              summary: 1 has a full journal, and is dropping records of recent conversations
              description: Raise journal.max_size, or find the tenant whose tools keep changing.
