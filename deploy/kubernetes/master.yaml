# Two masters that share their state through Valkey.
apiVersion: v1
kind: Service
metadata: {name: kvtier-master}
spec:
  selector: {app: kvtier-master}
  ports:
    - {name: grpc, port: 15558}
    - {name: telemetry, port: 9401}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kvtier-master}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kvtier-master}
  template:
    metadata:
      labels: {app: kvtier-master}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: master
          image: kvtier:0.1.0
          args:
            - master
            - --listen=0.0.0.0:15558
            - --token-file=/etc/kvtier/tokens/cluster
            - --tls-ca=/etc/kvtier/tls/ca.crt
            - --tls-cert=/etc/kvtier/tls/tls.crt
            - --tls-key=/etc/kvtier/tls/tls.key
            - --redis=redis://kvtier-valkey:6379
            - --redis-password-file=/etc/kvtier/valkey/password
            - --telemetry=0.0.0.0:9401
            - --telemetry-token-file=/etc/kvtier/tokens/telemetry
          ports:
            - {name: grpc, containerPort: 15558}
            - {name: telemetry, containerPort: 9401}
          livenessProbe: {httpGet: {path: /healthz, port: telemetry}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: telemetry}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/kvtier/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/kvtier/tls, readOnly: true}
            - {name: valkey, mountPath: /etc/kvtier/valkey, readOnly: true}
      volumes:
        - {name: tokens, secret: {secretName: kvtier-tokens, defaultMode: 0440}}
        - {name: tls, secret: {secretName: kvtier-tls, defaultMode: 0440}}
        - {name: valkey, secret: {secretName: kvtier-valkey, defaultMode: 0440}}
