# Three replicas with one approval queue in PostgreSQL, in the namespace `ifmatch`.
#
#   kubectl -n ifmatch create secret generic ifmatch --from-file=vault --from-file=passphrase \
#     --from-file=ledger-url --from-file=github --from-file=agent-token --from-file=approver-token
#   kubectl -n ifmatch create secret tls ifmatch-tls --cert=tls.crt --key=tls.key
#   kubectl -n ifmatch create configmap ifmatch-policies --from-file=policies/
#
# `vault` is the file that `ifmatch init` made. Each replica copies it on its first start.
apiVersion: v1
kind: ConfigMap
metadata: { name: ifmatch-settings, namespace: ifmatch }
data:
  ifmatch.yaml: |
    listen: 0.0.0.0:7411
    operator_listen: 0.0.0.0:7412
    health_listen: 0.0.0.0:7413
    public_url: https://approvals.example.com
    mcp_hosts: [ifmatch.ifmatch.svc]
    tls_cert: /run/ifmatch/tls/tls.crt
    tls_key: /run/ifmatch/tls/tls.key
    json_logs: true
    vault_from: /run/ifmatch/own/vault
    passphrase_file: /run/ifmatch/own/passphrase
    ledger_url_file: /run/ifmatch/own/ledger-url
    policies: /etc/ifmatch/policies
    secrets:
      github:
        origins: [https://api.github.com, https://github.com]
        file: /run/ifmatch/own/github
    agents:
      assistant:
        allow: [github.*]
        token_file: /run/ifmatch/own/agent-token
    approvers:
      oncall:
        token_file: /run/ifmatch/own/approver-token
---
apiVersion: v1
kind: Service
metadata: { name: ifmatch, namespace: ifmatch }
spec:
  selector: { app: ifmatch }
  ports: [{ name: agents, port: 7411 }]
---
apiVersion: v1
kind: Service
metadata: { name: ifmatch-approvers, namespace: ifmatch }
spec:
  selector: { app: ifmatch }
  ports: [{ name: approvers, port: 7412 }]
---
# A StatefulSet, because each replica keeps its own audit chain.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: ifmatch, namespace: ifmatch }
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: ifmatch }
  template:
    metadata:
      labels: { app: ifmatch }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: ifmatch }
      containers:
        - name: ifmatch
          image: registry.example/ifmatch:0.2.0
          args: [serve, --config, /etc/ifmatch/settings/ifmatch.yaml]
          env:
            - { name: IFMATCH_HOME, value: /var/lib/ifmatch/home }
          ports:
            - { name: agents, containerPort: 7411 }
            - { name: approvers, containerPort: 7412 }
            - { name: health, containerPort: 7413 }
          startupProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 2
            failureThreshold: 60
          # Not /readyz: while the database is away, reads should go on being served.
          readinessProbe:
            httpGet: { path: /healthz, port: health }
          livenessProbe:
            httpGet: { path: /healthz, port: health }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/ifmatch }
            - { name: settings, mountPath: /etc/ifmatch/settings, readOnly: true }
            - { name: policies, mountPath: /etc/ifmatch/policies, readOnly: true }
            - { name: own, mountPath: /run/ifmatch/own, readOnly: true }
            - { name: tls, mountPath: /run/ifmatch/tls, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: ifmatch-settings } }
        - { name: policies, configMap: { name: ifmatch-policies } }
        - { name: own, secret: { secretName: ifmatch } }
        - { name: tls, secret: { secretName: ifmatch-tls } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: ifmatch, namespace: ifmatch }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: ifmatch }
---
# Agents reach only the agent port. Label each namespace with the access that it needs.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: ifmatch, namespace: ifmatch }
spec:
  podSelector:
    matchLabels: { app: ifmatch }
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{ namespaceSelector: { matchLabels: { ifmatch-agents: "true" } } }]
      ports: [{ port: agents }]
    - from: [{ namespaceSelector: { matchLabels: { ifmatch-approvers: "true" } } }]
      ports: [{ port: approvers }]
    - from: [{ namespaceSelector: { matchLabels: { ifmatch-monitoring: "true" } } }]
      ports: [{ port: health }]
  # DNS, providers and PostgreSQL. Narrow these to your own addresses.
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }, { port: 443 }, { port: 5432 }]
