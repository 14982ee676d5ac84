# Samples for `ifmatch policy drill`, cut down to the fields that the policy reads.
settings:
  url: http://127.0.0.1:1/api/v3
  owners: [acme]

reads:
  GET /users/acme:
    body: { id: 9001, login: acme, type: Organization }
  GET /repos/acme/shop:
    body:
      id: 4242
      node_id: R_kgDOshop
      name: shop
      full_name: acme/shop
      owner: { id: 9001, login: acme }
      url: https://api.example.com/repos/acme/shop
      clone_url: https://example.com/acme/shop.git
      private: true
      default_branch: main
      forks_count: 0
      open_issues_count: 1
  GET /repos/acme/shop/branches/fix/cart:
    body: &branch
      name: fix/cart
      protected: false
      commit: { sha: 5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a, url: "https://api.example.com/repos/acme/shop/commits/5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a" }
  GET /repos/acme/shop/pulls/7:
    body: &pull
      id: 88112
      number: 7
      title: Fix the cart
      state: open
      merged: false
      mergeable: true
      user: { login: dana }
      head: { label: "acme:fix/cart", ref: fix/cart, sha: 5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a }
      base: { ref: main, sha: 77aa00bb11cc22dd77aa00bb11cc22dd77aa00bb, repo: { id: 4242 } }
  GET /repos/acme/shop/releases/40:
    body: &release
      id: 40
      tag_name: v1.0
      name: First
      draft: false
      url: https://api.example.com/repos/acme/shop/releases/40
      assets: [{ name: shop.tar.gz }]
  GET /repos/acme/shop/branches: { body: [*branch] }
  GET /repos/acme/shop/pulls?head=acme:fix/cart: { body: [*pull] }
  GET /repos/acme/shop/pulls?base=fix/cart: { body: [] }
  GET /repos/acme/shop/releases: { body: [*release] }
  GET /repos/acme/shop/collaborators: { body: [{ id: 5, login: dana, role_name: write }] }
  GET /repos/acme/shop/branches/main:
    body: { name: main, commit: { sha: 77aa00bb11cc22dd77aa00bb11cc22dd77aa00bb } }
  GET /repos/acme/shop/issues/3:
    body:
      id: 108
      number: 3
      title: Slow search
      state: open
      user: { login: dana }
      repository_url: https://api.example.com/repos/acme/shop
  GET /repos/acme/shop/issues/comments/90:
    body:
      id: 90
      body: Seen again
      updated_at: "2026-01-01T00:00:00Z"
      user: { login: dana }
      html_url: https://example.com/acme/shop/issues/3#issuecomment-90
      issue_url: https://api.example.com/repos/acme/shop/issues/3
  GET /repos/acme/shop/releases/tags/v1.0: { status: 404 }
  POST /acme/shop.git/git-upload-pack list_refs:
    body:
      refs:
        refs/heads/fix/cart: 5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a
        refs/heads/main: 77aa00bb11cc22dd77aa00bb11cc22dd77aa00bb
  POST /acme/shop.git/git-upload-pack compare:
    body: { doubt: "", deletes: false, only_adds: true, tip: "", gained: [9e8d7c6b5a Round the tax], lost: [], files: [], watched: [] }

actions:
  create_issue:
    args: { owner: acme, repo: shop, title: Slow cart, body: It takes a minute. }
    reads:
      GET /repos/acme/shop/issues/8: { status: 404 }
    answer: { status: 201, body: &opened { id: 113, number: 8 } }
    after:
      GET /repos/acme/shop/issues/8: { status: 200, body: *opened }
    cases:
      - name: issues are switched off
        reads:
          GET /repos/acme/shop: { body: { has_issues: false } }
        expect: requirement_failed
      - name: the repository is made public after the approval
        later:
          GET /repos/acme/shop: { body: { private: false } }
        expect: stale
      - name: the repository is archived
        reads:
          GET /repos/acme/shop: { body: { archived: true } }
        expect: requirement_failed

  comment:
    args: { owner: acme, repo: shop, number: 3, body: Mended. }
    reads:
      GET /repos/acme/shop/issues/comments/91: { status: 404 }
    answer: { status: 201, body: { id: 91 } }
    after:
      GET /repos/acme/shop/issues/comments/91: { status: 200, body: { id: 91 } }

  create_pull_request:
    args: { owner: acme, repo: shop, title: Fix the cart, head: fix/cart, base: main }
    reads:
      GET /repos/acme/shop/pulls/8: { status: 404 }
    answer: { status: 201, body: *opened }
    after:
      GET /repos/acme/shop/pulls/8: { status: 200, body: *opened }
    cases:
      - name: a fork of an owner that is not allowed
        args: { head: "other:main" }
        expect: requirement_failed
      - name: pull requests are switched off
        reads:
          GET /repos/acme/shop: { body: { has_pull_requests: false } }
        expect: requirement_failed

  close_issue:
    args: { owner: acme, repo: shop, number: 3 }
    after:
      GET /repos/acme/shop/issues/3: { body: { state: closed } }
    cases:
      - name: a pull request
        reads:
          GET /repos/acme/shop/issues/3: { body: { pull_request: { merged_at: null } } }
        expect: requirement_failed

  close_pull_request:
    args: { owner: acme, repo: shop, number: 7 }
    after:
      GET /repos/acme/shop/pulls/7: { body: { state: closed } }

  delete_comment:
    args: { owner: acme, repo: shop, id: 90 }

  delete_repo:
    args: { owner: acme, name: shop }

  create_branch:
    args: { owner: acme, repo: shop, name: fix/tax, commit: 5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a }
    reads:
      GET /repos/acme/shop/branches/fix/tax: { status: 404 }
      GET /repos/acme/shop/git/commits/5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a: { body: { message: Round the tax } }
    answer: { body: { ok: true } }
    after:
      GET /repos/acme/shop/branches/fix/tax:
        status: 200
        body:
          name: fix/tax
          protected: false
          commit: { sha: 5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a, url: "https://api.example.com/repos/acme/shop/commits/5c1f0e7a" }

  delete_branch:
    args: { owner: acme, repo: shop, name: fix/cart }
    request: POST /acme/shop.git/git-receive-pack "refs/heads/fix/cart" "old":"5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a"
    answer: { body: { ok: true } }
    cases:
      - name: a protected branch
        reads:
          GET /repos/acme/shop/branches/fix/cart: { body: { protected: true } }
        expect: requirement_failed

  delete_release:
    args: { owner: acme, repo: shop, id: 40 }

  add_collaborator:
    args: { owner: acme, repo: shop, name: erin, permission: read }
    reads:
      GET /users/erin: { body: { id: 6, login: erin } }
    answer: { status: 204 }
    after:
      GET /repos/acme/shop/collaborators:
        body: [{ id: 5, login: dana, role_name: write }, { id: 6, login: erin, role_name: read }]
    cases:
      - name: the name has gone to another user
        args: { user_id: 4 }
        expect: requirement_failed

  remove_collaborator:
    args: { owner: acme, repo: shop, name: dana }
    request: DELETE /repos/acme/shop/collaborators/dana

  merge_pull_request:
    args: { owner: acme, repo: shop, number: 7 }
    reads:
      GET /repos/acme/shop/rules/branches/main: { body: [] }
      POST /graphql isMergeQueueEnabled: { body: { data: { repository: { pullRequest: { isMergeQueueEnabled: false } } } } }
    after:
      GET /repos/acme/shop/pulls/7: { body: { merged: true, state: closed, merge_commit_sha: 9e8d7c6b } }
    cases:
      - name: a ruleset asks for a merge queue
        reads:
          GET /repos/acme/shop/rules/branches/main: { body: [{ type: merge_queue }] }
        expect: requirement_failed
      - name: an older protection rule asks for a merge queue
        reads:
          POST /graphql isMergeQueueEnabled: { body: { data: { repository: { pullRequest: { isMergeQueueEnabled: true } } } } }
        expect: requirement_failed
      - name: it is part of a stack
        reads:
          GET /repos/acme/shop/pulls/7: { body: { stack: { position: 2 } } }
        expect: requirement_failed

  git_push:
    args:
      owner: acme
      repo: shop
      names: [refs/heads/fix/cart]
      old: [5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a]
      new: [9e8d7c6b5a4f30219e8d7c6b5a4f30219e8d7c6b]
    request: POST /acme/shop.git/git-receive-pack "refs/heads/fix/cart" "old":"5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a"
    answer: { body: { ok: true, messages: "" } }
    after:
      POST /acme/shop.git/git-upload-pack list_refs:
        body: { refs: { refs/heads/fix/cart: 9e8d7c6b5a4f30219e8d7c6b5a4f30219e8d7c6b } }
    cases:
      - name: a ref that is neither a branch nor a tag
        args: { names: [refs/for/main] }
        expect: target_not_allowed
      - name: git saw another commit
        args: { old: [77aa00bb11cc22dd77aa00bb11cc22dd77aa00bb] }
        expect: requirement_failed
      - name: the default branch is deleted
        args: { new: ["0000000000000000000000000000000000000000"] }
        reads:
          GET /repos/acme/shop: { body: { default_branch: fix/cart } }
          POST /acme/shop.git/git-upload-pack compare: { body: { deletes: true, only_adds: false } }
        expect: requirement_failed
      - name: a protected branch is deleted
        args: { new: [&zeros "0000000000000000000000000000000000000000"] }
        reads:
          GET /repos/acme/shop/branches/fix/cart: { body: { protected: true } }
          POST /acme/shop.git/git-upload-pack compare: { body: { deletes: true, only_adds: false } }
        expect: requirement_failed
      - name: several refs before there is a default branch
        args:
          names: [refs/heads/fix/cart, refs/tags/v9]
          old: [5c1f0e7a9b3d44625c1f0e7a9b3d44625c1f0e7a, *zeros]
          new: [9e8d7c6b5a4f30219e8d7c6b5a4f30219e8d7c6b, 9e8d7c6b5a4f30219e8d7c6b5a4f30219e8d7c6b]
        reads:
          GET /repos/acme/shop: { body: { default_branch: unborn } }
        expect: requirement_failed
