groups:
  - name: kvtier
    rules:
      - alert: KvtierDown
        expr: up{job=~"kvtier.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "kvtier does not answer at {{ $labels.instance }}."
          action: "Read its log, and restart it. If it runs, check that its telemetry port is free and the token is right."
      - alert: KvtierTierOut
        expr: max without (state, reason, access) (kvtier_tier_info{state=~"skipped|degraded"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Tier {{ $labels.tier }} is out of use, in whole or in part."
          action: "`kvtier status` on that host gives the reason, and `kvtier doctor` the remedy. The tier is retried by itself."
      - alert: KvtierLostWrites
        expr: increase(kvtier_lost_writes_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Acknowledged blocks reached no persistent tier."
          action: "Mend the disk tier, or make room within capacity_gb and min_free_gb."
      - alert: KvtierCorruptBlocks
        expr: increase(kvtier_tier_corrupt_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Tier {{ $labels.tier }} gave corrupt blocks. None reached an engine."
          action: "Check the device's health. `kvtier fsck` finds a disk's other damaged blocks."
      - alert: KvtierRejecting
        expr: >-
          rate(kvtier_rejections_total[10m]) > ignoring (reason) group_left 0.05 *
          rate(kvtier_puts_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Blocks are being rejected ({{ $labels.reason }})."
          action: "For busy or deadline, add a drive to the disk tier. For no_room, long_chain or hold_limit, raise capacity_gb. A spent write budget also counts as long_chain."
      - alert: KvtierTimeouts
        expr: >-
          rate(kvtier_timeouts_total[10m]) > 0.01 * (rate(kvtier_hits_total[10m]) +
          rate(kvtier_puts_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls are running out of time."
          action: "Find the slow tier by its latency, and mend it or take it out with `kvtier tier disable`."
      - alert: KvtierNeverHits
        expr: >-
          increase(kvtier_lookup_keys_total[15m]) > 10000 and
          increase(kvtier_lookup_hits_total[15m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Lookups find nothing."
          action: "Run `kvtier namespaces`, which shows whether the engines' settings keep their blocks apart."
      - alert: KvtierTooSmall
        expr: >-
          (rate(kvtier_estimate_lookup_hits_total{capacity_percent="200"}[15m]) - ignoring
          (capacity_percent) rate(kvtier_estimate_lookup_hits_total{capacity_percent="100"}[15m])) /
          ignoring (capacity_percent)
          rate(kvtier_estimate_lookup_keys_total{capacity_percent="100"}[15m]) > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Twice the capacity would raise the hit ratio by over 10 points."
          action: "Raise the largest tier's capacity_gb, or add a tier below it."
      - alert: KvtierBypassed
        expr: kvtier_bypassed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The store is bypassed."
          action: "Run `kvtier bypass off` on that host once the work on it is done."
      - alert: KvtierNodeAlone
        expr: max without (reason, master) (kvtier_cluster_info{state="alone"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node_id }} is out of its cluster. Its local tiers still serve."
          action: "`kvtier status` on that host gives the reason. Check that the master runs, and has the same token."
      # A dead node is listed as silent for only seconds, so this counts the ones that were dropped.
      - alert: KvtierNodeLost
        expr: increase(kvtier_master_expiries_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The master has dropped a node that stopped reporting."
          action: "The master's dashboard names it. Restart it, or check its load and the network between it and the master."
      - alert: KvtierMasterWithoutState
        expr: kvtier_master_ready == 0 or kvtier_master_shards_down > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The master cannot reach its state, so nodes do not find each other's blocks."
          action: "Restore its Redis or Valkey. The nodes then fill it again by themselves."
