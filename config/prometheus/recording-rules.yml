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

      # The same for each tenant, and for each of its agents, whose troubles a model's sum would hide.
      - record: tenant:warmfront_prompt_tokens:rate5m
        expr: sum by (upstream, model, tenant) (rate(warmfront_tokens_total{kind!="output"}[5m]))
      - record: tenant:warmfront_read_tokens:rate5m
        expr: >
          sum by (upstream, model, tenant) (rate(warmfront_tokens_total{kind="cache_read"}[5m]))
          or 0 * tenant:warmfront_prompt_tokens:rate5m
      - record: tenant:warmfront_read_share:ratio30m
        expr: >
          sum_over_time(tenant:warmfront_read_tokens:rate5m[30m])
          / (sum_over_time(tenant:warmfront_prompt_tokens:rate5m[30m]) > 0)
      - record: tenant:warmfront_cost_dollars:increase3h
        expr: sum by (upstream, model, tenant) (increase(warmfront_cost_dollars_total[3h]))
      - record: tenant:warmfront_direct_cost_dollars:increase3h
        expr: sum by (upstream, model, tenant) (increase(warmfront_direct_cost_dollars_total[3h]))
      - record: agent:warmfront_prompt_tokens:rate5m
        expr: sum by (upstream, model, tenant, agent) (rate(warmfront_tokens_total{kind!="output"}[5m]))
      - record: agent:warmfront_read_tokens:rate5m
        expr: >
          sum by (upstream, model, tenant, agent) (rate(warmfront_tokens_total{kind="cache_read"}[5m]))
          or 0 * agent:warmfront_prompt_tokens:rate5m
      - record: agent:warmfront_read_share:ratio30m
        expr: >
          sum_over_time(agent:warmfront_read_tokens:rate5m[30m])
          / (sum_over_time(agent:warmfront_prompt_tokens:rate5m[30m]) > 0)
      - record: agent:warmfront_cost_dollars:increase3h
        expr: sum by (upstream, model, tenant, agent) (increase(warmfront_cost_dollars_total[3h]))
      - record: agent:warmfront_direct_cost_dollars:increase3h
        expr: sum by (upstream, model, tenant, agent) (increase(warmfront_direct_cost_dollars_total[3h]))

      - record: tenant:warmfront_rate_limit:max
        expr: max by (upstream, model, tenant, resource) (warmfront_rate_limit{model!="other"}) > 0
      - record: tenant:warmfront_rate_limit_use:ratio5m
        expr: >
          60 * sum by (upstream, model, tenant, resource) (rate(warmfront_rate_limit_used_total[5m]))
          / tenant:warmfront_rate_limit:max
      # Tenants whose replies name the same limit may share an account, so they are added up. `count_values` turns each
      # tenant's limit into a label to sum by.
      - record: limit:warmfront_rate_limit_use:ratio5m
        expr: >
          sum by (upstream, model, resource, limit) (
            tenant:warmfront_rate_limit_use:ratio5m
            * on (upstream, model, tenant, resource) group_left (limit)
            count_values by (upstream, model, tenant, resource) ("limit", tenant:warmfront_rate_limit:max)
          )
      - record: resource:warmfront_rate_limit_use:ratio5m
        expr: max by (upstream, model, resource) (limit:warmfront_rate_limit_use:ratio5m)

      - record: upstream:warmfront_errors:ratio5m
        expr: >
          sum by (upstream) (rate(warmfront_requests_total{outcome=~"upstream_error|rate_limited"}[5m]))
          / (sum by (upstream) (rate(warmfront_requests_total[5m])) > 0)
