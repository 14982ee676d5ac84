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
  # Whether you have seen this store, if it is not AWS, refuse a DELETE with a stale If-Match. MinIO does not.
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
format: xml
request_id: x-amz-request-id
responses:
  - when: ${status == 503 && body.?Error.?Code.orValue("") == "SlowDown"}
    then: throttled

resources:
  bucket:
    allow: ${settings.buckets}
    read:
      method: HEAD
      path: /${name}
      it:
        name: ${name}
    is: path
    id: none
    name: ${it.name}

  object:
    parent:
      resource: bucket
      arg: bucket
      proof: path
    read:
      method: HEAD
      path: /${parent.name}/${segments(name)}
      it:
        key: ${name}
        bytes: ${int(headers["content-length"])}
        modified: ${headers["last-modified"]}
        version_id: ${headers[?"x-amz-version-id"]}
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
      prefix: { type: string, optional: true }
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

  select_objects:
    description: Find every object whose key begins with a prefix, for delete_objects. Folder markers are left out.
    select: object
    params:
      prefix: { type: string }
    narrow:
      query:
        prefix: ${args.prefix}
    where: ${it.key.startsWith(args.prefix) && !it.key.endsWith("/")}

  delete_object:
    description: Delete one object. Its name is its whole key.
    target: object
    require: any
    effect: Deletes ${target.name} from the bucket ${parent.name}. Unless the bucket keeps versions, it is lost for good.
    reversible: false
    cascade: none
    # The ETag follows the contents, so these tell the same bytes uploaded again from the original.
    facts: &upload
      modified: ${it.modified}
      version_id: ${it.?version_id}
    guard: &if_match
      headers:
        If-Match: ${target.version}
      enforced: >-
        ${settings.enforces_if_match || settings.url == ""
          || settings.url.matches("^https://s3(-fips)?([.]dualstack)?([.][a-z0-9-]+)?[.]amazonaws[.]com$")}
    request: &delete
      method: DELETE
      path: /${parent.name}/${segments(target.name)}
      # Another write or delete won the race.
      responses:
        - when: ${status in [404, 409]}
          then: stale
    done: gone

  delete_objects:
    description: Delete a fixed set of objects.
    target: object
    bulk: { max: 10000, concurrency: 8 }
    require: any
    effect: Deletes these objects from the bucket ${parent.name}. Unless it keeps versions, they are lost for good.
    reversible: false
    cascade: none
    facts: *upload
    guard: *if_match
    request: *delete
    done: gone
