# ifmatch beside one agent, in the namespace `agents`. The agent's container gets its own token and
# nothing else: no passphrase, no service account and no volume of ifmatch's.
#
#   kubectl -n agents create secret generic ifmatch --from-file=passphrase --from-file=approver-token
#   kubectl -n agents create secret generic ifmatch-agent --from-file=token
#   kubectl -n agents port-forward assistant-0 7412    # to approve
apiVersion: v1
kind: ServiceAccount
metadata: { name: ifmatch, namespace: agents }
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: ifmatch, namespace: agents }
rules:
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
  - { apiGroups: [""], resources: [configmaps], verbs: [get, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: ifmatch, namespace: agents }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: ifmatch }
subjects: [{ kind: ServiceAccount, name: ifmatch, namespace: agents }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: ifmatch-settings, namespace: agents }
data:
  ifmatch.yaml: |
    # The agent and operator listeners stay on the pod's loopback.
    health_listen: 0.0.0.0:7413
    public_url: http://localhost:7412
    json_logs: true
    passphrase_file: /run/ifmatch/own/passphrase
    secrets:
      kubernetes:
        origins: [https://kubernetes.default.svc]
        file: /run/ifmatch/cluster/token
    agents:
      assistant:
        allow: [kubernetes.*]
        sessions: auto
        token_file: /run/ifmatch/agent/token
    approvers:
      oncall:
        token_file: /run/ifmatch/own/approver-token
---
apiVersion: v1
kind: ConfigMap
metadata: { name: ifmatch-policies, namespace: agents }
data:
  # One action, to be short. `ifmatch policy add kubernetes` writes the whole pack.
  kubernetes.yaml: |
    version: 1
    service: kubernetes
    base_url: https://kubernetes.default.svc
    ca_file: /run/ifmatch/cluster/ca.crt
    auth: { type: bearer, secret: kubernetes }
    request_id: Audit-Id
    resources:
      namespace:
        allow: [agents]
        read:
          path: /api/v1/namespaces/${name}
        is: ${it.kind == "Namespace"}
        id: ${it.metadata.uid}
        name: ${it.metadata.name}
      configmap:
        allow: ${!name.startsWith("ifmatch-")}
        parent:
          resource: namespace
          arg: namespace
          proof: ${it.metadata.namespace == parent.name}
        read:
          path: /api/v1/namespaces/${parent.name}/configmaps/${name}
        is: ${it.kind == "ConfigMap"}
        id: ${it.metadata.uid}
        name: ${it.metadata.name}
        version: ${it.metadata.resourceVersion}
    actions:
      delete_configmap:
        description: Delete one ConfigMap.
        target: configmap
        require: any
        effect: Deletes the ConfigMap ${target.name}. Pods that need it will not start.
        reversible: false
        cascade: [any object that names it as its owner]
        guard:
          json:
            preconditions:
              uid: ${target.id}
              resourceVersion: ${target.version}
        request:
          method: DELETE
          path: /api/v1/namespaces/${parent.name}/configmaps/${target.name}
          responses:
            - when: ${status == 409}
              then: stale
        done: gone
---
# A StatefulSet, because the ledger and the audit log must outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: assistant, namespace: agents }
spec:
  replicas: 1
  selector:
    matchLabels: { app: assistant }
  template:
    metadata:
      labels: { app: assistant }
    spec:
      serviceAccountName: ifmatch
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      # A sidecar: it is ready before the agent starts, and stops after it.
      initContainers:
        - name: ifmatch
          image: registry.example/ifmatch:0.2.0
          restartPolicy: Always
          args: [serve, --config, /etc/ifmatch/settings/ifmatch.yaml, --policies, /etc/ifmatch/policies]
          env:
            - { name: IFMATCH_HOME, value: /var/lib/ifmatch/home }
          startupProbe:
            httpGet: { path: /readyz, port: 7413 }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 7413 }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/ifmatch }
            - { name: settings, mountPath: /etc/ifmatch/settings, readOnly: true }
            - { name: policies, mountPath: /etc/ifmatch/policies, readOnly: true }
            - { name: own, mountPath: /run/ifmatch/own, readOnly: true }
            - { name: cluster, mountPath: /run/ifmatch/cluster, readOnly: true }
            - { name: agent, mountPath: /run/ifmatch/agent, readOnly: true }
      containers:
        - name: agent
          image: registry.example/your-agent:1.0.0
          env:
            - { name: IFMATCH_URL, value: "http://127.0.0.1:7411" }
            - { name: IFMATCH_TOKEN_FILE, value: /run/ifmatch/agent/token }
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: agent, mountPath: /run/ifmatch/agent, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: ifmatch-settings } }
        - { name: policies, configMap: { name: ifmatch-policies } }
        - { name: own, secret: { secretName: ifmatch } }
        - { name: agent, secret: { secretName: ifmatch-agent } }
        - name: cluster
          projected:
            sources:
              - serviceAccountToken: { path: token, expirationSeconds: 3600 }
              - configMap: { name: kube-root-ca.crt }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
