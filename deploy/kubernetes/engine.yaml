# An engine that attaches to its host's pool. It runs uncached while there is none.
apiVersion: v1
kind: ConfigMap
metadata: {name: kvtier-engine}
data:
  kvtier.yaml: |
    host: {socket: /var/lib/kvtier/pool.sock, attach_only: true}
---
apiVersion: v1
kind: Pod
metadata: {name: vllm}
spec:
  nodeSelector: {kvtier: "true"}
  automountServiceAccountToken: false
  # The pool's own user, who may map its memory.
  securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
  containers:
    - name: vllm
      image: vllm-with-kvtier:latest  # vLLM's image, with kvtier's wheel installed.
      command: [vllm, serve, Qwen/Qwen3-8B]
      args:
        - --kv-transfer-config
        - '{"kv_connector": "KVTierConnector", "kv_role": "kv_both", "kv_load_failure_policy": "recompute", "kv_connector_module_path": "kvtier.integrations.vllm"}'
      env:
        - {name: KVTIER_CONFIG, value: /etc/kvtier/config/kvtier.yaml}
        - {name: HOME, value: /home/engine}
        - {name: USER, value: engine}
      ports:
        - {name: http, containerPort: 8000}
      resources:
        limits: {nvidia.com/gpu: "1"}
      volumeMounts:
        - {name: pool, mountPath: /var/lib/kvtier}
        - {name: config, mountPath: /etc/kvtier/config, readOnly: true}
        - {name: home, mountPath: /home/engine}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: pool, hostPath: {path: /var/lib/kvtier, type: DirectoryOrCreate}}
    - {name: config, configMap: {name: kvtier-engine}}
    - {name: home, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory}}
