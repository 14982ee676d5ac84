# Samples for `ifmatch policy drill`, cut down to the fields that the policy reads.
settings:
  url: http://127.0.0.1:1
  namespaces: [shop]
  helm_releases: [store]

reads:
  GET /api/v1/namespaces/shop:
    body: { kind: Namespace, metadata: { name: shop, uid: 0a11, resourceVersion: "100" } }
  GET /api/v1/namespaces/shop/configmaps/flags:
    body: &flags
      apiVersion: v1
      kind: ConfigMap
      metadata: { name: flags, namespace: shop, uid: 0c21, resourceVersion: "210" }
      data: { beta: "on" }
  GET /api/v1/namespaces/shop/configmaps/limits:
    body:
      kind: ConfigMap
      metadata: { name: limits, namespace: shop, uid: 0c22, resourceVersion: "220" }
      binaryData: { table: AAEC }
  GET /api/v1/namespaces/shop/pods/web-x7:
    body: &pod
      kind: Pod
      metadata: { name: web-x7, namespace: shop, uid: 0d31, resourceVersion: "310" }
      spec: { containers: [{ image: "web:3" }] }
      status: { phase: Running }
  GET /apis/batch/v1/namespaces/shop/jobs/backup:
    body: &job
      kind: Job
      metadata: { name: backup, namespace: shop, uid: 0f41, resourceVersion: "410", generation: 1 }
      status: {}
  GET /apis/apps/v1/namespaces/shop/deployments/web:
    body: &deployment
      kind: Deployment
      metadata: { name: web, namespace: shop, uid: 0a51, resourceVersion: "510", generation: 4 }
      spec: { replicas: 3, strategy: { type: RollingUpdate }, template: { metadata: {} } }
  GET /api/v1/namespaces/shop/persistentvolumeclaims/data:
    body: &claim
      kind: PersistentVolumeClaim
      metadata: { name: data, namespace: shop, uid: 0c61, resourceVersion: "610" }
      spec: { volumeName: pv-9, resources: { requests: { storage: 1Gi } } }
      status: { phase: Bound }
  GET /api/v1/namespaces/shop/configmaps: { body: { kind: ConfigMapList, metadata: {}, items: [*flags] } }
  GET /api/v1/namespaces/shop/pods: { body: { kind: PodList, metadata: {}, items: [*pod] } }
  GET /apis/policy/v1/namespaces/shop/poddisruptionbudgets: { body: { metadata: {}, items: [] } }
  GET /apis/batch/v1/namespaces/shop/jobs: { body: { kind: JobList, metadata: {}, items: [*job] } }
  GET /apis/apps/v1/namespaces/shop/deployments: { body: { metadata: {}, items: [*deployment] } }
  GET /api/v1/namespaces/shop/persistentvolumeclaims: { body: { metadata: {}, items: [*claim] } }
  GET /apis/apps/v1/namespaces/shop/replicasets: &none { body: { metadata: {}, items: [] } }
  GET /apis/apps/v1/namespaces/shop/statefulsets: *none
  GET /apis/apps/v1/namespaces/shop/daemonsets: *none
  GET /apis/batch/v1/namespaces/shop/cronjobs: *none
  GET /api/v1/namespaces/shop/services: *none
  GET /api/v1:
    body: { kind: APIResourceList, groupVersion: v1, resources: [{ name: configmaps, kind: ConfigMap, namespaced: true }] }
  GET /api/v1/namespaces/shop/configmaps/theme: { status: 404 }
  GET /api/v1/namespaces/shop/secrets/sh.helm.release.v1.store.v1:
    body:
      kind: Secret
      type: helm.sh/release.v1
      metadata: { name: sh.helm.release.v1.store.v1, namespace: shop, uid: 0b71, resourceVersion: "710", labels: {} }
  GET /api/v1/namespaces/shop/secrets/store-db:
    body:
      apiVersion: v1
      kind: Secret
      type: Opaque
      metadata:
        { name: store-db, namespace: shop, uid: 0b81, resourceVersion: "810", annotations: &of_store { meta.helm.sh/release-name: store } }

actions:
  create_configmap:
    args: { namespace: shop, name: theme, data: { colour: blue } }
    answer: { status: 201 }
    after: &with_theme
      GET /api/v1/namespaces/shop/configmaps/theme:
        status: 200
        body: &theme
          apiVersion: v1
          kind: ConfigMap
          metadata: { name: theme, namespace: shop, uid: 0c23, resourceVersion: "230" }
          data: { colour: blue }

  delete_configmap:
    args: { namespace: shop, name: flags }
    cases:
      - name: it is already being deleted
        reads:
          GET /api/v1/namespaces/shop/configmaps/flags:
            body: { metadata: { deletionTimestamp: "2026-03-01T12:00:00Z", finalizers: [example.com/hold] } }
        expect: requirement_failed
      - name: it gains an owner after the approval
        later:
          GET /api/v1/namespaces/shop/configmaps/flags:
            body: { metadata: { resourceVersion: "211", ownerReferences: [{ kind: Deployment, name: web, uid: 0a51 }] } }
        expect: stale
  delete_configmaps:
    args: { namespace: shop, names: [flags, limits] }
  delete_pod:
    args: { namespace: shop, name: web-x7 }
    cases:
      - name: it has volumes that go with it, and a disruption budget
        reads:
          GET /api/v1/namespaces/shop/pods/web-x7:
            body:
              metadata: { labels: { app: web } }
              spec: { volumes: [{ name: cache, emptyDir: {} }, { name: work, ephemeral: {} }] }
          GET /apis/policy/v1/namespaces/shop/poddisruptionbudgets:
            body:
              items:
                - metadata: { name: web }
                  spec: { selector: { matchExpressions: [{ key: app, operator: In, values: [web] }] } }
                  status: { disruptionsAllowed: 0 }
        expect: succeeded
  delete_pods:
    args: { namespace: shop, names: [web-x7] }
  delete_job:
    args: { namespace: shop, name: backup }
  delete_jobs:
    args: { namespace: shop, names: [backup] }

  delete_deployment:
    args: { namespace: shop, name: web }
    cases:
      - name: its spec is edited after the approval
        later:
          GET /apis/apps/v1/namespaces/shop/deployments/web: { body: { metadata: { generation: 5 } } }
        expect: stale

  scale_deployment:
    args: { namespace: shop, name: web, replicas: 1 }
    after:
      GET /apis/apps/v1/namespaces/shop/deployments/web: { body: { spec: { replicas: 1 } } }

  restart_deployment:
    args: { namespace: shop, name: web }
    now: 2026-03-01T12:00:00Z
    after:
      GET /apis/apps/v1/namespaces/shop/deployments/web:
        body:
          spec:
            template:
              metadata:
                annotations: { kubectl.kubernetes.io/restartedAt: "2026-03-01T12:00:00Z" }
    cases:
      - name: its rollout is paused
        reads:
          GET /apis/apps/v1/namespaces/shop/deployments/web: { body: { spec: { paused: true } } }
        expect: requirement_failed

  delete_volume_claim:
    args: { namespace: shop, name: data }
    cases:
      - name: a pod uses it
        reads:
          GET /api/v1/namespaces/shop/pods:
            body: { items: [{ spec: { volumes: [{ persistentVolumeClaim: { claimName: data } }] } }] }
        expect: requirement_failed

  delete_namespace:
    args: { name: shop }

  patch_object:
    args: { namespace: shop, kind: v1/configmaps, name: flags, patch: { data: { beta: "off" } } }
    prepare: &switched_off
      body:
        apiVersion: v1
        kind: ConfigMap
        metadata: { name: flags, namespace: shop, uid: 0c21, resourceVersion: "211" }
        data: { beta: "off" }
    answer: *switched_off
    after: &with_beta_off
      GET /api/v1/namespaces/shop/configmaps/flags: *switched_off
    cases:
      - name: it is a Secret
        args: { kind: v1/secrets }
        expect: target_not_allowed
      - name: its name reaches a subresource
        args: { name: flags/status }
        expect: target_not_allowed
      - name: a StatefulSet with volume claims changes just before the send
        args: { kind: apps/v1/statefulsets, name: db, patch: { spec: { replicas: 2 } } }
        reads:
          GET /apis/apps/v1:
            body: { kind: APIResourceList, groupVersion: apps/v1, resources: [{ name: statefulsets, kind: StatefulSet, namespaced: true }] }
          GET /apis/apps/v1/namespaces/shop/statefulsets/db:
            body:
              apiVersion: apps/v1
              kind: StatefulSet
              metadata: { name: db, namespace: shop, uid: 0a91, resourceVersion: "910", generation: 1 }
              spec: { replicas: 1, template: { spec: {} }, volumeClaimTemplates: [{ metadata: { name: data } }] }
        prepare:
          body:
            apiVersion: apps/v1
            kind: StatefulSet
            metadata: { name: db, namespace: shop }
            spec: { replicas: 2, template: { spec: {} }, volumeClaimTemplates: [{ metadata: { name: data } }] }
        answer: { status: 409 }
        expect: stale
  json_patch_object:
    args: { namespace: shop, kind: v1/configmaps, name: flags, patch: { operations: [] } }
    prepare: *switched_off
    after: *with_beta_off
  replace_object:
    args: &whole { namespace: shop, kind: v1/configmaps, name: flags, manifest: { data: { beta: "off" } } }
    prepare: *switched_off
    after: *with_beta_off
  apply_object:
    args: *whole
    prepare: *switched_off
    after: *with_beta_off
  create_object:
    args: { namespace: shop, kind: v1/configmaps, name: theme, manifest: { metadata: { name: theme } } }
    prepare: { body: *theme }
    after: *with_theme
  delete_object:
    args: { namespace: shop, kind: v1/configmaps, name: flags }

  helm_create_record:
    args:
      namespace: shop
      name: sh.helm.release.v1.store.v2
      labels: &second { name: store, version: "2", status: deployed }
      release: { text: H4sI }
    reads:
      GET /api/v1/namespaces/shop/secrets/sh.helm.release.v1.store.v2: { status: 404 }
    after:
      GET /api/v1/namespaces/shop/secrets/sh.helm.release.v1.store.v2:
        status: 200
        body:
          kind: Secret
          type: helm.sh/release.v1
          metadata: { name: sh.helm.release.v1.store.v2, namespace: shop, uid: 0b72, resourceVersion: "720", labels: *second }
  helm_update_record:
    args:
      namespace: shop
      name: sh.helm.release.v1.store.v1
      labels: &first { name: store, version: "1", status: superseded }
      release: { text: H4sI }
    after:
      GET /api/v1/namespaces/shop/secrets/sh.helm.release.v1.store.v1: { body: { metadata: { labels: *first } } }
  helm_delete_record:
    args: { namespace: shop, name: sh.helm.release.v1.store.v1 }
  helm_apply_secret:
    args: { namespace: shop, name: store-db, annotations: *of_store, string_data: { password: not-a-real-one, unset: null } }
    answer: &rewritten { body: { metadata: { resourceVersion: "811" } } }
    after:
      GET /api/v1/namespaces/shop/secrets/store-db: *rewritten
    cases:
      - name: the chart writes back a value that it looked up
        args: { string_data: { password: (withheld by ifmatch) } }
        expect: requirement_failed
  helm_delete_secret:
    args: { namespace: shop, name: store-db }
