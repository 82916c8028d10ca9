# Each fault begins after half an hour of health. Run: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kvtier"}', values: 1x30 0x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierDown"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_tier_info{tier="disk",state="ready"}', values: 1x30}
      - {series: 'kvtier_tier_info{tier="disk",state="degraded"}', values: _x30 1x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierTierOut"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_lost_writes_total', values: 0x30 0+1x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierLostWrites"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_tier_corrupt_total{tier="disk"}', values: 0x30 1x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierCorruptBlocks"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_puts_total', values: 0+1000x60}
      - {series: 'kvtier_rejections_total{reason="busy"}', values: 0+10x30 300+500x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierRejecting"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_hits_total', values: 0+1000x60}
      - {series: 'kvtier_puts_total', values: 0+1000x60}
      - {series: 'kvtier_timeouts_total', values: 0+1x30 30+500x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierTimeouts"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_lookup_keys_total', values: 0+1000x60}
      - {series: 'kvtier_lookup_hits_total', values: 0+500x29 15000x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierNeverHits"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_estimate_lookup_keys_total{capacity_percent="100"}', values: 0+100x60}
      - {series: 'kvtier_estimate_lookup_hits_total{capacity_percent="100"}', values: 0+50x60}
      - {series: 'kvtier_estimate_lookup_hits_total{capacity_percent="200"}', values: 0+52x30 1560+90x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierTooSmall"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_bypassed', values: 0x30 1x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierBypassed"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_cluster_info{state="joined"}', values: 1x30}
      - {series: 'kvtier_cluster_info{state="alone"}', values: _x30 1x30}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierNodeAlone"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_master_expiries_total', values: 0x55 1x5}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierNodeLost"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kvtier_master_ready', values: 1x30 0x30}
      - {series: 'kvtier_master_shards_down', values: 0x60}
    promql_expr_test:
      - {eval_time: 29m, expr: ALERTS}
      - eval_time: 60m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="KvtierMasterWithoutState"}', value: 1}]
