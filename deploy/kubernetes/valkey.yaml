# The masters' state. Nodes rebuild the directory, so nothing is saved.
apiVersion: v1
kind: Service
metadata: {name: kvtier-valkey}
spec:
  selector: {app: kvtier-valkey}
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kvtier-valkey}
spec:
  strategy: {type: Recreate}  # Two at once would split the masters.
  selector:
    matchLabels: {app: kvtier-valkey}
  template:
    metadata:
      labels: {app: kvtier-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsGroup: 10001}
      containers:
        - name: valkey
          image: valkey/valkey:8
          command: [valkey-server]
          args: [--save, "", --maxmemory, 3gb, --maxmemory-policy, noeviction, --requirepass, $(PASSWORD)]
          env:
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: kvtier-valkey, key: password}}}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: valkey}}
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: kvtier-valkey}
spec:
  podSelector:
    matchLabels: {app: kvtier-valkey}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: kvtier-master}
