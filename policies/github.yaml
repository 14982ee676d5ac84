# yaml-language-server: $schema=policy.schema.json
version: 1
service: github
description: Git, repositories, files, branches, issues, pull requests, releases and collaborators

settings:
  # The API's address.
  url: "https://api.github.com"
  # The users and organisations whose repositories agents may work on.
  owners: []
  # Branches to push to with no card, such as agent/*. Whatever CI runs on those branches runs the agent's code.
  push_freely: []

base_url: ${settings.url}
# api.github.com has its repositories at github.com, and an Enterprise Server's /api/v3 at its root.
git_url: ${settings.url.replace("://api.", "://").replace("/api/v3", "")}
auth:
  type: bearer
  secret: github
headers:
  Accept: application/vnd.github+json
  X-GitHub-Api-Version: "2022-11-28"
request_id: X-GitHub-Request-Id
# Every answer has a reset time, which counts only when no requests remain. For any other limit, GitHub asks for a minute.
retry_after: >-
  ${headers[?"x-ratelimit-remaining"].orValue("") == "0" ? int(headers["x-ratelimit-reset"]) - int(now)
    : status in [403, 429] || type(body) == map && has(body.errors) && status == 200 ? 60 : null}
responses:
  # A secondary limit may show only in the message.
  - &throttled
    when: >-
      ${status == 403 && ("retry-after" in headers || headers[?"x-ratelimit-remaining"].orValue("") == "0"
        || many(body.?message).exists(said, said.matches("(?i)rate limit|abuse detection")))}
    then: throttled

resources:
  owner:
    allow: ${settings.owners}
    read:
      path: /users/${name}
    is: ${it.type in ["User", "Organization"]}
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
      # GitHub answers 404 for whatever the token may not see.
      responses: &hidden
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
      proof: ${it.commit.url.startsWith(parent.it.url + "/")}
    read:
      path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(name)}
      # A branch that was renamed redirects, and so does a `master` that does not exist.
      responses:
        - when: ${status == 301}
          then: gone
    is: ${has(it.protected)}
    id: none
    name: ${it.name}
    version: ${it.commit.sha}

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
      responses: *hidden
    list:
      path: /repos/${parent.parent.name}/${parent.name}/releases
      query: &page { per_page: 100 }
      responses: &newest_only
        - when: ${status == 422 && body.?message.orValue("").startsWith("Only the first")}
          then: accepted
      items: &releases '${status == 422 ? [] : body}'
      next: link
    # The list ends after 1,000, and this route knows no drafts.
    read_by_name:
      path: /repos/${parent.parent.name}/${parent.name}/releases/tags/${name}
    is: ${has(it.tag_name)}
    id: ${it.id}
    # A draft may have no tag, and no tag has a space.
    name: '${it.tag_name in ["", null] ? "draft " + string(it.id) : it.tag_name}'
    state: '${it.draft ? "draft" : "published"}'

  # Found in the direct list, because the read of one also counts access through the organisation.
  collaborator:
    parent:
      resource: repository
      arg: repo
      proof: path
    list:
      path: /repos/${parent.parent.name}/${parent.name}/collaborators
      query: &direct { affiliation: direct, per_page: 100 }
      items: ${body}
      next: link
    is: ${has(it.role_name)}
    id: ${it.id}
    name: ${it.login}
    state: ${it.role_name}
    ignore_case: true

  pull_request:
    parent:
      resource: repository
      arg: repo
      proof: ${string(it.base.repo.id) == parent.id}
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
      proof: ${it.repository_url == parent.it.url}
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
      proof: ${it.issue_url.startsWith(parent.it.url + "/")}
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
      # No one REST route lists the private repositories of both users and organisations.
      all:
        path: /graphql
        graphql: |
          query($owner: String!, $after: String) {
            repositoryOwner(login: $owner) {
              repositories(first: 100, after: $after, ownerAffiliations: OWNER) {
                nodes { name description isPrivate isArchived pushedAt }
                pageInfo { hasNextPage endCursor }
              }
            }
          }
        variables:
          owner: ${target.name}
        responses:
          - &graphql_throttled
            when: ${many(body.?errors).exists(e, e.?type.orValue("") in ["RATE_LIMIT", "RATE_LIMITED"])}
            then: throttled
        items: ${body.data.repositoryOwner.repositories.nodes}
        next:
          variables:
            after: ${body.data.repositoryOwner.repositories.pageInfo.endCursor}
          while: ${body.data.repositoryOwner.repositories.pageInfo.hasNextPage}
    result: ${reads.all.items}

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
      all: &branches { path: "/repos/${parent.name}/${target.name}/branches", query: *page, items: "${body}", next: link }
    result: '${reads.all.items.map(b, {"name": b.name, "commit": b.commit.sha, "protected": b.protected})}'

  list_releases:
    description: List a repository's releases. A release's name here is its tag.
    get: repository
    rename: *as_repo
    reads:
      all:
        path: /repos/${parent.name}/${target.name}/releases
        query: *page
        responses: *newest_only
        items: *releases
        next: link
    result: >-
      ${reads.all.items.map(r, {"id": string(r.id), "name": r.tag_name, "title": r.name, "draft": r.draft})
        + (reads.all.status == 422 ? [{"note": "GitHub lists no more. An older release can still be named by its tag."}] : [])}

  list_collaborators:
    description: List a repository's direct collaborators.
    get: repository
    rename: *as_repo
    reads:
      all: { path: "/repos/${parent.name}/${target.name}/collaborators", query: *direct, items: "${body}", next: link }
    result: '${reads.all.items.map(u, {"id": string(u.id), "name": u.login, "role": u.?role_name})}'

  list_pull_requests:
    description: List a repository's open pull requests.
    get: repository
    rename: *as_repo
    reads:
      all:
        when: ${it.?has_pull_requests.orValue(true)}
        path: /repos/${parent.name}/${target.name}/pulls
        query: { state: open, per_page: 100 }
        items: ${body}
        next: link
    result: >-
      ${many(reads.?all.?items).map(p, {"number": p.number, "title": p.title, "from": p.head.label,
        "into": p.base.ref, "commit": p.head.sha})}

  get_file:
    description: >-
      Read a text file of up to 1 MiB, or list a directory's first 1,000 entries. Use git for more, or for binary files.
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
        when: ${it.?has_issues.orValue(true)}
        path: /repos/${parent.name}/${target.name}/issues
        query: { state: "${args.state}", per_page: 100 }
        items: ${body.filter(i, !has(i.pull_request))}
        next: link
    result: >-
      ${many(reads.?all.?items).map(i, {"number": i.number, "title": i.title, "state": i.state,
        "author": i.user == null ? "ghost" : i.user.login, "labels": many(i.?labels).map(l, l.name),
        "comments": i.?comments, "updated": i.?updated_at})}

  get_issue:
    description: Read an issue with its comments. Given a pull request's number, it reads that one's comments.
    get: issue
    rename: &as_number { id: number, name: title }
    reads:
      comments:
        path: /repos/${parent.parent.name}/${parent.name}/issues/${target.id}/comments
        query: *page
        items: ${body}
        next: link
    result:
      number: ${it.number}
      title: ${it.title}
      state: ${it.state}
      author: &author '${it.user == null ? "ghost" : it.user.login}'
      labels: ${many(it.?labels).map(l, l.name)}
      body: ${it.?body}
      url: ${it.?html_url}
      comments: >-
        ${reads.comments.items.map(c, {"id": string(c.id), "author": c.user == null ? "ghost" : c.user.login,
          "created": c.?created_at, "body": c.?body})}

  get_pull_request:
    description: Read a pull request, with its diff and checks. `get_issue` has its comments.
    get: pull_request
    rename: *as_number
    reads:
      # The diff as one document is refused beyond 300 files.
      files:
        path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}/files
        query: *page
        items: ${body}
        next: link
      runs:
        path: /repos/${parent.parent.name}/${parent.name}/commits/${it.head.sha}/check-runs
        query: *page
        responses: &if_visible
          - *throttled
          - when: ${status in [403, 404]}
            then: accepted
        items: ${many(body.?check_runs)}
        next: link
      statuses:
        path: /repos/${parent.parent.name}/${parent.name}/commits/${it.head.sha}/status
        query: *page
        responses: *if_visible
        items: ${many(body.?statuses)}
        next: link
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
      checks: >-
        ${reads.runs.items.map(r, {"name": r.name, "state": r.conclusion == null ? r.status : r.conclusion, "url": r.?html_url})
          + reads.statuses.items.map(s, {"name": s.context, "state": s.state, "url": s.?target_url})}
      files: >-
        ${reads.files.items.map(f, {"path": f.filename, "status": f.?status, "added": f.?additions, "removed": f.?deletions})}
      diff: >-
        ${reads.files.items.map(f, "--- a/" + f.?previous_filename.orValue(f.filename) + "\n+++ b/" + f.filename + "\n"
          + f.?patch.orValue("(no patch: it is binary, too large or only renamed)") + "\n").join("")}
      notes: >-
        ${(reads.runs.status == 200 ? [] : ["The token may not read check runs, so `checks` has none of them."])
          + (reads.statuses.status == 200 ? [] : ["The token may not read commit statuses, so `checks` has none of them."])
          + (it.?changed_files.orValue(0) > size(reads.files.items) ? ["GitHub lists only the first 3,000 files."] : [])}

  create_issue:
    description: Open an issue.
    create: issue
    by: none
    params:
      title: &title { type: string, pattern: '(?s).*\S.*', max: 255 }
      body: &body { type: text, max: 65536, optional: true }
    require:
      - check: ${parent.it.?has_issues.orValue(true)}
        message: the repository has issues switched off
      - &not_archived
        check: ${!parent.it.?archived.orValue(false)}
        message: the repository is archived
    effect: >-
      Opens an issue in the ${parent.it.private ? "private" : "public"} repository ${parent.it.full_name}: "${args.title}"
    reversible: true
    # An internal repository is `private` too, and is open to a whole enterprise.
    # Bots take such lines as `/deploy` and `@bot merge` for commands.
    grantable: >-
      ${parent.it.private && parent.it.?visibility.orValue("private") == "private"
        && !args.?body.orValue("").matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")}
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
    # By its id, since GitHub may trim or respell the text.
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
      ${parent.it.private && parent.it.?visibility.orValue("private") == "private" && !args.body.matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")}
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
        # Any other `url` is a gateway to the API, which may not carry git.
        when: &has_git ${settings.url.contains("://api.") || settings.url.contains("/api/v3")}
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(args.base)}
        responses: &no_branch
          - when: ${status in [301, 404]}
            then: refused
            message: there is no such branch; push it first
      head:
        when: ${has(reads.base) && !args.head.contains(":")}
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(args.head)}
        responses: *no_branch
      change:
        when: ${has(reads.head)}
        path: *repository
        git:
          compare:
            old: &zeros "0000000000000000000000000000000000000000"
            new: ${reads.head.body.commit.sha}
            base: ${reads.base.body.commit.sha}
            # CI's own configuration.
            watch: &ci [.gitea/workflows, .gitea/actions, .github/workflows, .github/actions, .forgejo/workflows,
              .forgejo/actions, .gitlab-ci.yml, .circleci, .buildkite, .woodpecker*, .drone.*, .travis.yml, .cirrus.*,
              .semaphore, .tekton, .teamcity, Jenkinsfile*, azure-pipelines.y*ml, bitbucket-pipelines.yml,
              appveyor.yml, .appveyor.yml, cloudbuild.*, buildspec.y*ml, codemagic.yaml]
    require:
      - check: ${parent.it.?has_pull_requests.orValue(true)}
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
          : !has(reads.change) ? " Without git, ifmatch cannot tell whether it changes CI."
          : reads.change.body.doubt != "" ? " ifmatch cannot tell whether it changes CI: " + reads.change.body.doubt + "."
          : size(reads.change.body.watched) > 0 ? " CI's own configuration there differs from that of " + args.base + "." : "")}
    reversible: true
    # CI runs a pull request by the configuration in its head, often with the repository's secrets.
    grantable: >-
      ${parent.it.private && parent.it.?visibility.orValue("private") == "private"
        && !args.?body.orValue("").matches(r"(?mi)^\s*([/@]\w|(atlantis|bors|digger|terraform|terrateam)\s)")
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
        # Its own `message` is only "Validation Failed".
        - when: ${status == 422}
          then: refused
          message: ${body.errors.map(e, e.?message.orValue(e.?field.orValue("a field") + " is " + e.code)).join("; ")}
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
    grantable: ${parent.it.private && parent.it.?visibility.orValue("private") == "private"}
    cascade: *notifies
    facts: &by_whom
      author: *author
    guard: none
    request:
      method: PATCH
      path: /repos/${parent.parent.name}/${parent.name}/issues/${target.id}
      json: { state: closed }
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
    description: Delete a repository.
    target: repository
    reads:
      branches: *branches
    require: any
    effect: Deletes the repository ${it.full_name}. GitHub can restore some repositories for 90 days; do not count on it.
    reversible: false
    cascade:
      - '${it.private && it.forks_count > 0 ? ["its " + string(it.forks_count) + " private forks"] : []}'
      - all issues and pull requests (${it.open_issues_count} are open)
      - its tags, releases, wiki, secrets and team permissions
      - ${reads.branches.items.map(b, "branch " + b.name + " at " + b.commit.sha.substring(0, 10))}
    alternative: Archive it, which makes it read-only.
    # GitHub deletes by name only, and has no conditional write here.
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.name}/${target.name}
      # The repository has moved, and nothing was done.
      responses:
        - when: ${status in [301, 307]}
          then: stale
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
      default:
        when: *has_git
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(parent.it.default_branch)}
      change:
        when: *has_git
        path: *repository
        git:
          compare: { old: *zeros, new: "${args.commit}", base: "${reads.default.body.commit.sha}", watch: *ci }
    require: any
    effect: >-
      Creates the branch ${target.name} of ${parent.it.full_name}, at ${args.commit + "."
        + (!has(reads.change) ? " Without git, ifmatch cannot tell whether this changes CI."
          : reads.change.body.doubt != "" ? " ifmatch cannot tell whether this changes CI: " + reads.change.body.doubt + "."
          : size(reads.change.body.watched) > 0 ? " CI's own configuration there differs from the default branch's." : "")}
    reversible: true
    undo:
      action: delete_branch
      args: { owner: "${parent.parent.name}", repo: "${parent.name}", name: "${target.name}" }
      note: Deletes the branch again. What its creation set off is not taken back.
    cascade: [whatever a push to that branch sets off]
    facts:
      subject: ${reads.commit.body.message.split("\n")[0]}
      commits: ${reads.?change.?body.?gained}
      files: ${reads.?change.?body.?files}
    diff: ${many(reads.?change.?body.?watched)}
    guard: conflict
    # Through git, so that a denial of the same push holds here too.
    request:
      - when: *has_git
        path: *repository
        git:
          update: { ref: "refs/heads/${target.name}", old: *zeros, new: "${args.commit}" }
      - method: POST
        path: /repos/${parent.parent.name}/${parent.name}/git/refs
        json:
          ref: refs/heads/${target.name}
          sha: ${args.commit}
        responses:
          - when: ${status == 422 && body.?message.orValue("") == "Reference already exists"}
            then: stale
    done: ${it.commit.sha == args.commit}

  delete_branch:
    description: Delete a branch that is neither the default nor protected, only if it is still at the approved commit.
    target: branch
    reads:
      from:
        when: &has_pulls ${parent.it.?has_pull_requests.orValue(true)}
        path: &pulls /repos/${parent.parent.name}/${parent.name}/pulls
        query: { state: open, head: "${parent.parent.name}:${target.name}", per_page: 100 }
        items: ${body}
        next: link
      into:
        when: *has_pulls
        path: *pulls
        query: { state: open, base: "${target.name}", per_page: 100 }
        items: ${body}
        next: link
      refs:
        when: *has_git
        path: *repository
        git:
          list_refs: { prefixes: [refs/heads/, refs/tags/] }
      change:
        when: *has_git
        path: *repository
        git:
          compare:
            old: ${target.version}
            new: *zeros
            base: *zeros
            kept: >-
              ${reads.refs.body.refs.filter(ref, ref != "refs/heads/" + target.name).map(ref, reads.refs.body.refs[ref])}
      ahead:
        when: ${!has(reads.change)}
        path: /repos/${parent.parent.name}/${parent.name}/compare/${segments(parent.it.default_branch)}...${target.version}
        # The two have no history in common.
        responses:
          - when: ${status == 404}
            then: accepted
    require:
      - check: ${target.name != parent.it.default_branch}
        message: it is the default branch
      - check: ${!it.protected}
        message: it is protected
    effect: >-
      Deletes the branch ${target.name} of ${parent.it.full_name}.
      ${has(reads.ahead) ? (
          reads.ahead.status != 200 ? "GitHub cannot compare it with the default branch, so all its commits may be lost."
          : reads.ahead.body.ahead_by == 0 ? "No commit is lost."
          : "The default branch lacks " + string(reads.ahead.body.ahead_by) + " of its commits.")
        : reads.change.body.doubt != "" ? "ifmatch cannot tell which commits are lost: " + reads.change.body.doubt + "."
        : size(reads.change.body.lost) == 0 ? "No commit is lost." : "It has commits that no other branch or tag holds."}
    reversible: false
    undo:
      action: create_branch
      args:
        owner: ${parent.parent.name}
        repo: ${parent.name}
        name: ${target.name}
        commit: ${it.commit.sha}
      note: >-
        Creates the branch again at the same commit, for as long as GitHub keeps that commit.
        Pull requests that were closed or retargeted stay so.
    cascade:
      - ${many(reads.?change.?body.?lost).map(commit, "the commit " + commit)}
      - >-
        ${many(reads.?ahead.?body.?commits).reverse()
          .map(c, "the commit " + c.sha.substring(0, 10) + " " + c.commit.message.split("\n")[0])}
      - >-
        ${(many(reads.?from.?items) + many(reads.?into.?items))
          .map(p, "pull request " + string(p.number) + " is closed or retargeted")}
    # REST's delete has no precondition.
    guard:
      value: ${target.version}
    request:
      - when: *has_git
        path: *repository
        git:
          update: { ref: "refs/heads/${target.name}", old: "${guard}", new: *zeros }
      # An error here may leave the outcome `unknown`.
      - path: /graphql
        graphql: |
          mutation($repository: ID!, $ref: GitRefname!, $before: GitObjectID!) {
            updateRefs(input: {
              repositoryId: $repository
              refUpdates: [{ name: $ref, beforeOid: $before, afterOid: "0000000000000000000000000000000000000000", force: true }]
            }) { clientMutationId }
          }
        variables:
          repository: ${parent.it.node_id}
          ref: refs/heads/${target.name}
          before: ${guard}
        responses:
          - when: ${many(body.?errors).exists(e, e.?type.orValue("") == "STALE_DATA")}
            then: stale
          - *graphql_throttled
          - when: >-
              ${many(body.?errors).exists(e,
                e.?type.orValue("") in ["FORBIDDEN", "INSUFFICIENT_SCOPES", "NOT_FOUND", "UNPROCESSABLE"])}
            then: refused
    done: gone

  delete_release:
    description: Permanently delete a release, given its id or, as name, its tag. The tag is kept.
    target: release
    require: any
    effect: Permanently deletes the release ${target.name} of ${parent.it.full_name}. Its tag is kept.
    reversible: false
    cascade: ${it.assets.map(a, "asset " + a.name)}
    facts:
      title: ${it.name}
    guard: none
    request:
      method: DELETE
      path: /repos/${parent.parent.name}/${parent.name}/releases/${target.id}
    done: gone

  add_collaborator:
    description: Invite a user who is not a direct collaborator to a repository. A member of its organisation gets access at once.
    create: collaborator
    by: name
    params:
      permission: { type: string, enum: [read, triage, write, maintain, admin] }
      user_id: { type: integer, optional: true, description: "If given, the user must have this id." }
    reads:
      user:
        path: /users/${target.name}
    require:
      - check: ${args.?user_id.orValue(reads.user.body.id) == reads.user.body.id}
        message: that name belongs to another user now
      - check: ${parent.parent.it.type == "Organization" || args.permission == "write"}
        message: a collaborator on a user's own repository always has write access
    effect: >-
      Invites ${reads.user.body.login} to ${parent.it.full_name}, with ${args.permission} access.
      A member of its organisation gets that at once.
    reversible: true
    cascade: none
    facts:
      user_id: ${reads.user.body.id}
    notes: [An outside collaborator on a private repository may take a paid seat.]
    # GitHub takes the same request for a change of role, and has no precondition for it.
    guard: none
    request:
      method: PUT
      path: /repos/${parent.parent.name}/${parent.name}/collaborators/${target.name}
      json:
        permission: '${{"read": "pull", "write": "push"}[?args.permission].orValue(args.permission)}'
    # 201 is an invitation, and 204 is access.
    done:
      read:
        path: '/repos/${parent.parent.name}/${parent.name}/${answer.status == 201 ? "invitations" : "collaborators"}'
        query:
          affiliation: '${answer.status == 201 ? optional.none() : optional.of("direct")}'
          per_page: 100
        items: ${body}
        next: link
      when: >-
        ${items.exists(i, answer.status == 201 ? i.invitee.id == reads.user.body.id && i.permissions == args.permission
          : i.id == reads.user.body.id)}

  remove_collaborator:
    description: Remove a direct collaborator from a repository.
    target: collaborator
    reads:
      outside:
        when: ${parent.parent.it.type == "Organization"}
        path: /repos/${parent.parent.name}/${parent.name}/collaborators
        query: { affiliation: outside, per_page: 100 }
        items: ${body}
        next: link
    require: any
    effect: Removes ${target.name} from ${parent.it.full_name}. Access through the organisation is kept.
    reversible: false
    undo:
      # GitHub tells only the highest role from any source, and a member's may be a team's or the organisation's.
      when: ${it.role_name == "read" || parent.parent.it.type == "User" || reads.outside.items.exists(u, u.id == it.id)}
      action: add_collaborator
      args:
        owner: ${parent.parent.name}
        repo: ${parent.name}
        name: ${target.name}
        user_id: ${it.id}
        permission: ${it.role_name}
      note: >-
        Invites them again, with ${it.role_name} access. Unless they are a member of the organisation, they have none
        until they accept. Their fork and their issue assignments do not come back.
    cascade:
      - '${parent.it.private ? ["their fork of this repository"] : []}'
      - their issue assignments and pending invitations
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
      rules:
        path: /repos/${parent.parent.name}/${parent.name}/rules/branches/${segments(it.base.ref)}
        query: *page
        responses: *if_visible
        items: '${status == 200 ? body : []}'
        next: link
      # Only GraphQL tells of a queue that an older protection rule asks for. An Enterprise Server has it at another path.
      queue:
        when: *has_git
        path: /graphql
        graphql: |
          query($owner: String!, $repo: String!, $number: Int!) {
            repository(owner: $owner, name: $repo) { pullRequest(number: $number) { isMergeQueueEnabled } }
          }
        variables: { owner: "${parent.parent.name}", repo: "${parent.name}", number: "${it.number}" }
        responses:
          - *graphql_throttled
          - when: ${status == 404}
            then: accepted
      change:
        when: >-
          ${has(reads.queue) && it.state == "open"
            && !many(reads.queue.?body.?data).exists(data, data.repository.pullRequest.isMergeQueueEnabled)}
        path: *repository
        git:
          compare: { old: *zeros, new: "${target.version}", base: "${it.base.sha}" }
    require:
      - *is_open
      - check: ${size(many(it.?stack)) == 0}
        message: it is part of a stack, which this route cannot merge; a person must merge it on GitHub
      - check: >-
          ${!reads.rules.items.exists(rule, rule.type == "merge_queue")
            && !many(reads.?queue.?body.?data).exists(data, data.repository.pullRequest.isMergeQueueEnabled)}
        message: its base has a merge queue, which this route cannot join; a person must queue it on GitHub
      # Null while GitHub works it out, and then the merge itself decides.
      - check: ${it.mergeable != false && !it.?draft.orValue(false)}
        message: it has conflicts or is a draft
    effect: >-
      Merges pull request ${target.id} (${it.head.label == null ? it.head.ref + " of a deleted fork" : it.head.label})
      into ${it.base.ref} of ${parent.it.full_name}, by ${args.method}.
    reversible: false
    cascade:
      - the issues that it closes
      - whatever a push to that branch sets off
      - '${parent.it.?delete_branch_on_merge.orValue(false) ? ["the branch " + it.head.ref] : []}'
    facts:
      author: *author
      commits: ${reads.?change.?body.?gained}
      files: ${reads.?change.?body.?files}
    notes:
      - ${many(reads.?change.?body.?doubt).filter(doubt, doubt != "").map(doubt, "ifmatch cannot tell what it holds, since " + doubt + ".")}
      - >-
        ${{"clean": [], "has_hooks": [], "unstable": ["A check has failed or is still running."],
          "blocked": ["A required check or review is missing. An administrator's token may merge it all the same."]}
          [?it.?mergeable_state.orValue("")].orValue(["GitHub does not say whether its checks have passed."])}
      - ${many(it.?html_url).map(url, "Its diff is at " + url + "/files")}
    guard:
      json:
        sha: ${target.version}
    request:
      method: PUT
      path: /repos/${parent.parent.name}/${parent.name}/pulls/${target.id}/merge
      json:
        merge_method: ${args.method}
      responses:
        - when: ${status == 409}
          then: stale
    done: ${it.merged}
    result:
      commit: ${it.merge_commit_sha}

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
      from:
        when: ${it.is_branch && !it.is_absent && parent.it.?has_pull_requests.orValue(true)}
        path: *pulls
        query: { state: open, head: "${parent.parent.name}:${it.short_name}", per_page: 100 }
        items: ${body}
        next: link
      into:
        when: ${reads.change.body.deletes && has(reads.from)}
        path: *pulls
        query: { state: open, base: "${it.short_name}", per_page: 100 }
        items: ${body}
        next: link
      branch:
        when: ${it.is_branch && !it.is_absent && !(it.is_free && reads.change.body.only_adds)}
        path: /repos/${parent.parent.name}/${parent.name}/branches/${segments(it.short_name)}
      # 403 means that the repository's plan has no rules.
      rules:
        when: ${it.is_branch && !it.is_free && it.is_absent}
        path: /repos/${parent.parent.name}/${parent.name}/rules/branches/${segments(it.short_name)}
        query: { per_page: 1 }
        responses:
          - *throttled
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
    # Auto-merge stays on when someone with write access pushes, so the commits would reach the pull request's base.
    approval: >-
      ${reads.change.body.only_adds && size(reads.change.body.watched) == 0 && it.is_free && !it.is_default
        && !it.is_in_fork && many(reads.?from.?items).all(p, p.?auto_merge.orValue(null) == null) ? "none" : "person"}
    grantable: >-
      ${reads.change.body.only_adds && size(reads.change.body.watched) == 0 && it.is_branch && !it.is_default
        && !it.is_in_fork && many(reads.?from.?items).all(p, p.?auto_merge.orValue(null) == null)
        && (it.is_free || !(it.is_absent ? reads.rules.status == 200 && size(reads.rules.body) > 0 : reads.branch.body.protected))}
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
        ${it.is_absent ? "Deletes it again." : "Puts it back at " + it.hash.substring(0, 10) + ", while GitHub keeps that commit."}
        What the push set off is not taken back.
    cascade:
      - ${reads.change.body.lost.map(commit, it.short_name + " loses the commit " + commit)}
      - '${reads.change.body.deletes && !it.is_branch ? ["the release of " + it.short_name + ", if there is one, becomes a draft"] : []}'
      - >-
        ${reads.change.body.deletes
          ? (many(reads.?from.?items) + many(reads.?into.?items)).map(p, "pull request " + string(p.number) + " is closed or retargeted")
          : many(reads.?from.?items).filter(p, p.?auto_merge.orValue(null) != null)
            .map(p, "pull request " + string(p.number) + " has auto-merge on, and so takes this into " + p.base.ref)}
    notes: '${it.is_in_fork ? ["It is in a fork, and ifmatch cannot tell whether a pull request elsewhere merges it by itself."] : []}'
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
