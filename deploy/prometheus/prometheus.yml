global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: kvtier
    authorization: {credentials_file: /etc/kvtier/tokens/telemetry}
    static_configs:
      - targets: ["127.0.0.1:9400"]
  - job_name: kvtier-master
    authorization: {credentials_file: /etc/kvtier/tokens/telemetry}
    static_configs:
      - targets: ["127.0.0.1:9401"]
    # The master repeats each node's metrics. Drop this rule if the nodes are not scraped themselves.
    metric_relabel_configs:
      - {source_labels: [__name__], regex: "kvtier_(master|node)_.*", action: keep}
