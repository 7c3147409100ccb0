groups:
  - name: warmfront-recording
    rules:
      - record: model:warmfront_prompt_tokens:rate5m
        expr: sum by (upstream, model) (rate(warmfront_tokens_total{kind!="output"}[5m]))
      # A model that has never read has no such series, and its share is zero rather than absent.
      - record: model:warmfront_read_tokens:rate5m
        expr: >
          sum by (upstream, model) (rate(warmfront_tokens_total{kind="cache_read"}[5m]))
          or 0 * model:warmfront_prompt_tokens:rate5m
      - record: model:warmfront_read_share:ratio30m
        expr: >
          sum_over_time(model:warmfront_read_tokens:rate5m[30m])
          / (sum_over_time(model:warmfront_prompt_tokens:rate5m[30m]) > 0)
      - record: model:warmfront_cost_dollars:increase3h
        expr: sum by (upstream, model) (increase(warmfront_cost_dollars_total[3h]))
      - record: model:warmfront_direct_cost_dollars:increase3h
        expr: sum by (upstream, model) (increase(warmfront_direct_cost_dollars_total[3h]))
      # It takes an upstream for one account. Add `tenant` to both sums if tenants have accounts of their own.
      - record: resource:warmfront_rate_limit_use:ratio5m
        expr: >
          60 * sum by (upstream, model, resource) (rate(warmfront_rate_limit_used_total{model!="other"}[5m]))
          / (max by (upstream, model, resource) (warmfront_rate_limit) > 0)
      - record: upstream:warmfront_errors:ratio5m
        expr: >
          sum by (upstream) (rate(warmfront_requests_total{outcome=~"upstream_error|rate_limited"}[5m]))
          / (sum by (upstream) (rate(warmfront_requests_total[5m])) > 0)
