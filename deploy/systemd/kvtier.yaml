# For /etc/kvtier/kvtier.yaml.
storage:
  tiers:
    - {name: dram, type: memory, enabled: true, capacity_gb: 16}
    - {name: disk, type: nvme, enabled: true, path: /var/lib/kvtier, capacity_gb: 200, min_free_gb: 10}
  fallback_local: {enabled: false}
host:
  attach_only: true  # For the engines, so that none takes the pool while the service restarts.
