# One pool on each host, which outlives the engines there.
apiVersion: v1
kind: ConfigMap
metadata: {name: kvtier-node}
data:
  kvtier.yaml: |
    storage:
      tiers:
        - {name: dram, type: memory, enabled: true, capacity_gb: 16}
        - {name: disk, type: nvme, enabled: true, path: /var/lib/kvtier/disk, capacity_gb: 200, min_free_gb: 10}
      fallback_local: {enabled: false}
    host: {socket: /var/lib/kvtier/pool.sock}
    cluster:
      master: kvtier-master:15558
      token_file: /etc/kvtier/tokens/cluster
      tls:
        ca_file: /etc/kvtier/tls/ca.crt
        cert_file: /etc/kvtier/tls/tls.crt
        key_file: /etc/kvtier/tls/tls.key
        server_name: kvtier
    telemetry: {listen: "0.0.0.0:9400", token_file: /etc/kvtier/tokens/telemetry}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kvtier-node}
spec:
  selector:
    matchLabels: {app: kvtier-node}
  template:
    metadata:
      labels: {app: kvtier-node}
    spec:
      nodeSelector: {kvtier: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # The node's id comes from the host's name, so it stays the same when the pod is replaced.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      initContainers:
        - name: own-folder
          image: kvtier:0.1.0
          command: [install, --directory, --mode=700, --owner=10001, --group=10001, /var/lib/kvtier]
          securityContext: {runAsUser: 0}
          volumeMounts:
            - {name: pool, mountPath: /var/lib/kvtier}
      containers:
        - name: kvtier
          image: kvtier:0.1.0
          args: [serve, --wait, --config, /etc/kvtier/config/kvtier.yaml]
          ports:
            - {name: telemetry, containerPort: 9400}
          startupProbe: {httpGet: {path: /healthz, port: telemetry}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: telemetry}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: telemetry}, timeoutSeconds: 5}
          resources:
            # The memory tier, and room for the indexes and for transfers.
            requests: {cpu: "1", memory: 20Gi}
            limits: {memory: 20Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pool, mountPath: /var/lib/kvtier}
            - {name: config, mountPath: /etc/kvtier/config, readOnly: true}
            - {name: tokens, mountPath: /etc/kvtier/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/kvtier/tls, readOnly: true}
      volumes:
        - {name: pool, hostPath: {path: /var/lib/kvtier, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: kvtier-node}}
        - {name: tokens, secret: {secretName: kvtier-tokens, defaultMode: 0440}}
        - {name: tls, secret: {secretName: kvtier-tls, defaultMode: 0440}}
