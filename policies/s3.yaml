# yaml-language-server: $schema=policy.schema.json
version: 1
service: s3
description: Objects in Amazon S3, or in a store that imitates it

settings:
  # The store's address, without a bucket. Leave it empty for AWS.
  url: ""
  # The buckets' region.
  region: "us-east-1"
  # The buckets that agents may work in.
  buckets: []
  # The id of the AWS account that must own the buckets. Leave it empty to check no owner.
  account_id: ""
  # Whether this store, if it is not AWS, claims to refuse a DELETE with a stale If-Match. Only `policy prove` shows it.
  enforces_if_match: false
  # A PEM file with the store's certificate authority, unless the system trusts it.
  ca_file: ""

base_url: '${settings.url != "" ? settings.url : "https://s3." + settings.region + ".amazonaws.com"}'
ca_file: ${settings.ca_file}
auth:
  type: aws-sigv4
  secret: s3
  region: ${settings.region}
  signing_name: s3
headers:
  x-amz-expected-bucket-owner: &owner ${optional.ofNonZeroValue(settings.account_id)}
format: xml
request_id: x-amz-request-id
responses:
  - when: ${status == 503 && body.?Error.?Code.orValue("") == "SlowDown"}
    then: throttled
  - when: >-
      ${status in [301, 307, 400]
        && headers[?"x-amz-bucket-region"].or(body.?Error.?Region).orValue("") != ""
        && headers[?"x-amz-bucket-region"].or(body.?Error.?Region).value() != settings.region}
    then: refused
    message: >-
      the bucket is in the region ${headers[?"x-amz-bucket-region"].or(body.?Error.?Region).value()}, and the policy
      says ${settings.region}; an operator must correct the setting `region`

resources:
  bucket:
    allow: ${settings.buckets}
    # Not a HEAD, which a key that is confined to a prefix may not make, and whose errors say nothing.
    read:
      path: /${name}
      query: { versioning: "" }
      # A key that may not ask, or a store with no such call, leaves it to each object's read to show access.
      responses:
        - when: ${status in [405, 501] || status == 403 && body.?Error.?Code.orValue("AccessDenied") == "AccessDenied"}
          then: accepted
      it:
        name: ${name}
        # MinIO can exempt some keys from versioning.
        versioning: >-
          ${status != 200 || !has(body.VersioningConfiguration) ? "unknown"
            : body.VersioningConfiguration == "" ? "off"
            : has(body.VersioningConfiguration.ExcludedPrefixes) ? "unknown"
            : body.VersioningConfiguration.?Status.orValue("off").lowerAscii()}
    is: path
    id: none
    name: ${it.name}
    state: '${settings.account_id == "" ? "its owner is not checked" : "its owner is expected to be " + settings.account_id}'

  object:
    parent:
      resource: bucket
      arg: bucket
      proof: path
    read:
      method: HEAD
      path: /${parent.name}/${segmentsWithEmpty(name)}
      responses:
        - when: ${status == 403}
          then: refused
          message: >-
            the credential may not read this key${settings.account_id == "" ? "" : ", or the bucket's owner is not " + settings.account_id}
      it:
        # SeaweedFS answers for a folder that has no marker, with an ETag of no parts. That is not the key.
        key: >-
          ${name.endsWith("/") && headers[?"etag"].orValue("").endsWith('-0"') ? "the folder " + name : name}
        bytes: ${int(headers["content-length"])}
        modified: ${headers["last-modified"]}
        version_id: ${headers[?"x-amz-version-id"]}
        media_type: ${headers[?"content-type"]}
        sha256: ${headers[?"x-amz-meta-sha256"]}
        store: ${headers[?"server"]}
        # What a delete or an overwrite leaves. MinIO keeps no versions of a folder marker.
        fate: >-
          ${headers[?"x-amz-version-id"].orValue("null") != "null"
            ? "What it holds now stays as an earlier version." + (parent.it.versioning == "enabled" ? ""
              : parent.it.versioning == "suspended" ? " But versioning is suspended, so its null version, if it has one, is lost for good."
              : " The bucket's versioning could not be told: if it is suspended, any null version is lost for good.")
            : parent.it.versioning == "enabled" && !name.endsWith("/") ? "What it holds now stays as an earlier version."
            : parent.it.versioning == "suspended" ? "Versioning is suspended and this is the null version, so what it holds now is lost for good."
            : parent.it.versioning in ["off", "disabled"] ? "The bucket keeps no versions, so what it holds now is lost for good."
            : "Whether the bucket keeps a version of it could not be told, so what it holds now may be lost for good."}
    list:
      path: /${parent.name}
      # XML cannot carry every key, so they come percent-encoded.
      query: { list-type: 2, encoding-type: url }
      items: &objects >-
        ${many(body.ListBucketResult.?Contents).map(o, {"bytes": int(o.Size), "modified": o.LastModified,
          "key": has(body.ListBucketResult.EncodingType) ? urlDecode(o.Key) : o.Key})}
      next:
        query:
          continuation-token: ${body.ListBucketResult.NextContinuationToken}
        while: ${body.ListBucketResult.IsTruncated != "false"}
    is: path
    id: none
    name: ${it.key}
    version: ${headers.etag}
    state: ${it.bytes} bytes

actions:
  list_objects:
    description: List one page of the objects and folders directly under a prefix.
    get: bucket
    rename: { name: bucket }
    params:
      prefix: { type: string, optional: true, allow_empty: true }
      page: { type: string, optional: true, description: The `next_page` of the call before. }
    reads:
      page:
        path: /${target.name}
        query:
          list-type: 2
          encoding-type: url
          delimiter: /
          prefix: ${args.prefix}
          continuation-token: ${args.page}
        items: *objects
    result:
      objects: ${reads.page.items}
      folders: >-
        ${many(reads.page.body.ListBucketResult.?CommonPrefixes)
          .map(p, has(reads.page.body.ListBucketResult.EncodingType) ? urlDecode(p.Prefix) : p.Prefix)}
      next_page: ${reads.page.body.ListBucketResult.?NextContinuationToken}

  get_object:
    description: Read an object's size, date and ETag, without its contents.
    get: object
    result:
      name: ${target.name}
      version: ${target.version}
      bytes: ${it.bytes}
      modified: ${it.modified}

  download_object:
    description: Read an object's contents.
    get: object
    stream:
      path: /${parent.name}/${segments(target.name)}
      headers:
        If-Match: ${target.version}

  put_object:
    description: Write an object, whether or not there is one already. Its name is its whole key.
    target: object
    params:
      content: { type: file }
      media_type:
        type: string
        optional: true
        description: By default an object keeps the one that it has.
        enum: [application/octet-stream, application/json, application/pdf, application/xml, application/zip,
          image/jpeg, image/png, image/svg+xml, text/css, text/csv, text/html, text/javascript, text/plain]
    reads:
      old:
        when: ${it.bytes <= 65536 && args.content.bytes <= 65536}
        path: /${parent.name}/${segments(target.name)}
        format: text
        headers:
          If-Match: ${target.version}
      # Some stores drop a doubled or final slash, or read a backslash as one, and would reach another key than the card names.
      twin: &twin
        when: ${target.name.matches("//|/$|\\\\")}
        method: HEAD
        path: /${parent.name}/${segments(target.name.replace("\\", "/").split("/").filter(part, part != "").join("/"))}
        responses:
          - when: ${status in [403, 404]}
            then: accepted
    require:
      - &is_itself
        check: >-
          ${reads.?twin.?status.orValue(404) != 200
            || reads.twin.headers.etag != target.version || reads.twin.headers["last-modified"] != it.modified}
        message: the store takes it for the key with plain, single slashes; give that one
    effect: Overwrites ${target.name} in the bucket ${parent.name}. ${it.fate}
    reversible: false
    undo:
      # A version called "null" may be replaced, one request copies 5 GiB at most, and SeaweedFS
      # refuses to copy a version onto its own key.
      when: &is_restorable >-
        ${it.?version_id.orValue("null") != "null" && it.bytes <= 5368709120
          && !it.?store.orValue("").startsWith("SeaweedFS")}
      action: restore_object
      args: &this_version { bucket: "${parent.name}", name: "${target.name}", version_id: "${it.version_id}" }
      # `done` looks only at metadata, which a later write may have kept.
      unchanged: &same_etag ${headers.etag == answer.headers.etag}
      note: &copied_back >-
        Copies the version that is there now back, with its metadata and tags, for as long as the bucket keeps it.
        The copy is a new version, with the bucket's default storage class, encryption and access rights.
    cascade: &metadata [its metadata and tags]
    facts: &upload
      # The ETag follows the contents, so these tell the same bytes uploaded again from the original.
      modified: ${it.modified}
      version_id: ${it.?version_id}
    edits:
      bytes: { before: "${it.bytes}", after: "${args.content.bytes}" }
    diff:
      before: '${it.bytes == 0 ? optional.of("") : reads.?old.?body}'
      after: ${args.content}
    guard: if-match
    request:
      method: PUT
      path: /${parent.name}/${segments(target.name)}
      # After a lost answer, this tells our write from anyone else's.
      headers: &digest
        x-amz-meta-sha256: ${args.content.sha256}
      body: ${args.content}
      media_type: ${args.?media_type.or(it.?media_type).orValue("application/octet-stream")}
      # Another write or a delete won the race.
      responses: &lost_race
        - when: ${status in [404, 409]}
          then: stale
    done: &written ${it.?sha256.orValue("") == args.content.sha256}
    if_missing:
      require: any
      effect: Creates ${target.name} in the bucket ${parent.name}.
      reversible: true
      # Up to 100 MiB, since storage costs money.
      grantable: ${args.content.bytes <= 104857600 && parent.it.versioning in ["enabled", "off", "disabled"]}
      undo:
        action: delete_object
        args: &itself { bucket: "${parent.name}", name: "${target.name}" }
        unchanged: *same_etag
        note: Deletes the object again.
      # A key that seems absent may have a null version under a delete marker.
      cascade: &hidden_null_version >-
        ${parent.it.versioning == "suspended" ? ["any null version that a delete marker hides, since versioning is suspended"]
          : parent.it.versioning == "unknown" ? ["any null version that a delete marker hides, if versioning is suspended, which could not be told"]
          : []}
      diff: { before: "", after: "${args.content}" }
      guard: if-none-match
      request:
        method: PUT
        path: /${parent.name}/${segments(target.name)}
        headers: *digest
        body: ${args.content}
        media_type: ${args.?media_type.orValue("application/octet-stream")}
      done: *written

  copy_object:
    description: Copy the object `name` to the key `to` in the same bucket, whether or not there is one already.
    target: object
    rename: { name: to }
    source: { name: name }
    reads: { twin: *twin }
    require:
      - *is_itself
      - check: ${source.name != target.name}
        message: it would be copied onto itself
      - &plain_source
        check: ${!source.name.matches("//|/$")}
        message: a key with a doubled or final slash cannot be copied
    effect: Overwrites ${target.name} in the bucket ${parent.name} with a copy of ${source.name}. ${it.fate}
    reversible: false
    undo: &restore { when: *is_restorable, action: restore_object, args: *this_version, note: *copied_back }
    cascade: *metadata
    facts: *upload
    edits:
      bytes: { before: "${it.bytes}", after: "${source.it.bytes}" }
    guard:
      headers:
        If-Match: ${target.version}
        x-amz-copy-source-if-match: ${source.version}
      enforced: &is_aws ${settings.url == ""}
    request: &copy
      method: PUT
      path: /${parent.name}/${segments(target.name)}
      headers:
        x-amz-copy-source: /${pathEncode(parent.name + "/" + source.name)}
        x-amz-source-expected-bucket-owner: *owner
      responses: &copy_answers
        # A copy that fails part-way has answered 200 already.
        - when: ${status == 200 && has(body.Error)}
          then: lost
        - when: ${status in [404, 409]}
          then: stale
    # A copy of an object that was uploaded in parts gets an ETag of its own, which only the answer tells.
    done: &copied >-
      ${headers.etag == source.version
        || headers.etag.replace('"', '') == answer.body.CopyObjectResult.ETag.replace('"', '')}
    if_missing:
      require: [*plain_source]
      effect: Creates ${target.name} in the bucket ${parent.name}, as a copy of ${source.name}.
      reversible: true
      # Only on AWS: MinIO ignores this guard, so a copy could overwrite what has just been written.
      grantable: ${source.it.bytes <= 104857600 && settings.url == "" && parent.it.versioning in ["enabled", "off", "disabled"]}
      undo: &delete_again { action: delete_object, args: *itself, note: Deletes the object again. }
      cascade: *hidden_null_version
      guard:
        headers:
          If-None-Match: "*"
          x-amz-copy-source-if-match: ${source.version}
        enforced: *is_aws
      request: *copy
      done: *copied

  # Not grantable: it can bring back what someone deleted so that it could not be read.
  restore_object:
    description: Make a copy of an object's earlier version the current one, whether or not the object was deleted.
    target: object
    params:
      version_id: { type: string, max: 1024 }
    # A header holds no argument, so the key and the version are taken from the store's own list.
    reads: &version
      version:
        path: /${parent.name}
        query: { versions: "", encoding-type: url, prefix: "${target.name}" }
        items: >-
          ${many(body.ListVersionsResult.?Version).map(v, {"id": v.VersionId, "etag": v.ETag, "bytes": int(v.Size),
              "modified": v.LastModified, "key": has(body.ListVersionsResult.EncodingType) ? urlDecode(v.Key) : v.Key})
            .filter(v, v.key == target.name && v.id == args.version_id)}
        # The key itself sorts before all that begin with it.
        next:
          query:
            key-marker: ${target.name}
            version-id-marker: ${body.ListVersionsResult.NextVersionIdMarker}
          while: >-
            ${body.ListVersionsResult.IsTruncated != "false" && size(items) == 0
              && target.name == (has(body.ListVersionsResult.EncodingType)
                ? urlDecode(body.ListVersionsResult.NextKeyMarker) : body.ListVersionsResult.NextKeyMarker)}
    require:
      - &is_kept
        check: ${size(reads.version.items) == 1}
        message: the bucket has no such version of it
      - check: ${it.?version_id.orValue("null") != args.version_id}
        message: that version is the current one
    effect: Overwrites ${target.name} in the bucket ${parent.name} with its version of ${reads.version.items[0].modified}. ${it.fate}
    reversible: false
    undo: *restore
    cascade: *metadata
    facts: *upload
    edits:
      bytes: { before: "${it.bytes}", after: "${reads.version.items[0].bytes}" }
    guard:
      headers:
        If-Match: ${target.version}
      enforced: *is_aws
    request: &copy_version
      method: PUT
      path: /${parent.name}/${segmentsWithEmpty(target.name)}
      headers:
        x-amz-copy-source: /${pathEncode(parent.name + "/" + reads.version.items[0].key)}?versionId=${pathEncode(reads.version.items[0].id)}
        x-amz-source-expected-bucket-owner: *owner
      responses: *copy_answers
    done: &restored >-
      ${headers.etag.replace('"', '') == reads.version.items[0].etag.replace('"', '')
        || headers.etag.replace('"', '') == answer.body.CopyObjectResult.ETag.replace('"', '')}
    if_missing:
      reads: *version
      require: [*is_kept]
      effect: Brings ${target.name} back to the bucket ${parent.name}, from its version of ${reads.version.items[0].modified}.
      reversible: true
      undo: *delete_again
      cascade: *hidden_null_version
      facts:
        bytes: ${reads.version.items[0].bytes}
      guard:
        headers:
          If-None-Match: "*"
        enforced: *is_aws
      request: *copy_version
      done: *restored

  select_objects:
    description: >-
      Find every object whose key begins with a prefix, for delete_objects. A key that cannot be deleted here, since it
      begins with a slash or has a `.` or `..` segment, is left out.
    select: object
    params:
      prefix: { type: string }
    narrow:
      query:
        prefix: ${args.prefix}
    where: ${it.key.startsWith(args.prefix) && !it.key.matches("^/|(^|[/\\\\])[.][.]?([/\\\\]|$)")}

  delete_object:
    description: Delete one object. Its name is its whole key.
    target: object
    reads: { twin: *twin }
    require: [*is_itself]
    effect: Deletes ${target.name} from the bucket ${parent.name}. ${it.fate}
    reversible: false
    undo: *restore
    cascade: none
    facts: *upload
    guard: &if_match
      headers:
        If-Match: ${target.version}
      enforced: >-
        ${settings.enforces_if_match || settings.url == ""
          || settings.url.matches("^https://s3(-fips)?([.]dualstack)?([.][a-z0-9-]+)?[.]amazonaws[.]com$")}
    request: &delete
      method: DELETE
      path: /${parent.name}/${segmentsWithEmpty(target.name)}
      responses: *lost_race
    done: gone

  delete_objects:
    description: Delete a fixed set of objects.
    target: object
    bulk: { max: 10000, concurrency: 8 }
    reads: { twin: *twin }
    require: [*is_itself]
    effect: Deletes these objects from the bucket ${parent.name}. ${it.fate.replace("it holds", "each holds").replace("of it", "of each")}
    reversible: false
    undo: *restore
    cascade: none
    facts: *upload
    guard: *if_match
    request: *delete
    done: gone
