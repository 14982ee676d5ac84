# yaml-language-server: $schema=policy.schema.json
version: 1
service: gitea
description: Git, repositories, files, branches, issues, pull requests, releases and collaborators

settings:
  # The site's root, such as https://git.example.com.
  url: "https://gitea.invalid"
  # A PEM file with the site's certificate authority, unless the system trusts it.
  ca_file: ""
  # The users and organisations whose repositories agents may work on.
  owners: []
  # Branches to push to with no card, such as agent/*. Whatever CI runs on those branches runs the agent's code.
  push_freely: []

base_url: ${settings.url}/api/v1
git_url: ${settings.url}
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

  # A branch or tag as git has it. One that does not exist has a hash of zeros, so every push is a change to a ref.
  ref:
    parent:
      resource: repository
      arg: repo
      proof: path
    same_as: { resource: branch, prefix: refs/heads/ }
    allow: ${name.startsWith("refs/heads/") || name.startsWith("refs/tags/")}
    read:
      path: &repository /${parent.parent.name}/${parent.name}.git
      git:
        list_refs:
          prefixes: ["${name}", "refs/heads/${parent.it.default_branch}"]
      it:
        name: ${name}
        short_name: ${name.split("/").slice(2, size(name.split("/"))).join("/")}
        hash: ${body.refs[?name].orValue("0000000000000000000000000000000000000000")}
        default_hash: >-
          ${body.refs[?("refs/heads/" + parent.it.default_branch)].orValue("0000000000000000000000000000000000000000")}
        is_absent: ${!(name in body.refs)}
        is_branch: ${name.startsWith("refs/heads/")}
        # In an empty repository, the first branch becomes the default.
        is_default: >-
          ${name == "refs/heads/" + parent.it.default_branch || !(("refs/heads/" + parent.it.default_branch) in body.refs)}
        # A fork's branch may already have a pull request in another repository.
        is_in_fork: ${parent.it.?fork.orValue(false) && name.startsWith("refs/heads/") && name in body.refs}
        is_free: ${matchesAny(name, settings.push_freely.map(pattern, "refs/heads/" + pattern))}
    is: path
    id: none
    name: ${it.name}
    version: ${it.hash}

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
    # A draft may have no tag, and no tag has a space.
    name: '${it.tag_name in ["", null] ? "draft " + string(it.id) : it.tag_name}'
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

  # Every pull request is also an issue, which holds its comments.
  issue:
    parent:
      resource: repository
      arg: repo
      proof: ${string(it.repository.id) == parent.id}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/issues/${id}
    is: ${has(it.title)}
    id: ${it.number}
    name: ${it.title}
    state: ${it.state}

  comment:
    parent:
      resource: repository
      arg: repo
      proof: ${it.html_url.startsWith(parent.it.html_url + "/")}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/issues/comments/${id}
    is: ${has(it.body)}
    id: ${it.id}
    version: ${it.updated_at}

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
      all:
        when: ${it.has_releases}
        path: /repos/${parent.name}/${target.name}/releases
        query: *page
        items: *items
        next: *next
    result: '${many(reads.?all.?items).map(r, {"id": string(r.id), "name": r.tag_name, "title": r.name, "draft": r.draft})}'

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
        when: ${it.has_pull_requests && !it.empty && !it.mirror}
        path: /repos/${parent.name}/${target.name}/pulls
        query: &open { state: open, limit: 50 }
        items: *items
        next: *next
    result: >-
      ${many(reads.?all.?items).map(p, {"number": p.number, "title": p.title, "from": p.head.label,
        "into": p.base.ref, "commit": p.head.sha, "mergeable": p.mergeable})}

  get_file:
    description: >-
      Read a text file of up to 1 MiB, or list a directory. Use git for larger or binary files.
    get: repository
    rename: *as_repo
    params:
      path: { type: string, allow_empty: true, default: "", description: The top directory by default. }
      ref: { type: string, optional: true, description: "A branch, tag or commit. The default branch by default." }
    reads:
      found:
        path: >-
          /repos/${parent.name}/${target.name}/${segments(
            (["contents"] + args.path.split("/").filter(part, !(part in ["", "."]))).join("/"))}
        query: { ref: "${args.ref}" }
        responses:
          - when: ${status == 404}
            then: refused
            message: there is no such `ref`, or nothing at that `path` in it
    # `format` replaces what is not UTF-8, where `string` would fail.
    result: >-
      ${[reads.found.body].map(found,
        type(found) == list
          ? {"type": "dir", "entries": found.map(e, {"path": e.path, "type": e.type, "size": e.size})}
        : found.type != "file"
          ? {"type": found.type, "sha": found.sha, "target": found.?target}
        : (found.size > 1048576 || found.encoding != "base64" || found.content.contains("[masked]") ? [b"\x00"]
          : [base64.decode(found.content)]).map(raw, ["%s".format([raw])].map(text,
            bytes(text) == raw && !text.contains("\x00")
              ? {"type": "file", "sha": found.sha, "size": found.size, "text": text}
              : {"type": "file", "sha": found.sha, "size": found.size,
                "note": "Its contents are left out: it is binary, is over 1 MiB, or holds a credential."}))[0][0])[0]}

  list_issues:
    description: List a repository's issues, without its pull requests.
    get: repository
    rename: *as_repo
    params:
      state: { type: string, enum: [open, closed, all], default: open }
    reads:
      all:
        when: ${it.has_issues && !has(it.external_tracker)}
        path: /repos/${parent.name}/${target.name}/issues
        query: { state: "${args.state}", type: issues, limit: 50 }
        items: *items
        next: *next
    result: >-
      ${many(reads.?all.?items).map(i, {"number": i.number, "title": i.title, "state": i.state,
        "author": i.user.login, "labels": many(i.?labels).map(l, l.name),
        "comments": i.?comments, "updated": i.?updated_at})}

  get_issue:
    description: Read an issue with its comments. Given a pull request's number, it reads that one's comments.
    get: issue
    rename: &as_number { id: number, name: title }
    reads:
      # Gitea gives them all on one page.
      comments:
        path: /repos/${parent.parent.name}/${parent.name}/issues/${target.id}/comments
        items: *items
    result:
      number: ${it.number}
      title: ${it.title}
      state: ${it.state}
      author: &author ${it.user.login}
      labels: ${many(it.?labels).map(l, l.name)}
      body: ${it.?body}
      url: ${it.?html_url}
      comments: >-
        ${reads.comments.items.map(c, {"id": string(c.id), "author": c.user.login,
          "created": c.?created_at, "body": c.?body})}

  get_pull_request:
    description: Read a pull request, with its diff and checks. `get_issue` has its comments.
    get: pull_request
    rename: *as_number
    reads:
      files:
        path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}/files
        query: *page
        items: *items
        next: *next
      diff:
        when: ${reads.files.items.all(f, f.changes <= 20000) && size(reads.files.items) <= 300}
        path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}.diff
        format: text
      statuses:
        when: ${it.head.sha != ""}
        path: /repos/${parent.parent.name}/${parent.name}/commits/${it.head.sha}/status
        query: *page
        items: ${many(body.?statuses)}
        next: *next
    result:
      number: ${it.number}
      title: ${it.title}
      state: '${it.merged ? "merged" : it.state}'
      draft: ${it.?draft}
      author: *author
      body: ${it.?body}
      url: ${it.?html_url}
      from: ${it.head.label}
      into: ${it.base.ref}
      commit: ${it.head.sha}
      mergeable: ${it.?mergeable}
      checks: '${many(reads.?statuses.?items).map(s, {"name": s.context, "state": s.status, "url": s.target_url})}'
      files: >-
        ${reads.files.items.map(f, {"path": f.filename, "status": f.?status, "added": f.?additions, "removed": f.?deletions})}
      diff: ${reads.?diff.?body}
      notes: '${reads.?diff.?body.hasValue() ? [] : ["The diff is left out, since it is too large or is not UTF-8. Use git."]}'

  create_issue:
    description: Open an issue.
    create: issue
    by: none
    params:
      title: &title { type: string, pattern: '(?s).*\S.*', max: 255 }
      body: &body { type: text, max: 65536, optional: true }
    require:
      - check: ${parent.it.has_issues && !has(parent.it.external_tracker)}
        message: the repository has issues switched off
      - &not_archived
        check: ${!parent.it.?archived.orValue(false)}
        message: the repository is archived
    effect: >-
      Opens an issue in the ${parent.it.private ? "private" : "public"} repository ${parent.it.full_name}: "${args.title}"
    reversible: true
    # Bots take such lines as `/deploy`, `@bot merge` and `atlantis apply` for commands.
    grantable: >-
      ${parent.it.private && !args.?body.orValue("").matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")}
    undo:
      action: close_issue
      args: &new_number { owner: "${parent.parent.name}", repo: "${parent.name}", number: "${answer.body.number}" }
      unchanged:
        read: &new_issue
          path: /repos/${parent.parent.name}/${parent.name}/issues/${answer.body.number}
        when: &as_opened ${body.state == "open" && body.title == answer.body.title && body.body == answer.body.body}
      note: &closes Closes it. It can still be read, and what it set off is not taken back.
    cascade: &notifies ["notifications, and whatever else it sets off"]
    guard: none
    request:
      method: POST
      path: /repos/${parent.parent.name}/${parent.name}/issues
      json: { title: "${args.title}", body: "${args.body}" }
    # By its id, since Gitea may trim or respell the text.
    done:
      read: *new_issue
      when: &is_there ${body.id == answer.body.id}
    result: &opened
      number: ${body.number}
      url: ${body.?html_url}

  # Its target is the issue, so that one grant covers all of a repository's.
  comment:
    description: Comment on an issue or a pull request.
    target: issue
    rename: *as_number
    params:
      body: { type: text, min: 1, max: 65536 }
    require: [*not_archived]
    effect: >-
      Comments on number ${target.id} in the ${parent.it.private ? "private" : "public"} repository ${parent.it.full_name}.
    reversible: true
    grantable: >-
      ${parent.it.private && !args.body.matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")}
    undo:
      action: delete_comment
      args: { owner: "${parent.parent.name}", repo: "${parent.name}", id: "${answer.body.id}" }
      unchanged:
        read: &new_comment
          path: /repos/${parent.parent.name}/${parent.name}/issues/comments/${answer.body.id}
        when: ${body.body == answer.body.body}
      note: Deletes the comment. What it set off is not taken back.
    cascade: *notifies
    guard: none
    request:
      method: POST
      path: /repos/${parent.parent.name}/${parent.name}/issues/${target.id}/comments
      json: { body: "${args.body}" }
    done:
      read: *new_comment
      when: *is_there
    result:
      id: ${string(body.id)}
      url: ${body.?html_url}

  create_pull_request:
    description: Open a pull request.
    create: pull_request
    by: none
    params:
      title: *title
      head: { type: string, pattern: '([\w.-]+:)?[^\s:]+', description: "The branch to merge. For a fork's, write OWNER:BRANCH." }
      base: { type: string, pattern: '[^\s:]+', description: The branch to merge it into. }
      body: *body
    reads:
      base:
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(args.base)}
        responses: &no_branch
          - when: ${status == 404}
            then: refused
            message: there is no such branch; push it first
      head:
        when: ${!args.head.contains(":")}
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(args.head)}
        responses: *no_branch
      change:
        when: ${has(reads.head)}
        path: *repository
        git:
          compare:
            old: &zeros "0000000000000000000000000000000000000000"
            new: ${reads.head.body.commit.id}
            base: ${reads.base.body.commit.id}
            # CI's own configuration.
            watch: &ci [.gitea/workflows, .gitea/actions, .github/workflows, .github/actions, .forgejo/workflows,
              .forgejo/actions, .gitlab-ci.yml, .circleci, .buildkite, .woodpecker*, .drone.*, .travis.yml, .cirrus.*,
              .semaphore, .tekton, .teamcity, Jenkinsfile*, azure-pipelines.y*ml, bitbucket-pipelines.yml,
              appveyor.yml, .appveyor.yml, cloudbuild.*, buildspec.y*ml, codemagic.yaml]
    require:
      - check: ${parent.it.has_pull_requests && !parent.it.mirror}
        message: the repository has pull requests switched off
      - *not_archived
      # Otherwise its diff would show a repository that agents may not read.
      - check: >-
          ${!args.head.contains(":") || args.head.split(":")[0].lowerAscii() in settings.owners.map(o, o.lowerAscii())}
        message: the fork's owner is not one of the pack's `owners`
    effect: >-
      Opens a pull request from ${args.head} into ${args.base},
      in the ${parent.it.private ? "private" : "public"} repository ${parent.it.full_name + "."
        + (args.head.contains(":") ? " It may come from a fork, and ifmatch has not read its commits."
          : reads.change.body.doubt != "" ? " ifmatch cannot tell whether it changes CI: " + reads.change.body.doubt + "."
          : size(reads.change.body.watched) > 0 ? " CI's own configuration there differs from that of " + args.base + "." : "")}
    reversible: true
    # CI runs a pull request by the configuration in its head, often with the repository's secrets.
    grantable: >-
      ${parent.it.private && !args.?body.orValue("").matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")
        && has(reads.change) && reads.change.body.only_adds && size(reads.change.body.watched) == 0}
    undo:
      action: close_pull_request
      args: *new_number
      unchanged:
        read: &new_pull
          path: /repos/${parent.parent.name}/${parent.name}/pulls/${answer.body.number}
        when: *as_opened
      note: *closes
    cascade: ["notifications, and whatever CI runs for a pull request"]
    facts:
      commits: ${reads.?change.?body.?gained}
      files: ${reads.?change.?body.?files}
    diff: ${many(reads.?change.?body.?watched)}
    guard: none
    request:
      method: POST
      path: /repos/${parent.parent.name}/${parent.name}/pulls
      json: { title: "${args.title}", head: "${args.head}", base: "${args.base}", body: "${args.body}" }
      responses:
        # There is one for these branches already.
        - when: ${status == 409}
          then: refused
    done:
      read: *new_pull
      when: *is_there
    result: *opened

  close_issue:
    description: Close an issue.
    target: issue
    rename: *as_number
    require:
      - &is_open
        check: ${it.state == "open"}
        message: it is not open
      - check: ${size(many(it.?pull_request)) == 0}
        message: it is a pull request; use close_pull_request
    effect: Closes issue ${target.id} of ${parent.it.full_name}.
    reversible: true
    grantable: ${parent.it.private}
    cascade: *notifies
    facts: &by_whom
      author: *author
    guard: none
    request:
      method: PATCH
      path: /repos/${parent.parent.name}/${parent.name}/issues/${target.id}
      json: { state: closed }
      responses: &blocked
        # It depends on an issue that is still open.
        - when: ${status == 412}
          then: refused
    done: ${it.state == "closed"}

  close_pull_request:
    description: Close a pull request without merging it. Its branch is kept.
    target: pull_request
    rename: *as_number
    require: [*is_open]
    effect: Closes pull request ${target.id} of ${parent.it.full_name}. Its branch is kept.
    reversible: true
    cascade: *notifies
    facts: *by_whom
    guard: none
    request:
      method: PATCH
      path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}
      json: { state: closed }
      responses: *blocked
    done: ${it.state == "closed" && !it.merged}

  delete_comment:
    description: Permanently delete a comment on an issue or a pull request.
    target: comment
    require: any
    effect: Permanently deletes the comment ${it.html_url}.
    reversible: false
    cascade: none
    facts: *by_whom
    diff: { before: "${it.body}", after: "" }
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.parent.name}/${parent.name}/issues/comments/${target.id}
    done: gone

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

  # Not grantable: a new branch starts workflows, which may run that commit with the repository's secrets.
  create_branch:
    description: Create a branch at a commit that the repository has.
    create: branch
    params:
      commit: { type: string, pattern: "[0-9a-f]{40}|[0-9a-f]{64}", description: The commit's whole hash. }
    reads:
      commit:
        path: /repos/${parent.parent.name}/${parent.name}/git/commits/${args.commit}
        query: { stat: false, verification: false, files: false }
      default:
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(parent.it.default_branch)}
      change:
        path: *repository
        git:
          compare: { old: *zeros, new: "${args.commit}", base: "${reads.default.body.commit.id}", watch: *ci }
    require: any
    effect: >-
      Creates the branch ${target.name} of ${parent.it.full_name}, at ${args.commit + "."
        + (reads.change.body.doubt != "" ? " ifmatch cannot tell whether this changes CI: " + reads.change.body.doubt + "."
          : size(reads.change.body.watched) > 0 ? " CI's own configuration there differs from the default branch's." : "")}
    reversible: true
    undo:
      action: delete_branch
      args: { owner: "${parent.parent.name}", repo: "${parent.name}", name: "${target.name}" }
      note: Deletes the branch again. What its creation set off is not taken back.
    cascade: [whatever a push to that branch sets off]
    facts:
      subject: ${reads.commit.body.commit.message.split("\n")[0]}
      commits: ${reads.?change.?body.?gained}
      files: ${reads.?change.?body.?files}
    diff: ${many(reads.?change.?body.?watched)}
    guard: conflict
    # Through git, so that a denial of the same push holds here too.
    request:
      path: *repository
      git:
        update: { ref: "refs/heads/${target.name}", old: *zeros, new: "${args.commit}" }
    done: ${it.commit.id == args.commit}

  delete_branch:
    description: Delete a branch that is neither the default nor protected, only if it is still at the approved commit.
    target: branch
    reads:
      pulls:
        when: ${parent.it.has_pull_requests && !parent.it.mirror}
        path: &pulls /repos/${parent.parent.name}/${parent.name}/pulls
        query: *open
        items: *items
        next: *next
      refs:
        when: ${size(target.version) == 40}
        path: *repository
        git:
          list_refs: { prefixes: [refs/heads/, refs/tags/] }
      change:
        path: *repository
        git:
          compare:
            old: ${target.version}
            new: *zeros
            base: *zeros
            kept: >-
              ${reads.?refs.?body.?refs.orValue({}).filter(ref, ref != "refs/heads/" + target.name)
                .map(ref, reads.refs.body.refs[ref])}
    require:
      - check: ${target.name != parent.it.default_branch}
        message: it is the default branch
      - check: ${!it.protected}
        message: it is protected
    effect: >-
      Deletes the branch ${target.name} of ${parent.it.full_name}.
      ${reads.change.body.doubt != "" ? "ifmatch cannot tell which commits are lost: " + reads.change.body.doubt + "."
        : size(reads.change.body.lost) == 0 ? "No commit is lost." : "It has commits that no other branch or tag holds."}
    reversible: false
    undo:
      action: create_branch
      args:
        owner: ${parent.parent.name}
        repo: ${parent.name}
        name: ${target.name}
        commit: ${it.commit.id}
      note: >-
        Creates the branch again at the same commit, for as long as Gitea keeps that commit.
        Pull requests that were closed or retargeted stay so.
    cascade:
      - ${reads.change.body.lost.map(commit, "the commit " + commit)}
      - >-
        ${many(reads.?pulls.?items).filter(p, [p.head, p.base].exists(end, end.ref == target.name && end.repo_id == parent.it.id))
          .map(p, "pull request " + string(p.number) + " is closed or retargeted")}
    # The API's own delete has no precondition, and git's has.
    guard:
      value: ${target.version}
    request:
      path: *repository
      git:
        update:
          ref: refs/heads/${target.name}
          old: ${guard}
          new: '${"0000000000000000000000000000000000000000000000000000000000000000".substring(0, size(target.version))}'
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

  add_collaborator:
    description: Give a user who is not a collaborator access to a repository.
    create: collaborator
    by: name
    params:
      permission: { type: string, enum: [read, write, admin] }
      user_id: { type: integer, optional: true, description: "If given, the user must have this id." }
    reads:
      user:
        path: /users/${target.name}
    require:
      - check: ${args.?user_id.orValue(reads.user.body.id) == reads.user.body.id}
        message: that name belongs to another user now
    effect: Gives ${reads.user.body.login} ${args.permission} access to ${parent.it.full_name}.
    reversible: true
    undo:
      action: remove_collaborator
      args: { owner: "${parent.parent.name}", repo: "${parent.name}", id: "${reads.user.body.id}" }
      unchanged:
        read:
          path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}/permission
        when: ${body.permission == args.permission}
      note: Removes them again. What they have read or changed meanwhile is not taken back.
    cascade: none
    facts:
      user_id: ${reads.user.body.id}
    # Gitea takes the same request for a change of permission, and has no precondition for it.
    guard: none
    request:
      method: PUT
      path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}
      json:
        permission: ${args.permission}
    done: ${it.id == reads.user.body.id}

  remove_collaborator:
    description: Remove a collaborator from a repository.
    target: collaborator
    reads:
      access:
        path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}/permission
      teams:
        path: /repos/${parent.parent.name}/${parent.name}/teams
        # 405 means that a user owns the repository, so it has no teams.
        responses:
          - when: ${status in [403, 405]}
            then: accepted
    require: any
    effect: Removes ${target.name} from ${parent.it.full_name}. Access through a team is kept.
    reversible: false
    undo:
      # Gitea tells only the highest permission from any source, which must not be a team's.
      when: >-
        ${reads.access.body.permission == "read" || reads.teams.status == 405
          || reads.teams.status == 200 && !reads.teams.body.exists(t, t.permission == reads.access.body.permission)}
      action: add_collaborator
      args:
        owner: ${parent.parent.name}
        repo: ${parent.name}
        name: ${target.name}
        user_id: ${it.id}
        permission: ${reads.access.body.permission}
      note: >-
        Gives them ${reads.access.body.permission} access again. Their issue assignments and watches do not come back.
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
    rename: *as_number
    params:
      method: { type: string, enum: [merge, squash, rebase], default: merge }
    reads:
      change:
        when: ${it.state == "open"}
        path: *repository
        git:
          compare:
            old: *zeros
            new: ${target.version}
            base: '${it.merge_base != "" ? it.merge_base : it.base.sha}'
            watch: *ci
      checks:
        when: ${it.state == "open"}
        path: /repos/${parent.parent.name}/${parent.name}/commits/${target.version}/status
        query: *page
        items: ${many(body.?statuses)}
        next: *next
    require:
      - *is_open
    effect: >-
      Merges pull request ${target.id} (${it.head.label}) into ${it.base.ref} of ${parent.it.full_name},
      by ${args.method + "."
        + (reads.change.body.doubt != "" ? " ifmatch cannot tell what it holds: " + reads.change.body.doubt + "."
          : size(reads.change.body.watched) > 0 ? " This changes CI's own configuration." : "")}
    reversible: false
    cascade: [the issues that it closes, whatever a push to that branch sets off]
    facts:
      author: *author
      commits: ${reads.change.body.gained}
      files: ${reads.change.body.files}
    diff: ${reads.change.body.watched}
    notes:
      # Not a requirement, because it is also false for a while after each push to either branch.
      - '${it.mergeable ? [] : ["Gitea has found conflicts or is still checking, and refuses the merge while that lasts."]}'
      - >-
        ${size(reads.checks.items) == 0 ? ["No check has reported on it."]
          : reads.checks.items.all(check, check.status == "success") ? ["Every check has passed."]
          : reads.checks.items.filter(check, check.status != "success").map(check, "The check " + check.context + " says: " + check.status + ".")}
      - ${many(it.?html_url).map(url, "Its diff is at " + url + "/files")}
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
        - when: ${status == 405 && body.?message.orValue("") == "Please try again later"}
          then: throttled
          message: it is still checking for conflicts, or has found some; resolve any, and wait until get_pull_request says `mergeable`
    done: ${it.merged}
    result:
      commit: ${it.merge_commit_sha}

  git_ssh_prefixes:
    description: Say what the site's SSH addresses begin with, since its user and port vary.
    adapter: git
    read:
      path: /repos/search
      query: { limit: 1 }
    result: ${body.data.map(r, r.ssh_url.substring(0, size(r.ssh_url) - size(r.full_name + ".git")))}

  git_refs:
    description: List a repository's refs, in git's protocol.
    adapter: git
    get: repository
    rename: *as_repo
    params:
      prefixes: &words { type: list, items: string, allow_empty: true, default: [] }
      symrefs: &flag { type: boolean, default: false }
      peel: *flag
      unborn: *flag
    stream:
      path: /${parent.name}/${target.name}.git
      git:
        list_refs:
          prefixes: ${args.prefixes}
          symrefs: ${args.symrefs}
          peel: ${args.peel}
          unborn: ${args.unborn}

  git_fetch:
    description: Fetch a repository's objects, in git's protocol.
    adapter: git
    get: repository
    rename: *as_repo
    params:
      want: *words
      have: *words
      shallow: *words
      deepen: { type: integer, optional: true }
      deepen_since: { type: integer, optional: true }
      deepen_not: *words
      filter: { type: string, optional: true }
      flags: *words
    stream:
      path: /${parent.name}/${target.name}.git
      git:
        fetch:
          want: ${args.want}
          have: ${args.have}
          shallow: ${args.shallow}
          deepen: ${args.deepen}
          deepen_since: ${args.deepen_since}
          deepen_not: ${args.deepen_not}
          filter: ${args.filter}
          flags: ${args.flags}

  git_push:
    description: Create, move or delete branches and tags.
    adapter: git
    target: ref
    bulk: { max: 200, concurrency: 1 }
    params:
      old: { type: list, items: string, description: "What each of `names` must point to now, or zeros." }
      new: { type: list, items: string, description: "What each is to point to, or zeros to delete it." }
      pack: { type: file, optional: true }
    reads:
      change:
        path: *repository
        git:
          compare:
            old: ${it.hash}
            new: &new ${zip(args.names, args.new)[target.name]}
            base: ${it.default_hash}
            pack: ${args.pack}
            watch: *ci
      pulls:
        when: >-
          ${it.is_branch && !it.is_absent && (reads.change.body.deletes || !it.is_default)
            && parent.it.has_pull_requests && !parent.it.mirror}
        path: *pulls
        query: *open
        items: >-
          ${many(body).filter(p, (reads.change.body.deletes ? [p.head, p.base] : [p.head])
            .exists(end, end.ref == it.short_name && end.repo_id == parent.it.id))}
        next: { query: { page: "${page + 1}" }, while: "${size(many(body)) > 0}" }
      # Gitea keeps a scheduled merge after a push, and shows it nowhere but in the pull request's timeline.
      scheduling:
        when: ${!reads.change.body.deletes && size(many(reads.?pulls.?items)) == 1}
        path: /repos/${parent.parent.name}/${parent.name}/issues/${reads.pulls.items[0].number}/timeline
        query: *page
        items: ${many(body).filter(event, event.type in ["pull_scheduled_merge", "pull_cancel_scheduled_merge"])}
        # Gitea leaves a review's comments out after it has cut the pages, so an empty one may not be the last.
        next: { query: { page: "${page + 1}" }, while: "${size(many(body)) > 0 || page < 6}" }
      branch:
        when: ${it.is_branch && !it.is_absent && !(it.is_free && reads.change.body.only_adds)}
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(it.short_name)}
      # Only a repository's administrator may read its rules.
      rules:
        when: ${it.is_branch && !it.is_free && it.is_absent}
        path: /repos/${parent.parent.name}/${parent.name}/branch_protections
        responses:
          - when: ${status == 403}
            then: accepted
    require:
      - check: ${zip(args.names, args.old)[target.name] == it.hash}
        message: it is not where git last saw it; fetch, and push again
      - check: ${zip(args.names, args.new)[target.name] != it.hash}
        message: '${it.is_absent ? "it does not exist" : "it is there already"}'
      - check: ${count == 1 || !it.default_hash.matches("^0+$")}
        message: the repository is empty; push its default branch alone first
      - check: ${!(reads.change.body.deletes && it.is_branch && it.short_name == parent.it.default_branch)}
        message: it is the default branch
      - check: ${!(reads.change.body.deletes && it.is_branch && reads.branch.body.protected)}
        message: it is protected
    approval: >-
      ${reads.change.body.only_adds && size(reads.change.body.watched) == 0 && it.is_free && !it.is_default
        && !it.is_in_fork && size(many(reads.?pulls.?items)) <= 1
        && many(reads.?scheduling.?items).all(event, reads.scheduling.items.exists(cancel,
          cancel.type == "pull_cancel_scheduled_merge" && cancel.id >= event.id)) ? "none" : "person"}
    # A rule with braces or brackets is more than `matchesAny` can judge, so it counts for every new branch.
    grantable: >-
      ${reads.change.body.only_adds && size(reads.change.body.watched) == 0 && it.is_branch && !it.is_default
        && !it.is_in_fork && size(many(reads.?pulls.?items)) <= 1
        && many(reads.?scheduling.?items).all(event, reads.scheduling.items.exists(cancel,
          cancel.type == "pull_cancel_scheduled_merge" && cancel.id >= event.id))
        && (it.is_free || !(it.is_absent
          ? reads.rules.status != 200 || many(reads.rules.body).exists(r,
            r.rule_name.matches(r"[{\[\\]") || matchesAny(it.short_name.lowerAscii(), [r.rule_name.lowerAscii()]))
          : reads.branch.body.protected))}
    effect: >-
      ${(reads.change.body.deletes ? "Deletes" : it.is_absent ? "Creates" : !it.is_branch ? "Moves"
          : reads.change.body.only_adds ? "Adds commits to" : reads.change.body.doubt != "" ? "Replaces" : "Force-pushes")
        + (!it.is_branch ? " the tag " : it.is_default ? " the default branch " : " the branch ")
        + it.short_name + " of " + parent.it.full_name + "."
        + (size(reads.change.body.watched) == 0 ? ""
          : it.is_absent ? " CI's own configuration there differs from the default branch's."
          : " This changes CI's own configuration.")
        + (reads.change.body.doubt != ""
          ? " ifmatch cannot tell whether this loses commits or changes CI: " + reads.change.body.doubt + "."
          : reads.change.body.deletes && size(reads.change.body.lost) == 0 ? " No commit is lost." : "")}
    reversible: true
    undo:
      when: ${!(it.is_absent && it.is_branch && it.is_default)}
      action: git_push
      args:
        owner: ${parent.parent.name}
        repo: ${parent.name}
        names: ["${target.name}"]
        old: [*new]
        new: ["${it.hash}"]
      note: >-
        ${it.is_absent ? "Deletes it again." : "Puts it back at " + it.hash.substring(0, 10) + ", while Gitea keeps that commit."}
        What the push set off is not taken back.
    cascade:
      - ${reads.change.body.lost.map(commit, it.short_name + " loses the commit " + commit)}
      - '${reads.change.body.deletes && !it.is_branch ? ["the release of " + it.short_name + ", if there is one, becomes a draft"] : []}'
      - >-
        ${reads.change.body.deletes ? many(reads.?pulls.?items).map(p, "pull request " + string(p.number) + " is closed or retargeted")
          : many(reads.?scheduling.?items).all(event, reads.scheduling.items.exists(cancel,
            cancel.type == "pull_cancel_scheduled_merge" && cancel.id >= event.id)) ? []
          : ["pull request " + string(reads.pulls.items[0].number) + " is scheduled to merge, and so takes this into "
            + reads.pulls.items[0].base.ref]}
    notes:
      - '${it.is_in_fork ? ["It is in a fork, and ifmatch cannot tell whether a pull request elsewhere merges it by itself."] : []}'
      - >-
        ${!reads.change.body.deletes && size(many(reads.?pulls.?items)) > 1
          ? ["Several pull requests come from it, and ifmatch cannot tell whether one is scheduled to merge."] : []}
      - '${reads.?rules.?status.orValue(200) != 200 ? ["The token may not read whether a protection rule covers this name."] : []}'
    facts:
      at: '${size(reads.change.body.gained) == 0 ? optional.ofNonZeroValue(reads.change.body.tip) : optional.none()}'
      commits: ${reads.change.body.gained}
      files: ${reads.change.body.files}
    diff: ${reads.change.body.watched}
    guard:
      value: ${target.version}
    request:
      path: *repository
      git:
        update: { ref: "${target.name}", old: "${guard}", new: *new, pack: "${args.pack}" }
    done:
      when: ${it.hash == zip(args.names, args.new)[target.name]}
      within: 30s
    result:
      messages: ${body.messages}
