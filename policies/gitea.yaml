# yaml-language-server: $schema=policy.schema.json
version: 1
service: gitea
description: Repositories, branches, releases, collaborators and pull requests

settings:
  # The site's root, such as https://git.example.com.
  url: "https://gitea.invalid"
  # A PEM file with the site's certificate authority, unless the system trusts it.
  ca_file: ""
  # The users and organisations whose repositories agents may work on.
  owners: []

base_url: ${settings.url}/api/v1
ca_file: ${settings.ca_file}
auth:
  type: bearer
  secret: gitea

resources:
  owner:
    allow: ${settings.owners}
    read:
      path: /users/${name}
    is: ${has(it.login)}
    id: ${it.id}
    name: ${it.login}
    ignore_case: true

  repository:
    parent:
      resource: owner
      arg: owner
      proof: ${string(it.owner.id) == parent.id}
    read:
      path: /repos/${parent.name}/${name}
      # A private repository is also 404 to a token that has lost its access.
      responses:
        - when: ${status == 404}
          then: hidden
    is: ${has(it.clone_url)}
    id: ${it.id}
    name: ${it.name}
    ignore_case: true

  branch:
    parent:
      resource: repository
      arg: repo
      proof: ${it.commit.url.startsWith(parent.it.html_url + "/")}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(name)}
    is: ${has(it.protected)}
    id: none
    name: ${it.name}
    version: ${it.commit.id}

  release:
    parent:
      resource: repository
      arg: repo
      proof: ${it.url.startsWith(parent.it.url + "/")}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/releases/${id}
    list:
      path: /repos/${parent.parent.name}/${parent.name}/releases
      query: &page { limit: 50 }
      items: &items ${many(body)}
      # By number, because the site's own links may name another address than `url`.
      next: &next
        query:
          page: ${page + 1}
        while: ${size(items) > 0 || headers.?link.orValue("").contains('rel="next"')}
    is: ${has(it.tag_name)}
    id: ${it.id}
    name: ${it.tag_name}
    state: '${it.draft ? "draft" : "published"}'

  collaborator:
    parent:
      resource: repository
      arg: repo
      proof: path
    list:
      path: /repos/${parent.parent.name}/${parent.name}/collaborators
      query: *page
      items: *items
      next: *next
    is: ${has(it.login)}
    id: ${it.id}
    name: ${it.login}
    ignore_case: true

  pull_request:
    parent:
      resource: repository
      arg: repo
      proof: ${string(it.base.repo_id) == parent.id}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/pulls/${id}
    is: ${has(it.merged)}
    id: ${it.number}
    name: ${it.title}
    version: ${it.head.sha}
    state: ${it.state}

actions:
  list_repos:
    description: List an owner's repositories.
    get: owner
    rename: { name: owner }
    reads:
      all: { path: "/users/${target.name}/repos", query: *page, items: *items, next: *next }
    result: >-
      ${reads.all.items.map(r, {"id": string(r.id), "name": r.name, "description": r.description,
        "private": r.private, "archived": r.archived, "updated": r.updated_at})}

  get_repo:
    description: Read one repository.
    get: repository
    result:
      id: ${target.id}
      name: ${target.name}
      description: ${it.description}
      private: ${it.private}
      default_branch: ${it.default_branch}

  list_branches:
    description: List a repository's branches.
    get: repository
    rename: &as_repo { name: repo }
    reads:
      all: &branches
        { path: "/repos/${parent.name}/${target.name}/branches", query: *page, items: *items, next: *next }
    result: '${reads.all.items.map(b, {"name": b.name, "commit": b.commit.id, "protected": b.protected})}'

  list_releases:
    description: List a repository's releases. A release's name here is its tag.
    get: repository
    rename: *as_repo
    reads:
      all: { path: "/repos/${parent.name}/${target.name}/releases", query: *page, items: *items, next: *next }
    result: '${reads.all.items.map(r, {"id": string(r.id), "name": r.tag_name, "title": r.name, "draft": r.draft})}'

  list_collaborators:
    description: List a repository's collaborators.
    get: repository
    rename: *as_repo
    reads:
      all: { path: "/repos/${parent.name}/${target.name}/collaborators", query: *page, items: *items, next: *next }
    result: '${reads.all.items.map(u, {"id": string(u.id), "name": u.login})}'

  list_pull_requests:
    description: List a repository's open pull requests.
    get: repository
    rename: *as_repo
    reads:
      all:
        path: /repos/${parent.name}/${target.name}/pulls
        query: &open { state: open, limit: 50 }
        items: *items
        next: *next
    result: >-
      ${reads.all.items.map(p, {"number": p.number, "title": p.title, "from": p.head.label,
        "into": p.base.ref, "commit": p.head.sha, "mergeable": p.mergeable})}

  delete_repo:
    description: Permanently delete a repository.
    target: repository
    reads:
      branches: *branches
    require: any
    effect: Permanently deletes the repository ${it.full_name}.
    reversible: false
    cascade:
      - ${reads.branches.items.map(b, "branch " + b.name + " at " + b.commit.id.substring(0, 10))}
      - ${it.release_counter} releases
      - all issues and pull requests (${it.open_issues_count} and ${it.open_pr_counter} are open)
      - its tags, wiki, webhooks, deploy keys and LFS objects
    alternative: Archive it, which makes it read-only.
    # Gitea deletes by name only, and ignores If-Match.
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.name}/${target.name}
    done: gone

  delete_branch:
    description: Delete a branch that is neither the default nor protected.
    target: branch
    reads:
      pulls: { path: "/repos/${parent.parent.name}/${parent.name}/pulls", query: *open, items: *items, next: *next }
    require:
      - check: ${target.name != parent.it.default_branch}
        message: it is the default branch
      - check: ${!it.protected}
        message: it is protected
    effect: Deletes the branch ${target.name} of ${parent.it.full_name}. Commits that only it holds may be lost.
    reversible: false
    cascade: >-
      ${reads.pulls.items.filter(p, [p.head, p.base].exists(end, end.ref == target.name && end.repo_id == parent.it.id))
        .map(p, "pull request " + string(p.number) + " is closed or retargeted")}
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(target.name)}
    done: gone

  delete_release:
    description: Permanently delete a release, given its id or, as name, its tag. The tag is kept.
    target: release
    require: any
    effect: Permanently deletes the release ${target.name} of ${parent.it.full_name}. Its tag is kept.
    reversible: false
    cascade: ${many(it.assets).map(a, "asset " + a.name)}
    facts:
      title: ${it.name}
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.parent.name}/${parent.name}/releases/${target.id}
    done: gone

  remove_collaborator:
    description: Remove a collaborator from a repository.
    target: collaborator
    reads:
      access:
        path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}/permission
    require: any
    effect: Removes ${target.name} from ${parent.it.full_name}. Access through a team is kept.
    reversible: false
    cascade: ["their issue assignments and watches, unless they keep access"]
    facts:
      permission: ${reads.access.body.permission}
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}
    done: gone

  merge_pull_request:
    description: Merge a pull request, at exactly the commit that was approved.
    target: pull_request
    rename: { id: number, name: title }
    params:
      method: { type: string, enum: [merge, squash, rebase], default: merge }
    require:
      - check: ${it.state == "open"}
        message: it is not open
    effect: Merges pull request ${target.id} (${it.head.label}) into ${it.base.ref} of ${parent.it.full_name}, by ${args.method}.
    reversible: false
    cascade: [the issues that it closes, whatever a push to that branch sets off]
    facts:
      author: ${it.user.login}
    # Not a requirement, because it is also false for a while after each push to either branch.
    notes: '${it.mergeable ? [] : ["Gitea has found conflicts or is still checking, and refuses the merge while that lasts."]}'
    guard:
      json:
        head_commit_id: ${target.version}
    request:
      method: POST
      path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}/merge
      json:
        Do: ${args.method}
        delete_branch_after_merge: false
      responses:
        - when: ${status == 409}
          then: stale
    done: ${it.merged}
    result:
      commit: ${it.merge_commit_sha}
