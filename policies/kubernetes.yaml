# yaml-language-server: $schema=policy.schema.json
version: 1
service: kubernetes
description: Workloads, networking and configuration in some namespaces, also for kubectl and Helm

settings:
  # The API server's address, as `kubectl cluster-info` shows it.
  url: "https://kubernetes.default.svc"
  # A PEM file with the cluster's certificate authority, unless the system trusts it.
  ca_file: ""
  # The namespaces that agents may work in.
  namespaces: []
  # More kinds that agents may read and change, such as nodes or widgets.example.com.
  extra_kinds: []
  # The Helm releases that agents may work on. They can then read each one's release Secrets, which hold its values.
  helm_releases: []

base_url: ${settings.url}
ca_file: ${settings.ca_file}
auth:
  type: bearer
  secret: kubernetes
request_id: Audit-Id
responses:
  - when: ${status == 409}
    then: stale
  # Lack of access is 403, so a 404 is proof.
  - when: ${status == 404}
    then: gone
  # The server says which right or field is at fault, and trying again mends neither.
  - when: ${status in [400, 403, 405, 415, 422] && headers[?"content-type"].orValue("") == "application/json"}
    then: refused
    # A long message quotes the value first, and ends with what is wrong with it.
    message: >-
      ${size(body.message) <= 480 ? body.message
        : body.message.substring(0, 300) + "…" + body.message.substring(size(body.message) - 170)}

resources:
  namespace:
    allow: ${settings.namespaces}
    read:
      path: /api/v1/namespaces/${name}
    is: ${it.kind == "Namespace"}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

  configmap:
    parent: &in_namespace
      resource: namespace
      arg: namespace
      proof: ${it.metadata.namespace == parent.name}
    # The server decodes a slash in a name, and takes the rest for a subresource such as `proxy`.
    allow: &no_slash ${!name.contains("/")}
    read:
      path: /api/v1/namespaces/${parent.name}/configmaps/${name}
    list:
      path: /api/v1/namespaces/${parent.name}/configmaps
      query: &page { limit: 200 }
      items: &items ${many(body.items)}
      next: &next
        query:
          continue: ${body.metadata["continue"]}
        while: ${body.metadata[?"continue"].orValue("") != ""}
    # A list's items carry no kind of their own.
    is: ${body.kind in ["ConfigMap", "ConfigMapList"]}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

  pod:
    parent: *in_namespace
    allow: *no_slash
    read:
      path: /api/v1/namespaces/${parent.name}/pods/${name}
    list: &pods
      { path: "/api/v1/namespaces/${parent.name}/pods", query: *page, items: *items, next: *next }
    is: ${body.kind in ["Pod", "PodList"]}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}
    state: ${it.status.phase}

  deployment:
    parent: *in_namespace
    allow: *no_slash
    read:
      path: /apis/apps/v1/namespaces/${parent.name}/deployments/${name}
    is: ${it.kind == "Deployment"}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

  job:
    parent: *in_namespace
    allow: *no_slash
    read:
      path: /apis/batch/v1/namespaces/${parent.name}/jobs/${name}
    list: { path: "/apis/batch/v1/namespaces/${parent.name}/jobs", query: *page, items: *items, next: *next }
    is: ${body.kind in ["Job", "JobList"]}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}
    state: ${it.status.?active.orValue(0)} active

  volume_claim:
    parent: *in_namespace
    allow: *no_slash
    read:
      path: /api/v1/namespaces/${parent.name}/persistentvolumeclaims/${name}
    is: ${it.kind == "PersistentVolumeClaim"}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}
    state: ${it.status.phase}

  namespace_or_cluster:
    description: A namespace, or (cluster) for the kinds that have none.
    same_as: { resource: namespace }
    allow: ${settings.namespaces + ["(cluster)"]}
    read:
      path: '/api/${segments(name == "(cluster)" ? "v1" : "v1/namespaces/" + name)}'
    is: ${it.kind in ["Namespace", "APIResourceList"]}
    id: ${it.?metadata.?uid.orValue("(cluster)")}
    name: ${it.?metadata.?name.orValue("(cluster)")}

  kind:
    description: An apiVersion and a plural, such as apps/v1/deployments, as the server's discovery describes it.
    names_a_type: true
    parent:
      resource: namespace_or_cluster
      arg: namespace
      proof: ${it.namespaced == (parent.name != "(cluster)")}
    # No setting opens Secrets to the operations on any kind. Helm's are resources of their own.
    allow: >-
      ${name.matches("^(v1|[a-z0-9.-]+/v[0-9a-z]+)/[a-z0-9-]+$") && name != "v1/secrets"
        && it.resource in it.ordinary_kinds + it.read_only_kinds + settings.extra_kinds}
    read:
      path: '/${size(name.split("/")) == 2 ? "api" : "apis"}/${segments(name.substring(0, name.lastIndexOf("/")))}'
      it:
        name: ${body.groupVersion}/${name.split("/").reverse()[0]}
        api_version: ${body.groupVersion}
        # As `extra_kinds` and kubectl spell it.
        resource: '${name.split("/").reverse()[0]}${body.groupVersion == "v1" ? "" : "." + name.split("/")[0]}'
        path: >-
          ${body.groupVersion == "v1" ? "api" : "apis"}/${body.groupVersion}/${parent.name == "(cluster)"
            ? "" : "namespaces/" + parent.name + "/"}${name.split("/").reverse()[0]}
        kind: ${body.resources.filter(r, body.groupVersion + "/" + r.name == name)[?0].?kind}
        namespaced: ${body.resources.exists(r, body.groupVersion + "/" + r.name == name && r.namespaced)}
        reports_status: ${body.resources.exists(r, body.groupVersion + "/" + r.name == name + "/status")}
        ordinary_kinds:
          [pods, replicationcontrollers, deployments.apps, replicasets.apps, statefulsets.apps, daemonsets.apps,
           jobs.batch, cronjobs.batch, horizontalpodautoscalers.autoscaling, poddisruptionbudgets.policy,
           services, ingresses.networking.k8s.io, networkpolicies.networking.k8s.io,
           configmaps, persistentvolumeclaims, serviceaccounts]
        read_only_kinds:
          [events, events.events.k8s.io, endpoints, endpointslices.discovery.k8s.io, controllerrevisions.apps,
           resourcequotas, limitranges, pods.metrics.k8s.io]
    is: ${body.kind == "APIResourceList" && has(it.kind)}
    # The resources above have these names, and so share their locks and denials with an `object`.
    id: '${it.kind == "PersistentVolumeClaim" ? "volume_claim" : it.kind.lowerAscii()}'
    name: ${it.name}

  object:
    parent:
      resource: kind
      arg: kind
      proof: ${it.metadata.?namespace.orValue("(cluster)") == parent.parent.name}
    allow: ${!name.contains("/") && (parent.it.resource != "namespaces" || name in settings.namespaces)}
    read:
      path: /${segments(parent.it.path)}/${name}
    is: ${it.kind == parent.it.kind && it.apiVersion == parent.it.api_version}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

  release_secret:
    description: Helm's record of one revision of a release.
    parent: *in_namespace
    allow: >-
      ${name.matches("^sh[.]helm[.]release[.]v1[.][a-z0-9.-]+[.]v[0-9]+$")
        && name.substring(size("sh.helm.release.v1."), name.lastIndexOf(".v")) in settings.helm_releases}
    read:
      path: /api/v1/namespaces/${parent.name}/secrets/${name}
    is: ${it.kind == "Secret" && it.type == "helm.sh/release.v1"}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

  chart_secret:
    description: A Secret that a release makes. Its values can be written, and never read.
    parent: *in_namespace
    allow: ${!name.contains("/") && settings.helm_releases.exists(r, name == r || name.startsWith(r + "-"))}
    read:
      path: /api/v1/namespaces/${parent.name}/secrets/${name}
      # Other annotations may hold a copy of the values.
      it:
        apiVersion: ${body.apiVersion}
        kind: ${body.kind}
        type: ${body.type}
        # Without the keys, a chart that keeps a password through `lookup` would make a new one.
        data: >-
          ${zip(body.?data.orValue({}).map(key, key), body.?data.orValue({}).map(key, base64.encode(b"(withheld by ifmatch)")))}
        metadata:
          name: ${body.metadata.name}
          namespace: ${body.metadata.namespace}
          uid: ${body.metadata.uid}
          resourceVersion: ${body.metadata.resourceVersion}
          labels: ${body.metadata.?labels}
          annotations:
            meta.helm.sh/release-name: ${body.metadata.?annotations[?"meta.helm.sh/release-name"]}
            meta.helm.sh/release-namespace: ${body.metadata.?annotations[?"meta.helm.sh/release-namespace"]}
            ifmatch/values: withheld
    is: ${it.kind == "Secret" && it.metadata.annotations[?"meta.helm.sh/release-name"].orValue("") in settings.helm_releases}
    id: ${it.metadata.uid}
    name: ${it.metadata.name}
    version: ${it.metadata.resourceVersion}

actions:
  list_configmaps:
    description: List a namespace's ConfigMaps, without their data.
    get: namespace
    rename: &as_namespace { name: namespace }
    reads:
      all: &all_configmaps
        path: /api/v1/namespaces/${target.name}/configmaps
        headers: &metadata_only
          accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1
        query: *page
        items: *items
        next: *next
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name,
        "labels": o.metadata.?labels, "created": o.metadata.creationTimestamp})}

  list_pods:
    description: List a namespace's pods.
    get: namespace
    rename: *as_namespace
    reads:
      all: &all_pods { path: "/api/v1/namespaces/${target.name}/pods", query: *page, items: *items, next: *next }
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name,
        "labels": o.metadata.?labels, "created": o.metadata.creationTimestamp, "phase": o.status.phase})}

  list_deployments:
    description: List a namespace's deployments.
    get: namespace
    rename: *as_namespace
    reads:
      all: &all_deployments
        { path: "/apis/apps/v1/namespaces/${target.name}/deployments", query: *page, items: *items, next: *next }
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name, "labels": o.metadata.?labels,
        "replicas": o.spec.replicas, "ready": o.status.?readyReplicas.orValue(0),
        "images": o.spec.template.spec.containers.map(c, c.image)})}

  list_jobs:
    description: List a namespace's jobs.
    get: namespace
    rename: *as_namespace
    reads:
      all: &all_jobs
        { path: "/apis/batch/v1/namespaces/${target.name}/jobs", query: *page, items: *items, next: *next }
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name, "labels": o.metadata.?labels,
        "active": o.status.?active, "failed": o.status.?failed, "completed": o.status.?completionTime})}

  list_volume_claims:
    description: List a namespace's persistent volume claims.
    get: namespace
    rename: *as_namespace
    reads:
      all: &all_claims
        { path: "/api/v1/namespaces/${target.name}/persistentvolumeclaims", query: *page, items: *items, next: *next }
    result: >-
      ${reads.all.items.map(o, {"id": o.metadata.uid, "name": o.metadata.name, "labels": o.metadata.?labels,
        "phase": o.status.phase, "size": o.spec.resources.requests.storage})}

  get_configmap:
    description: Read one ConfigMap's labels and keys, without the values.
    get: configmap
    result:
      id: ${target.id}
      name: ${target.name}
      version: ${target.version}
      labels: ${it.metadata.?labels}
      keys: &keys ${it.?data.orValue({}).map(key, key) + it.?binaryData.orValue({}).map(key, key)}

  select_configmaps:
    description: Find the ConfigMaps that carry some labels, for delete_configmaps.
    select: configmap
    params: &label
      label:
        type: string
        description: Each label as key=value, with commas between them. All must match.
        pattern: "[A-Za-z0-9./_-]+=[A-Za-z0-9._-]+(,[A-Za-z0-9./_-]+=[A-Za-z0-9._-]+)*"
    narrow: &by_label
      query:
        labelSelector: ${args.label}
    where: &has_label >-
      ${args.label.split(",").all(label,
        it.metadata.?labels.orValue({}).exists(k, k + "=" + it.metadata.labels[k] == label))}

  select_pods:
    description: Find the pods that carry some labels, for delete_pods.
    select: pod
    params: *label
    narrow: *by_label
    where: *has_label

  select_jobs:
    description: Find the jobs that carry some labels, for delete_jobs.
    select: job
    params: *label
    narrow: *by_label
    where: *has_label

  create_configmap:
    description: Create a ConfigMap.
    create: configmap
    params:
      data: &texts
        type: object
        optional: true
        schema: { additionalProperties: { type: string } }
      binary_data:
        type: object
        optional: true
        description: Each value is in base64.
        schema: { additionalProperties: { type: string } }
      labels: *texts
      annotations: *texts
      immutable: { type: boolean, optional: true }
    must_match: none
    require: any
    effect: Creates the ConfigMap ${target.name}. Pods that name it will use it.
    reversible: true
    undo:
      action: delete_configmap
      args: { namespace: "${parent.name}", name: "${target.name}" }
      unchanged: ${it.metadata.resourceVersion == answer.body.metadata.resourceVersion}
      note: Deletes the ConfigMap again. Pods keep what they have read from it.
    cascade: none
    guard: conflict
    request:
      method: POST
      path: /api/v1/namespaces/${parent.name}/configmaps
      json:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: ${target.name}
          labels: ${args.labels}
          annotations: ${args.annotations}
        data: ${args.data}
        binaryData: ${args.binary_data}
        immutable: ${args.immutable}
    done: >-
      ${it.?data.orValue({}) == args.?data.orValue({})
        && it.?binaryData.orValue({}) == args.?binary_data.orValue({})}

  delete_configmap:
    description: Permanently delete one ConfigMap.
    target: configmap
    require: &alive
      - &not_terminating
        check: ${!has(it.metadata.deletionTimestamp)}
        message: it is already being deleted
    effect: Permanently deletes the ConfigMap ${target.name}. Pods that need it will fail to start.
    reversible: false
    undo: &create_again
      # create_configmap sets neither, since both tie an object to a controller.
      when: ${!has(it.metadata.ownerReferences) && !has(it.metadata.finalizers)}
      action: create_configmap
      args:
        namespace: ${parent.name}
        name: ${target.name}
        data: ${it.?data}
        binary_data: ${it.?binaryData}
        labels: ${it.metadata.?labels}
        annotations: ${it.metadata.?annotations}
        immutable: ${it.?immutable}
      note: >-
        Creates it again with the same data, labels and annotations. It gets a new uid and new field managers,
        and the objects that it owned do not come back.
    cascade: [&dependents any object that names it as its only owner]
    facts:
      keys: *keys
    # The server ignores If-Match, and ignores a misspelt key here too.
    guard: &preconditions
      json:
        preconditions:
          uid: ${target.id}
          resourceVersion: ${target.version}
    request: &delete_configmap
      method: DELETE
      path: /api/v1/namespaces/${parent.name}/configmaps/${target.name}
      json: &options { apiVersion: v1, kind: DeleteOptions, propagationPolicy: Background }
    done: &gone
      when: gone
      pending: >-
        ${size(many(it.metadata.?finalizers)) == 0 ? "" : "It is held by the finalizers "
          + it.metadata.finalizers.join(", ") + ", until their controllers remove them."}

  delete_configmaps:
    description: Permanently delete a fixed set of ConfigMaps.
    target: configmap
    bulk: { max: 1000 }
    require: *alive
    effect: Permanently deletes these ConfigMaps. Pods that need them will fail to start.
    reversible: false
    undo: *create_again
    cascade: [*dependents]
    guard: *preconditions
    request: *delete_configmap
    done: *gone

  # A workload's resourceVersion moves with every status report. So the card holds its
  # `generation`, which moves only with its spec, and the precondition takes the re-read's version.
  delete_pod:
    description: Delete one pod.
    target: pod
    reads: &budgets
      budgets:
        path: /apis/policy/v1/namespaces/${parent.name}/poddisruptionbudgets
        query: *page
        items: &any_items ${many(body.?items)}
        next: &any_next
          query:
            continue: ${body.metadata["continue"]}
          while: ${body.?metadata[?"continue"].orValue("") != ""}
        responses: &may_be_unreadable
          - when: ${status in [403, 404]}
            then: accepted
    require: *alive
    effect: Stops and deletes the pod ${target.name}.
    reversible: false
    cascade: &pod_cascade
      - its logs
      - ${many(it.spec.?volumes).filter(v, has(v.emptyDir)).map(v, "the files in its emptyDir volume " + v.name)}
      - >-
        ${many(it.spec.?volumes).filter(v, has(v.ephemeral))
          .map(v, "its ephemeral volume " + v.name + ", with the claim " + target.name + "-" + v.name + " and its data")}
      - *dependents
    # Not compared, since a budget's count moves by itself. A pod that is pending or has ended may always be evicted.
    notes: &disruption
      - &budgets_unread >-
        ${reads.?budgets.?status.orValue(200) == 403
          ? ["Disruption budgets could not be read, and this delete does not honour them."] : []}
      - &budgets_exceeded >-
        ${many(reads.?budgets.?items).filter(b, !(it.status.phase in ["Pending", "Succeeded", "Failed"]) && has(b.spec.selector)
            && b.spec.selector.?matchLabels.orValue({}).all(k, it.metadata.?labels[?k] == optional.of(b.spec.selector.matchLabels[k]))
            && many(b.spec.selector.?matchExpressions).all(e, (e.operator in ["In", "Exists"])
              == (e.key in it.metadata.?labels.orValue({}) && (!has(e.values) || it.metadata.labels[e.key] in e.values)))
            && b.?status.?disruptionsAllowed.orValue(0) < count)
          .map(b, "The disruption budget " + b.metadata.name + " allows " + string(b.?status.?disruptionsAllowed.orValue(0))
            + " disruptions now, so it " + (b.?status.?disruptionsAllowed.orValue(0) == 0 ? "would" : "may")
            + " forbid this as an eviction. A delete does not honour it.")}
    facts: &pod_facts
      owners: ${many(it.metadata.?ownerReferences).map(o, o.kind + " " + o.name)}
      images: ${it.spec.containers.map(c, c.image)}
      labels: ${it.metadata.?labels}
    compare_version: false
    guard: *preconditions
    request: &delete_pod
      method: DELETE
      path: /api/v1/namespaces/${parent.name}/pods/${target.name}
      json: *options
    done: *gone

  delete_pods:
    description: Delete a fixed set of pods.
    target: pod
    bulk: { max: 1000 }
    reads: *budgets
    require: *alive
    effect: Stops and deletes these pods.
    reversible: false
    cascade: *pod_cascade
    notes: *disruption
    facts: *pod_facts
    compare_version: false
    guard: *preconditions
    request: *delete_pod
    done: *gone

  delete_job:
    description: Delete one job and its pods.
    target: job
    require: *alive
    effect: Deletes the job ${target.name}, and stops it if it is running.
    reversible: false
    cascade: &job_cascade ["its pods, with their logs", *dependents]
    facts: &generation
      generation: ${it.metadata.generation}
      # A job's own name and uid are on the card already.
      labels: >-
        ${has(it.metadata.labels) ? optional.of(withoutFields(it.metadata.labels,
          ["job-name", "controller-uid", '"batch.kubernetes.io/job-name"', '"batch.kubernetes.io/controller-uid"'])) : optional.none()}
    compare_version: false
    guard: *preconditions
    request: &delete_job
      method: DELETE
      path: /apis/batch/v1/namespaces/${parent.name}/jobs/${target.name}
      json: *options
    done: *gone

  delete_jobs:
    description: Delete a fixed set of jobs and their pods.
    target: job
    bulk: { max: 1000 }
    require: *alive
    effect: Deletes these jobs, and stops any that are running.
    reversible: false
    cascade: *job_cascade
    facts: *generation
    compare_version: false
    guard: *preconditions
    request: *delete_job
    done: *gone

  delete_deployment:
    description: Delete one deployment, with its replica sets and pods.
    target: deployment
    reads:
      sets:
        path: /apis/apps/v1/namespaces/${parent.name}/replicasets
        headers: *metadata_only
        query: *page
        items: *items
        next: *next
    require: *alive
    effect: Deletes the deployment ${target.name} and stops its ${it.spec.replicas} replicas.
    reversible: false
    cascade:
      - >-
        ${reads.sets.items.filter(s, many(s.metadata.?ownerReferences).exists(o, o.uid == target.id))
          .map(s, "ReplicaSet " + s.metadata.name + " and its pods")}
      - *dependents
    facts: *generation
    alternative: Scale it to 0, which keeps its definition.
    compare_version: false
    guard: *preconditions
    request:
      method: DELETE
      path: /apis/apps/v1/namespaces/${parent.name}/deployments/${target.name}
      json: *options
    done: *gone

  scale_deployment:
    description: Set how many replicas a deployment asks for.
    target: deployment
    params:
      replicas: { type: integer, min: 0, max: 1000 }
    require:
      - *not_terminating
      - check: ${it.spec.replicas != args.replicas}
        message: it already asks for that many replicas
    effect: Scales the deployment ${target.name} from ${it.spec.replicas} to ${args.replicas} replicas.
    reversible: true
    cascade: '${args.replicas < it.spec.replicas ? [string(it.spec.replicas - args.replicas) + " of its pods"] : []}'
    # Many more pods cost money, none is an outage, and a pod's own volumes are deleted with it.
    grantable: >-
      ${args.replicas > it.spec.replicas ? args.replicas <= 50
        : args.replicas > 0 && !many(it.spec.template.?spec.?volumes).exists(v, has(v.ephemeral) || has(v.emptyDir))}
    undo:
      action: scale_deployment
      args: { namespace: "${parent.name}", name: "${target.name}", replicas: "${it.spec.replicas}" }
      note: Scales it back to ${it.spec.replicas} replicas. A pod that was stopped is replaced by a new one.
    edits:
      replicas:
        before: ${it.spec.replicas}
        after: ${args.replicas}
    end_state: ${args.replicas} replicas
    facts: *generation
    compare_version: false
    guard: &patch_preconditions
      json:
        metadata:
          uid: ${target.id}
          resourceVersion: ${target.version}
    request:
      method: PATCH
      path: /apis/apps/v1/namespaces/${parent.name}/deployments/${target.name}
      headers: &merge_patch { content-type: application/merge-patch+json }
      json:
        spec:
          replicas: ${args.replicas}
    done: ${it.spec.replicas == args.replicas}

  restart_deployment:
    description: Start a rollout that replaces each of a deployment's pods. It does not wait for the rollout.
    target: deployment
    require:
      - *not_terminating
      - check: ${!it.spec.?paused.orValue(false)}
        message: it is paused, so it would not restart
    effect: Starts replacing the pods of the deployment ${target.name}, by its ${it.spec.strategy.type} strategy.
    reversible: false
    cascade: ["its ${it.spec.replicas} present pods"]
    end_state: restarted
    facts: *generation
    compare_version: false
    guard: *patch_preconditions
    request:
      method: PATCH
      path: /apis/apps/v1/namespaces/${parent.name}/deployments/${target.name}
      headers: *merge_patch
      json:
        spec:
          template:
            metadata:
              annotations:
                kubectl.kubernetes.io/restartedAt: ${string(now)}
    done: ${it.spec.template.metadata.annotations["kubectl.kubernetes.io/restartedAt"] == string(now)}

  delete_volume_claim:
    description: Delete a persistent volume claim that no pod uses.
    target: volume_claim
    reads:
      pods: *pods
    require:
      - *not_terminating
      - check: >-
          ${!reads.pods.items.exists(p, many(p.spec.?volumes)
            .exists(v, v.?persistentVolumeClaim.?claimName.orValue("") == target.name))}
        message: a pod still uses it
    effect: Permanently deletes the volume claim ${target.name}, of ${it.spec.resources.requests.storage}.
    reversible: false
    cascade:
      - >-
        ${many(it.spec.?volumeName).map(v,
          "the volume " + v + " and all its data, unless its reclaim policy is Retain")}
      - *dependents
    guard: *preconditions
    request:
      method: DELETE
      path: /api/v1/namespaces/${parent.name}/persistentvolumeclaims/${target.name}
      json: *options
    done: *gone

  delete_namespace:
    description: Permanently delete a namespace and everything in it.
    target: namespace
    # Secrets are not listed, because the right to list them is the right to read them.
    reads:
      claims: *all_claims
      deployments: *all_deployments
      statefulsets:
        { path: "/apis/apps/v1/namespaces/${target.name}/statefulsets", query: *page, items: *items, next: *next }
      daemonsets:
        { path: "/apis/apps/v1/namespaces/${target.name}/daemonsets", query: *page, items: *items, next: *next }
      cronjobs:
        { path: "/apis/batch/v1/namespaces/${target.name}/cronjobs", query: *page, items: *items, next: *next }
      services: { path: "/api/v1/namespaces/${target.name}/services", query: *page, items: *items, next: *next }
      configmaps: *all_configmaps
      jobs: *all_jobs
      pods: *all_pods
    require: *alive
    effect: Permanently deletes the namespace ${target.name} and everything in it.
    reversible: false
    # Jobs and pods that have an owner come and go by themselves, and go with that owner.
    cascade:
      - ${reads.claims.items.map(o, "PersistentVolumeClaim " + o.metadata.name)}
      - ${reads.deployments.items.map(o, "Deployment " + o.metadata.name)}
      - ${reads.statefulsets.items.map(o, "StatefulSet " + o.metadata.name)}
      - ${reads.daemonsets.items.map(o, "DaemonSet " + o.metadata.name)}
      - ${reads.cronjobs.items.map(o, "CronJob " + o.metadata.name)}
      - ${reads.services.items.map(o, "Service " + o.metadata.name)}
      - ${reads.configmaps.items.map(o, "ConfigMap " + o.metadata.name)}
      - ${reads.jobs.items.filter(o, !has(o.metadata.ownerReferences)).map(o, "Job " + o.metadata.name)}
      - ${reads.pods.items.filter(o, !has(o.metadata.ownerReferences)).map(o, "Pod " + o.metadata.name)}
      - all its secrets, custom resources and other objects, which are not listed here
    guard: *preconditions
    request:
      method: DELETE
      path: /api/v1/namespaces/${target.name}
      json: *options
    done:
      when: gone
      pending: >-
        ${(many(it.metadata.?finalizers).map(f, "It is held by the finalizer " + f + ".")
          + many(it.status.?conditions).filter(c, c.status == "True").map(c, c.message + ".")).join(" ")}
      within: 30m

  # Any allowed kind. `kind` is its apiVersion and plural, and `namespace` is (cluster) for a kind that has none.

  list_objects:
    description: List the objects of a `kind` such as v1/pods, v1/events or apps/v1/deployments, as kubectl's table.
    get: kind
    rename: &as_kind { name: kind, id: kind_id }
    params:
      label_selector: &optional_text { type: string, optional: true }
      field_selector: *optional_text
    reads:
      all:
        path: /${segments(target.it.path)}
        headers: { accept: application/json;as=Table;v=v1;g=meta.k8s.io }
        query:
          { limit: 200, includeObject: None, labelSelector: "${args.label_selector}", fieldSelector: "${args.field_selector}" }
        items: ${many(body.rows)}
        next: *next
    result:
      columns: ${many(reads.all.body.columnDefinitions).map(column, column.name)}
      rows: ${reads.all.items.map(row, row.cells)}

  get_object:
    description: Read one whole object of a `kind` such as v1/configmaps or apps/v1/deployments.
    get: object
    result: ${withoutFields(it, ["metadata.managedFields"])}

  get_logs:
    description: Read a pod's log. Use `tail_lines` unless it is short.
    get: pod
    # There is no `limitBytes`, which could cut a credential in two.
    params:
      container: *optional_text
      tail_lines: &optional_count { type: integer, min: 0, optional: true }
      since_seconds: *optional_count
      since_time: { type: string, optional: true, description: A time in RFC 3339. }
      previous: { type: boolean, optional: true, description: The log of the container's last run. }
      timestamps: &optional_flag { type: boolean, optional: true }
      follow: { type: boolean, optional: true, description: Only for a caller that takes a stream. }
    stream:
      path: /api/v1/namespaces/${parent.name}/pods/${target.name}/log
      headers: { accept: "*/*" }
      query:
        container: ${args.container}
        tailLines: ${args.tail_lines}
        sinceSeconds: ${args.since_seconds}
        sinceTime: ${args.since_time}
        previous: ${args.previous}
        timestamps: ${args.timestamps}
        follow: ${args.follow}
    may_idle: 1h

  patch_object:
    description: Change some fields of one object of a `kind` such as apps/v1/deployments.
    target: object
    params:
      patch: &document { type: object, max: 1000000 }
      patch_type:
        type: string
        enum: [merge, strategic]
        default: merge
        description: A merge patch replaces whole lists. A strategic one merges them, in the built-in kinds.
      field_manager: &field_manager { type: string, max: 128, default: ifmatch }
      field_validation: &field_validation { type: string, enum: [Strict, Warn, Ignore], default: Strict }
    must_match:
      patch.metadata.name: ${target.name}
    require: &may_change
      - &not_read_only
        check: ${parent.it.resource in parent.it.ordinary_kinds + settings.extra_kinds}
        message: its kind may only be read, unless an operator adds ${parent.it.resource} to `extra_kinds`
      - check: ${prepared.after.metadata.name == target.name}
        message: the request is for an object with another name
    effect: &update_effect Changes the ${parent.it.kind} ${target.name}, as the diff shows.
    reversible: true
    cascade: &update_cascade
      - '${has(it.metadata.deletionTimestamp) ? ["the object itself, if this removes its last finalizer"] : []}'
      - >-
        ${prepared.scales_down && prepared.after.spec.?persistentVolumeClaimRetentionPolicy.?whenScaled.orValue("") == "Delete"
          ? ["the volume claims of the pods that are scaled away, with all their data"] : []}
      - >-
        ${prepared.scales_down && many(it.spec.template.spec.?volumes).exists(v, has(v.ephemeral))
          ? ["the ephemeral volumes of the pods that are scaled away, with their claims and data"] : []}
      - >-
        ${prepared.changed.exists(field, field.startsWith("spec.template."))
          ? prepared.lost_with_pods.map(name, "the files in the volume " + name + " of each pod that is replaced") : []}
    # What has a status gets a new resourceVersion with every report, so only its generation and the diff are compared.
    facts: &revision
      generation: &any_generation ${it.metadata.?generation}
      revision: &quiet_version >-
        ${has(it.metadata.generation) || parent.it.reports_status ? optional.none() : optional.of(it.metadata.resourceVersion)}
    compare_version: false
    prepare:
      method: PATCH
      path: &object_path /${segments(parent.it.path)}/${target.name}
      query: &dry_run { dryRun: All, fieldManager: "${args.field_manager}", fieldValidation: "${args.field_validation}" }
      media_type: &patch_type >-
        ${args.patch_type == "merge" ? "application/merge-patch+json" : "application/strategic-merge-patch+json"}
      json: ${args.patch}
      result: ${body}
      values: &update_values
        # What the server and kubectl keep for themselves.
        noise:
          - &bookkeeping metadata.managedFields
          - metadata.uid
          - metadata.resourceVersion
          - metadata.generation
          - metadata.creationTimestamp
          - &last_applied metadata.annotations."kubectl.kubernetes.io/last-applied-configuration"
          # On a ReplicaSet, the revision decides what `rollout undo` restores.
          - &rollout_revision >-
            ${parent.it.resource == "deployments.apps"
              ? optional.of('metadata.annotations."deployment.kubernetes.io/revision"') : optional.none()}
          - &template_generation >-
            ${parent.it.resource == "daemonsets.apps"
              ? optional.of('metadata.annotations."deprecated.daemonset.template.generation"') : optional.none()}
          - &reported_status '${parent.it.reports_status ? optional.of("status") : optional.none()}'
        adopted: []
        before: ${withoutFields(it, prepared.noise)}
        after: ${withoutFields(body, prepared.noise)}
        changed: ${changedFields(prepared.before, prepared.after)}
        is_workload: >-
          ${parent.it.resource in ["pods", "deployments.apps", "replicasets.apps", "statefulsets.apps",
            "daemonsets.apps", "jobs.batch", "cronjobs.batch"]}
        pod: >-
          ${parent.it.resource == "pods" ? "spec."
            : parent.it.resource == "cronjobs.batch" ? "spec.jobTemplate.spec.template.spec." : "spec.template.spec."}
        what_a_pod_runs: &what_a_pod_runs
          - containers[].image
          - containers[].imagePullPolicy
          - containers[].command
          - containers[].args
          - containers[].workingDir
          - containers[].env[].name
          - containers[].env[].value
          - containers[].env[].valueFrom.configMapKeyRef
          - containers[].env[].valueFrom.fieldRef
          - containers[].env[].valueFrom.resourceFieldRef
          - containers[].envFrom[].prefix
          - containers[].envFrom[].configMapRef
        # A pod with any other field may reach a Secret, a privilege, its host, stored data or another account.
        rest_of_a_plain_pod: &rest_of_a_plain_pod
          - serviceAccount = "default"
          - serviceAccountName = "default"
          - automountServiceAccountToken
          - enableServiceLinks
          - dnsPolicy
          - restartPolicy
          - schedulerName
          - terminationGracePeriodSeconds
          - volumes[].name
          - volumes[].configMap
          - volumes[].emptyDir
          - volumes[].downwardAPI
          - securityContext = {}
          - securityContext.runAsNonRoot = true
          - securityContext.seccompProfile.type = "RuntimeDefault"
          - containers[].name
          - containers[].resources
          - containers[].terminationMessagePath
          - containers[].terminationMessagePolicy
          - containers[].ports[].name
          - containers[].ports[].containerPort
          - containers[].ports[].protocol
          - containers[].volumeMounts[].name
          - containers[].volumeMounts[].mountPath
          - containers[].volumeMounts[].subPath
          - containers[].volumeMounts[].readOnly
          - containers[].*Probe.*Seconds
          - containers[].*Probe.*Threshold
          - containers[].*Probe.exec
          - containers[].*Probe.grpc
          - containers[].*Probe.tcpSocket.port
          - containers[].*Probe.httpGet.path
          - containers[].*Probe.httpGet.port
          - containers[].*Probe.httpGet.scheme
          - containers[].securityContext = {}
          - containers[].securityContext.runAsNonRoot = true
          - containers[].securityContext.readOnlyRootFilesystem
          - containers[].securityContext.privileged = false
          - containers[].securityContext.allowPrivilegeEscalation = false
          - containers[].securityContext.capabilities.drop
          - containers[].securityContext.seccompProfile.type = "RuntimeDefault"
        # Other annotations may lift a restriction, or have a webhook add secrets.
        plain_pod_annotations: ['"kubectl.kubernetes.io/*"', '"kubernetes.io/change-cause"', '"checksum/*"', '"prometheus.io/*"']
        pod_annotations: ${prepared.pod.substring(0, size(prepared.pod) - size("spec."))}metadata.annotations.
        has_plain_pod: >-
          ${prepared.is_workload && !has(body.spec.volumeClaimTemplates)
            && !changedFields({}, withoutFields(prepared.after,
                (prepared.what_a_pod_runs + prepared.rest_of_a_plain_pod).map(field, prepared.pod + field)
                  + prepared.plain_pod_annotations.map(key, prepared.pod_annotations + key)))
              .exists(field, field.startsWith(prepared.pod) || field.startsWith(prepared.pod_annotations))}
        # A changed template replaces the pods, and some volumes are deleted with their pod.
        lost_with_pods: ${many(it.?spec.?template.?spec.?volumes).filter(v, has(v.ephemeral) || has(v.emptyDir)).map(v, v.name)}
        rolls_out_safely: ${prepared.is_workload && size(prepared.lost_with_pods) == 0}
        # A StatefulSet that starts at another ordinal drops pods too.
        scales_down: >-
          ${parent.it.resource in ["deployments.apps", "replicasets.apps", "statefulsets.apps", "replicationcontrollers"]
            && (body.spec.replicas < it.spec.replicas || "spec.ordinals.start" in prepared.changed)}
        # Many more pods cost money, none is an outage, and some volumes are deleted with their pod.
        scales_safely: >-
          ${parent.it.resource in ["deployments.apps", "replicasets.apps", "statefulsets.apps"]
            && (body.spec.replicas > it.spec.replicas ? body.spec.replicas <= 50
              : body.spec.replicas > 0
                && !many(body.spec.template.spec.?volumes).exists(v, has(v.ephemeral) || has(v.emptyDir))
                && body.spec.?persistentVolumeClaimRetentionPolicy.?whenScaled.orValue("Retain") == "Retain")}
        grantable_fields:
          - [metadata.annotations."kubernetes.io/change-cause"]
          # A controller adopts the pods and ReplicaSets that its selector fits, and deletes the pods that it then has too many of.
          - '${parent.it.resource in ["pods", "replicasets.apps"] ? [] : ["metadata.labels"]}'
          - '${parent.it.resource == "configmaps" ? ["data", "binaryData"] : []}'
          - '${prepared.scales_safely ? ["spec.replicas"] : []}'
          - '${prepared.rolls_out_safely ? [prepared.pod + "containers[].resources"] : []}'
          - >-
            ${prepared.has_plain_pod && prepared.rolls_out_safely
              ? prepared.what_a_pod_runs.map(field, prepared.pod + field) + ["spec.template.metadata.labels",
                'spec.template.metadata.annotations."kubectl.kubernetes.io/restartedAt"', 'spec.template.metadata.annotations."checksum/*"']
              : []}
        is_grantable_kind: ${parent.it.resource in parent.it.ordinary_kinds}
        other_object_fields: &other_object_fields >-
          ${changedFields(withoutFields(prepared.before, prepared.grantable_fields.flatten()),
            withoutFields(prepared.after, prepared.grantable_fields.flatten()))}
        # The next `kubectl apply` removes whatever this annotation has and its own manifest lacks, so its fields count too.
        applied_texts: >-
          ${[it, body].map(one, one.metadata.?annotations[?"kubectl.kubernetes.io/last-applied-configuration"].orValue(""))}
        # It removes a key whatever its value is there, so only the empty fields that kubectl itself writes are passed over.
        applied: &applied >-
          ${prepared.applied_texts.map(text, prepared.applied_texts[0] == prepared.applied_texts[1] || text == "" ? {}
            : !text.trim().startsWith("{") ? {"unreadable text": text}
            : withoutFields(parseJson(text), prepared.grantable_fields.flatten() + prepared.noise
              + ["metadata.annotations = {}", "spec.*.metadata.creationTimestamp = null", "spec.strategy = {}",
                "spec.*containers[].resources = {}"]))}
        # An object's first `kubectl apply` records all of its manifest.
        other_applied_fields: &other_applied_fields >-
          ${changedFields(prepared.applied[0], prepared.applied[1]).filter(field, !(field in prepared.other_object_fields)
            && (prepared.applied_texts[0] != "" || field.matches("^metadata[.](finalizers|ownerReferences)")))}
        other_fields: &other_fields >-
          ${prepared.other_object_fields + prepared.other_applied_fields.map(field, field + " in what kubectl last applied")}
    diff: &update_diff
      before: ${fieldsAsText(prepared.before)}
      after: ${fieldsAsText(prepared.after)}
    # `managedFields` decide what another manager's next apply removes. No request can write them without naming them.
    grantable: &grantable_patch >-
      ${prepared.is_grantable_kind && size(prepared.other_fields) == 0 && !fieldsAsText(args.patch).contains("managedFields")}
    notes: &patch_notes
      - &why_no_grant >-
        ${(!prepared.is_grantable_kind ? ["No grant covers this for " + parent.it.resource + "."]
            : size(prepared.other_fields) > 0 ? ["No grant covers a change to " + prepared.other_fields.join(", ") + "."] : [])
          + (parent.it.resource == "services" && prepared.after.spec.type in ["NodePort", "LoadBalancer"]
            ? ["It is reachable from outside the cluster. A node port that the request leaves open will differ from the diff's."] : [])
          + prepared.adopted.map(name, "It may take over the ReplicaSet " + name + " and scale it to zero.")
          + (prepared.before == prepared.after ? ["Nothing changes but what the server and kubectl keep for themselves."] : [])}
      - >-
        ${fieldsAsText(args.patch).contains("managedFields")
          ? ["No grant covers a patch that names managedFields, which decide what a later apply removes."] : []}
    end_state: &scaled_or_restarted >-
      ${prepared.changed == ["spec.replicas"] && has(prepared.after.spec.replicas) ? string(prepared.after.spec.replicas) + " replicas"
        : prepared.changed == ['spec.template.metadata.annotations."kubectl.kubernetes.io/restartedAt"'] ? "restarted" : ""}
    undo: &put_back
      action: replace_object
      args:
        namespace: ${parent.parent.name}
        kind: ${parent.name}
        name: ${target.name}
        manifest: ${withoutFields(it, ["metadata.managedFields", "metadata.resourceVersion", "metadata.generation"])}
      unchanged: &as_answered >-
        ${size(changedFields(withoutFields(it, prepared.noise), withoutFields(answer.body, prepared.noise))) == 0}
      note: Puts the object back as it was, where the server allows that. Pods that were replaced are replaced again.
    guard: *patch_preconditions
    request:
      method: PATCH
      path: *object_path
      query: &writer { fieldManager: "${args.field_manager}", fieldValidation: "${args.field_validation}" }
      media_type: *patch_type
      json: ${args.patch}
    # A controller may change the object at once, so the server's answer counts too.
    done: &updated >-
      ${size(changedFields(withoutFields(it, prepared.noise), prepared.after)) == 0
        || (answer.body.metadata.uid == target.id && it.metadata.resourceVersion != target.version)}
    result: ${withoutFields(it, ["metadata.managedFields"])}

  apply_object:
    description: Create or update one object of a `kind` such as apps/v1/deployments, by server-side apply.
    target: object
    params:
      manifest: *document
      force: &force { type: boolean, default: false, description: Takes over fields that another manager has set. }
      field_manager: *field_manager
      field_validation: *field_validation
    must_match: &names_the_target
      manifest.kind: ${parent.it.kind}
      manifest.metadata.name: ${target.name}
      manifest.metadata.namespace: ${parent.parent.name}
    require: *may_change
    effect: *update_effect
    reversible: true
    cascade: *update_cascade
    facts: *revision
    compare_version: false
    prepare:
      method: PATCH
      path: *object_path
      query: &dry_apply
        { dryRun: All, force: "${args.force}", fieldManager: "${args.field_manager}", fieldValidation: "${args.field_validation}" }
      media_type: application/apply-patch+yaml
      json: ${args.manifest}
      result: ${body}
      values: *update_values
    diff: *update_diff
    grantable: &only_grantable_fields ${prepared.is_grantable_kind && size(prepared.other_fields) == 0}
    notes: *why_no_grant
    end_state: *scaled_or_restarted
    undo: *put_back
    # With no uid, an apply would bring back an object that was deleted meanwhile.
    guard: *patch_preconditions
    request: &apply
      method: PATCH
      path: *object_path
      query: { force: "${args.force}", fieldManager: "${args.field_manager}", fieldValidation: "${args.field_validation}" }
      media_type: application/apply-patch+yaml
      json: ${args.manifest}
    done: *updated
    result: ${it}
    if_missing:
      must_match: *names_the_target
      reads: &sets_to_adopt
        sets:
          when: ${parent.it.resource == "deployments.apps"}
          path: /apis/apps/v1/namespaces/${parent.parent.name}/replicasets
          headers: *metadata_only
          query: *page
          items: *items
          next: *next
      require: *may_change
      effect: &create_effect Creates the ${parent.it.kind} ${target.name}.
      reversible: true
      cascade: none
      prepare:
        method: PATCH
        path: *object_path
        query: *dry_apply
        media_type: application/apply-patch+yaml
        json: ${args.manifest}
        result: ${body}
        values: &create_values
          # The server's record of what the request set also covers one in protobuf. Only for an apply does it list an empty address.
          asks_for_address: >-
            ${parent.it.resource == "services" && body.metadata.managedFields.exists(m, fieldsAsText(m).contains("f:clusterIP")
              && (m.operation != "Apply"
                || (many(args.?manifest.?spec.?clusterIP) + many(args.?manifest.?spec.?clusterIPs)).exists(ip, ip != "")))}
          noise:
            - *bookkeeping
            - metadata.uid
            - metadata.resourceVersion
            - metadata.generation
            - metadata.creationTimestamp
            - *last_applied
            - *rollout_revision
            - *template_generation
            - *reported_status
            # Unless an address was asked for, a dry run gives its network's own, which is not the one that the Service gets.
            - >-
              ${parent.it.resource == "services" && !prepared.asks_for_address
                && body.spec.?clusterIP.orValue("").matches("([.]0|::)$") ? optional.of("spec.clusterIP*") : optional.none()}
          before: {}
          after: ${withoutFields(body, prepared.noise)}
          # These differ from one dry run to the next. A Job's labels hold its uid.
          token_volumes: >-
            ${parent.it.resource == "pods"
              ? many(body.spec.?volumes).map(v, v.name).filter(name, name.matches("^kube-api-access-.....$")) : []}
          text: >-
            ${fieldsAsText(prepared.after).replace(body.metadata.uid, "(its uid)")
              .replace((prepared.token_volumes + ["kube-api-access-*"])[0], "kube-api-access-*")}
          what_a_pod_runs: *what_a_pod_runs
          rest_of_a_plain_pod: *rest_of_a_plain_pod
          grantable_by_kind:
            configmaps: [data, binaryData]
            serviceaccounts: [automountServiceAccountToken]
            services:
              [spec.type = "ClusterIP", spec.clusterIP* = "None", spec.selector, spec.ports, spec.ipFamilies, spec.ipFamilyPolicy,
               spec.sessionAffinity, spec.internalTrafficPolicy]
            deployments.apps:
              [spec.strategy, spec.revisionHistoryLimit, spec.progressDeadlineSeconds,
               spec.template.metadata.labels, spec.template.metadata.creationTimestamp]
          # A Deployment takes over each ReplicaSet that its selector fits and that has no owner, and scales it to zero.
          adopted: >-
            ${many(reads.?sets.?items).filter(s, !many(s.metadata.?ownerReferences).exists(o, o.?controller.orValue(false))
                && body.spec.selector.?matchLabels.orValue({})
                  .all(key, s.metadata.?labels[?key].orValue("") == body.spec.selector.matchLabels[key]))
              .map(s, s.metadata.name)}
          grantable_fields:
            - [apiVersion, kind, metadata.name, metadata.namespace, metadata.labels]
            - [metadata.annotations."meta.helm.sh/release-name", metadata.annotations."meta.helm.sh/release-namespace"]
            - ${many(prepared.grantable_by_kind[?parent.it.resource])}
            - ${(prepared.what_a_pod_runs + prepared.rest_of_a_plain_pod).map(field, "spec.template.spec." + field)}
            - '${parent.it.resource == "deployments.apps" && body.spec.replicas <= 50 ? ["spec.replicas"] : []}'
            - '${parent.it.resource == "deployments.apps" && size(prepared.adopted) == 0 ? ["spec.selector"] : []}'
          is_grantable_kind: ${parent.it.resource in prepared.grantable_by_kind}
          other_object_fields: *other_object_fields
          applied_texts: ["", '${body.metadata.?annotations[?"kubectl.kubernetes.io/last-applied-configuration"].orValue("")}']
          applied: *applied
          other_applied_fields: *other_applied_fields
          other_fields: *other_fields
      diff: &create_diff { before: "", after: "${prepared.text}" }
      grantable: *only_grantable_fields
      notes: *why_no_grant
      undo: &delete_again
        action: delete_object
        args: { namespace: "${parent.parent.name}", kind: "${parent.name}", name: "${target.name}" }
        when: ${parent.it.resource != "namespaces"}
        unchanged: *as_answered
        note: Deletes it again, with whatever it has made since.
      # No stored object has this version, so the server refuses the apply if there is one.
      guard: &must_be_absent
        json: { metadata: { resourceVersion: "1" } }
      request: *apply
      done: &created >-
        ${size(changedFields(withoutFields(it, prepared.noise), prepared.after)) == 0
          || answer.body.metadata.uid == it.metadata.uid}

  delete_object:
    description: Permanently delete one object of a `kind` such as v1/services or apps/v1/statefulsets.
    target: object
    params:
      propagation:
        type: string
        enum: [Background, Foreground, Orphan]
        default: Background
        description: With Orphan, what it owns is kept.
      grace_seconds: *optional_count
    reads:
      sets:
        when: ${parent.it.resource == "deployments.apps" && args.propagation != "Orphan"}
        path: /apis/apps/v1/namespaces/${parent.parent.name}/replicasets
        headers: *metadata_only
        query: *page
        items: *items
        next: *next
      pods:
        when: ${parent.it.resource == "persistentvolumeclaims"}
        path: /api/v1/namespaces/${parent.parent.name}/pods
        query: *page
        items: *items
        next: *next
      budgets:
        when: ${parent.it.resource == "pods"}
        path: /apis/policy/v1/namespaces/${parent.parent.name}/poddisruptionbudgets
        query: *page
        items: *any_items
        next: *any_next
        responses: *may_be_unreadable
    require:
      - *not_read_only
      - check: ${parent.it.resource != "namespaces"}
        message: use delete_namespace, whose card lists what is in it
      # Only a shorter grace period can hurry a delete that has begun.
      - check: ${!has(it.metadata.deletionTimestamp) || has(args.grace_seconds)}
        message: it is already being deleted
    effect: >-
      Permanently deletes the ${parent.it.kind} ${target.name}${args.propagation == "Orphan" ? ", and keeps what it owns" : ""}.
    reversible: false
    cascade:
      - >-
        ${many(reads.?sets.?items).filter(s, many(s.metadata.?ownerReferences).exists(o, o.uid == target.id))
          .map(s, "ReplicaSet " + s.metadata.name + " and its pods")}
      - >-
        ${args.propagation == "Orphan" ? [] : parent.it.resource == "cronjobs.batch" ? ["its jobs, with their pods and logs"]
          : parent.it.resource in ["deployments.apps", "replicasets.apps", "statefulsets.apps", "daemonsets.apps",
            "jobs.batch", "replicationcontrollers"] ? ["its pods, with their logs"] : []}
      - >-
        ${parent.it.resource == "statefulsets.apps"
          && it.spec.?persistentVolumeClaimRetentionPolicy.?whenDeleted.orValue("") == "Delete"
          ? ["its volume claims, with all their data"] : []}
      - >-
        ${parent.it.resource != "pods" ? [] : ["its logs"]
          + many(it.spec.?volumes).filter(v, has(v.emptyDir)).map(v, "the files in its emptyDir volume " + v.name)
          + many(it.spec.?volumes).filter(v, has(v.ephemeral))
            .map(v, "its ephemeral volume " + v.name + ", with the claim " + target.name + "-" + v.name + " and its data")}
      - >-
        ${parent.it.resource != "persistentvolumeclaims" ? []
          : many(it.spec.?volumeName).map(v, "the volume " + v + " and all its data, unless its reclaim policy is Retain")}
      - '${parent.it.resource == "persistentvolumes" ? ["all its data, unless its reclaim policy is Retain"] : []}'
      - '${parent.it.resource == "services" && it.spec.type == "LoadBalancer" ? ["its load balancer and outside address"] : []}'
      - >-
        ${parent.it.resource == "customresourcedefinitions.apiextensions.k8s.io"
          ? ["every object of this kind, in every namespace"] : []}
      - '${args.propagation == "Orphan" ? [] : ["any object that names it as its only owner"]}'
    notes:
      - *budgets_unread
      - *budgets_exceeded
      - >-
        ${many(reads.?pods.?items).filter(p, many(p.spec.?volumes)
            .exists(v, v.?persistentVolumeClaim.?claimName.orValue("") == target.name))
          .map(p, "The pod " + p.metadata.name + " uses it, and holds the delete back until it ends.")}
    facts:
      generation: *any_generation
      revision: *quiet_version
      labels: ${it.metadata.?labels}
      owners: >-
        ${has(it.metadata.ownerReferences) ? optional.of(it.metadata.ownerReferences.map(o, o.kind + " " + o.name)) : optional.none()}
      spec: '${has(it.metadata.generation) || parent.it.resource == "pods" ? optional.none() : it.?spec}'
    undo:
      # Its owner makes another by itself.
      when: ${!has(it.metadata.ownerReferences) && !has(it.metadata.deletionTimestamp)}
      action: create_object
      args:
        namespace: ${parent.parent.name}
        kind: ${parent.name}
        name: ${target.name}
        manifest: >-
          ${withoutFields(it, ["metadata.uid", "metadata.resourceVersion", "metadata.generation",
              "metadata.creationTimestamp", "metadata.managedFields"]
            + (parent.it.reports_status ? ["status"] : [])
            + (parent.it.resource == "jobs.batch" && !it.spec.?manualSelector.orValue(false)
              ? ["spec.selector", "*metadata.labels.*controller-uid*"] : [])
            + (parent.it.resource == "persistentvolumeclaims" ? ["spec.volumeName", "metadata.annotations.*pv.kubernetes.io/*"] : []))}
      note: >-
        Creates it again from its last read, with a new uid and no status. What it owned, its logs and any stored data do
        not come back, and a job or pod runs again from the start.
    compare_version: false
    # This is sent only when a caller asks for it. An object may vanish by itself, which would look like the dry run's doing.
    prepare:
      method: DELETE
      path: *object_path
      # The server ignores `dryRun` in the query of a DELETE that has a body.
      json: { apiVersion: v1, kind: DeleteOptions, dryRun: [All], propagationPolicy: "${args.propagation}" }
      result: ${body}
    guard: *preconditions
    request:
      method: DELETE
      path: *object_path
      json:
        { apiVersion: v1, kind: DeleteOptions, propagationPolicy: "${args.propagation}", gracePeriodSeconds: "${args.grace_seconds}" }
    done: *gone
    result: ${body}

  # The rest is for kubectl and Helm under `ifmatch run --tools`.

  create_object:
    adapter: kubectl
    create: object
    params:
      manifest: { type: object, max: 1000000, optional: true }
      protobuf: { type: file, max: 3000000, optional: true }
      field_manager: *field_manager
      field_validation: *field_validation
    must_match: *names_the_target
    reads: *sets_to_adopt
    require: *may_change
    effect: *create_effect
    reversible: true
    cascade: none
    prepare:
      method: POST
      path: &collection_path /${segments(parent.it.path)}
      query: *dry_run
      media_type: &encoding '${has(args.protobuf) ? "application/vnd.kubernetes.protobuf" : "application/json"}'
      body: &encoded '${has(args.protobuf) ? args.protobuf : args.manifest}'
      result: ${body}
      values: *create_values
    diff: *create_diff
    grantable: *only_grantable_fields
    notes: *why_no_grant
    undo: *delete_again
    guard: conflict
    request: { method: POST, path: *collection_path, query: *writer, media_type: *encoding, body: *encoded }
    done: *created
    result: ${it}

  replace_object:
    adapter: kubectl
    target: object
    params: { manifest: *document, field_manager: *field_manager, field_validation: *field_validation }
    must_match: *names_the_target
    require: *may_change
    effect: *update_effect
    reversible: true
    cascade: *update_cascade
    facts: *revision
    compare_version: false
    prepare:
      method: PUT
      path: *object_path
      query: *dry_run
      json: ${args.manifest}
      result: ${body}
      values: *update_values
    diff: *update_diff
    grantable: >-
      ${prepared.is_grantable_kind && size(prepared.other_fields) == 0 && !args.manifest.?metadata.?managedFields.hasValue()}
    notes:
      - *why_no_grant
      - >-
        ${args.manifest.?metadata.?managedFields.hasValue()
          ? ["No grant covers a manifest with managedFields, which decide what a later apply removes."] : []}
    end_state: *scaled_or_restarted
    undo: *put_back
    guard: *patch_preconditions
    request: { method: PUT, path: *object_path, query: *writer, json: "${args.manifest}" }
    done: *updated
    result: ${it}

  json_patch_object:
    adapter: kubectl
    target: object
    params:
      patch:
        type: object
        max: 1000000
        schema: { required: [operations], properties: { operations: { type: array } }, additionalProperties: false }
      field_manager: *field_manager
      field_validation: *field_validation
    must_match: none
    require: *may_change
    effect: *update_effect
    reversible: true
    cascade: *update_cascade
    facts: *revision
    compare_version: false
    prepare:
      method: PATCH
      path: *object_path
      query: *dry_run
      media_type: application/json-patch+json
      body: ${args.patch.operations}
      result: ${body}
      values: *update_values
    diff: *update_diff
    grantable: *grantable_patch
    notes: *patch_notes
    end_state: *scaled_or_restarted
    undo: *put_back
    guard:
      value: ${target.version}
    request:
      method: PATCH
      path: *object_path
      query: *writer
      media_type: application/json-patch+json
      # The precondition comes last, so that none of the agent's operations can take it back.
      body: >-
        ${args.patch.operations + [{"op": "add", "path": "/metadata/uid", "value": target.id},
          {"op": "add", "path": "/metadata/resourceVersion", "value": guard}]}
    done: *updated
    result: ${it}

  kubectl_root:
    adapter: kubectl
    params:
      document: { type: string, enum: [version, api, apis] }
      aggregated: &flag { type: boolean, default: false }
    read:
      path: /${args.document}
      headers:
        accept: >-
          ${args.aggregated ? "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
            : "application/json"}
    result: ${body}

  kubectl_group:
    adapter: kubectl
    params:
      group: { type: string, pattern: "[a-z0-9.-]+(/v[0-9a-z]+)?" }
    read:
      path: '/${args.group == "v1" ? "api" : "apis"}/${segments(args.group)}'
    result: ${body}

  kubectl_openapi:
    adapter: kubectl
    get: namespace_or_cluster
    rename: *as_namespace
    params:
      document: { type: string, pattern: "v2|v3(/[a-z0-9.-]+){0,3}" }
      protobuf: *flag
    stream:
      path: /openapi/${segments(args.document)}
      headers:
        accept: '${args.protobuf ? "application/com.github.proto-openapi.spec.v2@v1.0+protobuf" : "application/json"}'

  kubectl_get:
    adapter: kubectl
    get: kind
    rename: *as_kind
    params:
      name: { type: string, pattern: "[^/]+", max: 253 }
      table: *flag
      include_object: *optional_text
      resource_version: *optional_text
    stream:
      path: /${segments(target.it.path)}/${args.name}
      headers: &table_or_objects
        accept: '${args.table ? "application/json;as=Table;v=v1;g=meta.k8s.io,application/json" : "application/json"}'
      query: &get_options { includeObject: "${args.include_object}", resourceVersion: "${args.resource_version}" }

  kubectl_get_namespace:
    adapter: kubectl
    get: namespace
    params: { table: *flag, include_object: *optional_text, resource_version: *optional_text }
    stream:
      { path: "/api/v1/namespaces/${target.name}", headers: *table_or_objects, query: *get_options }

  kubectl_list:
    adapter: kubectl
    get: kind
    rename: *as_kind
    params:
      table: *flag
      include_object: *optional_text
      label_selector: *optional_text
      field_selector: *optional_text
      limit: *optional_count
      continue: *optional_text
      resource_version: *optional_text
      resource_version_match: *optional_text
      timeout_seconds: *optional_count
      watch: *optional_flag
      allow_watch_bookmarks: *optional_flag
      send_initial_events: *optional_flag
    stream:
      path: /${segments(target.it.path)}
      headers: *table_or_objects
      query:
        includeObject: ${args.include_object}
        labelSelector: ${args.label_selector}
        fieldSelector: ${args.field_selector}
        limit: ${args.limit}
        continue: ${args[?"continue"]}
        resourceVersion: ${args.resource_version}
        resourceVersionMatch: ${args.resource_version_match}
        timeoutSeconds: ${args.timeout_seconds}
        watch: ${args.watch}
        allowWatchBookmarks: ${args.allow_watch_bookmarks}
        sendInitialEvents: ${args.send_initial_events}
    may_idle: 1h

  kubectl_can_i:
    adapter: kubectl
    get: namespace_or_cluster
    rename: *as_namespace
    params:
      verb: *optional_text
      group: *optional_text
      version: *optional_text
      resource: *optional_text
      subresource: *optional_text
      name: *optional_text
    reads:
      review:
        method: POST
        path: /apis/authorization.k8s.io/v1/selfsubjectaccessreviews
        json:
          spec:
            resourceAttributes:
              namespace: '${target.name == "(cluster)" ? "" : target.name}'
              verb: ${args.verb}
              group: ${args.group}
              version: ${args.version}
              resource: ${args.resource}
              subresource: ${args.subresource}
              name: ${args.name}
    result: ${reads.review.body}

  kubectl_rules:
    adapter: kubectl
    get: namespace
    rename: *as_namespace
    reads:
      review:
        method: POST
        path: /apis/authorization.k8s.io/v1/selfsubjectrulesreviews
        json: { spec: { namespace: "${target.name}" } }
    result: ${reads.review.body}

  helm_list_records:
    adapter: kubectl
    get: namespace
    rename: *as_namespace
    params:
      label_selector: { type: string }
    reads:
      all:
        when: ${size(settings.helm_releases) > 0}
        path: /api/v1/namespaces/${target.name}/secrets
        query:
          limit: 200
          labelSelector: name in (${settings.helm_releases.join(",")}),${args.label_selector}
          fieldSelector: type=helm.sh/release.v1
        items: *items
        next: *next
    # Anyone can give a Secret Helm's labels, so its type and name decide.
    result: >-
      ${many(reads.?all.?items).filter(s, s.type == "helm.sh/release.v1"
        && s.metadata.name.matches("^sh[.]helm[.]release[.]v1[.][a-z0-9.-]+[.]v[0-9]+$")
        && s.metadata.name.substring(size("sh.helm.release.v1."), s.metadata.name.lastIndexOf(".v")) in settings.helm_releases)}

  helm_get_record:
    adapter: kubectl
    get: release_secret
    result: ${it}

  # The record is a `file`, so that the values in it reach neither a card nor the audit log.
  helm_create_record:
    adapter: kubectl
    create: release_secret
    params: &record
      labels: { type: object, max: 4096, schema: { additionalProperties: { type: string } } }
      release: { type: file, max: 1048576 }
    must_match: none
    require: &labelled_truly
      - check: ${target.name == "sh.helm.release.v1." + args.labels.name + ".v" + args.labels.version}
        message: its labels name another release or revision
    effect: >-
      Records revision ${args.labels.version} of the Helm release ${args.labels.name}, as ${args.labels.status}.
      Each object that Helm then changes is asked for by itself.
    reversible: true
    grantable: true
    notes:
      - To read each object's diff, approve only this, and grant at the last object's card.
      - To be asked only about what no grant covers, grant now for the whole service.
    cascade: none
    guard: conflict
    request:
      method: POST
      path: /api/v1/namespaces/${parent.name}/secrets
      json: &record_body
        apiVersion: v1
        kind: Secret
        type: helm.sh/release.v1
        metadata: { name: "${target.name}", labels: "${args.labels}" }
        data: { release: "${args.release}" }
    done: &recorded ${args.labels.all(key, it.metadata.labels[key] == args.labels[key])}
    result: &record_metadata ${withoutFields(it, ["data", "metadata.managedFields"])}

  helm_update_record:
    adapter: kubectl
    target: release_secret
    params: *record
    must_match: none
    require: *labelled_truly
    effect: Rewrites the record of revision ${args.labels.version} of the Helm release ${args.labels.name}, as ${args.labels.status}.
    reversible: true
    # Helm leaves a superseded record alone, and a rollback goes back to it.
    grantable: ${it.metadata.labels.status != "superseded"}
    notes: >-
      ${it.metadata.?labels.?status.orValue("") == "superseded"
        ? ["No grant covers a change to a superseded record. What it holds now is lost."] : []}
    cascade: none
    guard: *patch_preconditions
    request: { method: PUT, path: &secret_path "/api/v1/namespaces/${parent.name}/secrets/${target.name}", json: *record_body }
    done: *recorded
    result: *record_metadata

  helm_delete_record:
    adapter: kubectl
    target: release_secret
    require: *alive
    effect: Permanently deletes Helm's record ${target.name}, so that nobody can roll back to that revision.
    reversible: false
    cascade: none
    guard: *preconditions
    request: &delete_secret { method: DELETE, path: *secret_path, json: *options }
    done: *gone

  helm_get_secret:
    adapter: kubectl
    get: chart_secret
    result: ${it}

  helm_apply_secret:
    adapter: kubectl
    target: chart_secret
    params:
      type:
        type: string
        enum: [Opaque, kubernetes.io/tls, kubernetes.io/dockerconfigjson, kubernetes.io/basic-auth, kubernetes.io/ssh-auth]
        default: Opaque
      labels: *texts
      annotations: { type: object, schema: { additionalProperties: { type: string } } }
      data: &secret_values { type: object, optional: true, sensitive: true }
      string_data: *secret_values
      immutable: *optional_flag
      force: *force
      field_manager: *field_manager
      field_validation: *field_validation
    must_match: none
    require: &may_write_secret
      - check: ${args.annotations[?"meta.helm.sh/release-name"].orValue("") in settings.helm_releases}
        message: it would not belong to one of `helm_releases`
      - check: >-
          ${!(args.?data.orValue({}).map(key, args.data[key] != null, "%s".format([base64.decode(args.data[key])]))
            + args.?string_data.orValue({}).map(key, args.string_data[key] != null, args.string_data[key]))
            .exists(value, value.contains("(withheld by ifmatch)"))}
        message: the chart keeps a value through `lookup`, which agents cannot read; give it as a value, or have a person upgrade
    effect: Overwrites the Secret ${target.name} with values that no card shows. They may be the ones that it has now.
    reversible: false
    cascade: [the values that it has now]
    guard: *patch_preconditions
    request: &apply_secret
      method: PATCH
      path: *secret_path
      query: { force: "${args.force}", fieldManager: "${args.field_manager}", fieldValidation: "${args.field_validation}" }
      media_type: application/apply-patch+yaml
      json:
        apiVersion: v1
        kind: Secret
        type: ${args.type}
        metadata: { name: "${target.name}", labels: "${args.labels}", annotations: "${args.annotations}" }
        data: ${args.data}
        stringData: ${args.string_data}
        immutable: ${args.immutable}
    # Only the server's answer can show it, since the values are never read.
    done: &as_the_answer_says ${it.metadata.resourceVersion == answer.body.metadata.resourceVersion}
    result: ${it}
    if_missing:
      must_match: none
      require: *may_write_secret
      effect: Creates the Secret ${target.name}, with values that no card shows.
      reversible: true
      cascade: none
      guard: *must_be_absent
      request: *apply_secret
      done: *as_the_answer_says

  helm_delete_secret:
    adapter: kubectl
    target: chart_secret
    require: *alive
    effect: Permanently deletes the Secret ${target.name} and its values. Pods that need it will fail to start.
    reversible: false
    cascade: [*dependents]
    guard: *preconditions
    request: *delete_secret
    done: *gone
