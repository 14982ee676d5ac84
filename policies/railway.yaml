# yaml-language-server: $schema=policy.schema.json
version: 1
service: railway
description: Volumes

settings:
  # The API's address, without a path.
  url: "https://backboard.railway.com"
  # The ids of the projects that agents may work in.
  projects: []

base_url: ${settings.url}
auth:
  type: bearer
  secret: railway

resources:
  project:
    allow: ${settings.projects}
    read:
      path: /graphql/v2
      graphql: "query($id: String!) { project(id: $id) { __typename id name } }"
      variables:
        id: ${id}
      it: ${body.data.project}
    is: ${it.__typename == "Project"}
    id: ${it.id}
    name: ${it.name}

  # There is no query for one volume, so it is found in its project's list.
  volume:
    parent:
      resource: project
      arg: project
      proof: ${it.projectId == parent.id}
    list:
      path: /graphql/v2
      graphql: &volumes |
        query($project: String!, $after: String) {
          project(id: $project) {
            volumes(first: 50, after: $after) {
              pageInfo { hasNextPage endCursor }
              edges { node {
                __typename id name projectId
                volumeInstances(first: 100) {
                  pageInfo { hasNextPage }
                  edges { node { mountPath currentSizeMB isPendingDeletion environment { id name } } }
                }
              } }
            }
          }
        }
      variables:
        project: ${parent.id}
      # A deleted volume lingers for up to 48 hours with every instance marked. That counts as gone.
      items: &live >-
        ${body.data.project.volumes.edges.map(e, e.node).filter(v, size(v.volumeInstances.edges) == 0
          || v.volumeInstances.pageInfo.hasNextPage || v.volumeInstances.edges.exists(e, !e.node.isPendingDeletion))}
      next: &next
        variables:
          after: ${body.data.project.volumes.pageInfo.endCursor}
        while: ${body.data.project.volumes.pageInfo.hasNextPage}
    is: ${it.__typename == "Volume"}
    id: ${it.id}
    name: ${it.name}

actions:
  list_volumes:
    description: List a project's volumes, and the environments that each is in.
    get: project
    rename: { id: project }
    reads:
      all:
        path: /graphql/v2
        graphql: *volumes
        variables:
          project: ${target.id}
        items: *live
        next: *next
    result: >-
      ${reads.all.items.map(v,
        {"id": v.id, "name": v.name, "environments": v.volumeInstances.edges.map(e, e.node.environment.name)})}

  delete_volume:
    description: Delete a volume from every environment at once, production included.
    target: volume
    require:
      - check: ${!it.volumeInstances.pageInfo.hasNextPage}
        message: it is in more than 100 environments, so the card could not show them all
    effect: >-
      Deletes the volume ${target.name} and its data in every environment:
      ${it.volumeInstances.edges.map(e, e.node.environment.name).sort()}.
    reversible: false
    cascade:
      - ${it.volumeInstances.edges.map(e, "its data in " + e.node.environment.name + ", mounted at " + e.node.mountPath)}
      - all its backups
    notes:
      - ${it.volumeInstances.edges.map(e, e.node.environment.name + " holds " + string(int(e.node.currentSizeMB)) + " MB.")}
      - Railway may be able to restore it for up to 48 hours.
    guard: none
    request:
      path: /graphql/v2
      graphql: "mutation($volume: String!) { volumeDelete(volumeId: $volume) }"
      variables:
        volume: ${target.id}
      responses:
        - when: ${many(body.?errors).exists(e, e.message == "Not Authorized")}
          then: refused
        - when: '${body.?data.orValue(null) == {"volumeDelete": false}}'
          then: refused
    done: gone
