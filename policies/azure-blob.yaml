# yaml-language-server: $schema=policy.schema.json
version: 1
service: azure-blob
description: Blobs in an Azure storage account

settings:
  # The account's address, such as https://ACCOUNT.blob.core.windows.net.
  url: "https://account.invalid"
  # The tenant's token endpoint, such as https://login.microsoftonline.com/TENANT/oauth2/v2.0/token.
  token_url: "https://login.invalid/token"
  # The containers that agents may work in.
  containers: []
  # A PEM file with the account's certificate authority, unless the system trusts it.
  ca_file: ""

base_url: ${settings.url}
ca_file: ${settings.ca_file}
auth:
  type: oauth2
  secret: azure-blob
  token_url: ${settings.token_url}
  grant: client_credentials
  client_auth: form
  form:
    scope: https://storage.azure.com/.default
headers:
  x-ms-version: "2024-11-04"
format: xml
request_id: x-ms-request-id

resources:
  container:
    allow: ${settings.containers}
    read:
      method: HEAD
      path: /${name}
      query: { restype: container }
      it:
        name: ${name}
    is: path
    id: none
    name: ${it.name}

  blob:
    parent:
      resource: container
      arg: container
      proof: path
    read:
      method: HEAD
      path: /${parent.name}/${segments(name)}
      it:
        name: ${name}
        type: ${headers["x-ms-blob-type"]}
        bytes: ${int(headers["content-length"])}
        modified: ${headers["last-modified"]}
        lease: ${headers[?"x-ms-lease-status"]}
    list:
      path: /${parent.name}
      query: { restype: container, comp: list }
      # An empty element is empty text.
      items: &blobs >-
        ${(type(body.EnumerationResults.Blobs) == string ? [] : many(body.EnumerationResults.Blobs.?Blob))
          .map(b, {"name": b.Name, "type": b.Properties.BlobType, "bytes": int(b.Properties["Content-Length"]),
            "modified": b.Properties["Last-Modified"]})}
      next:
        query:
          marker: ${body.EnumerationResults.NextMarker}
        while: ${body.EnumerationResults.NextMarker != ""}
    is: ${it.type in ["BlockBlob", "AppendBlob", "PageBlob"]}
    id: none
    name: ${it.name}
    # New on every write, even of the same bytes.
    version: ${headers.etag}
    state: ${it.bytes} bytes

actions:
  list_blobs:
    description: List one page of a container's blobs.
    get: container
    rename: { name: container }
    params:
      prefix: { type: string, optional: true }
      page: { type: string, optional: true, description: The `next_page` of the call before. }
    reads:
      page:
        path: /${target.name}
        query:
          restype: container
          comp: list
          maxresults: 1000
          prefix: ${args.prefix}
          marker: ${args.page}
        items: *blobs
    result:
      blobs: ${reads.page.items}
      next_page: ${optional.ofNonZeroValue(reads.page.body.EnumerationResults.NextMarker)}

  select_blobs:
    description: Find every blob whose name begins with a prefix, for delete_blobs.
    select: blob
    params:
      prefix: { type: string }
    narrow:
      query:
        prefix: ${args.prefix}
    where: ${it.name.startsWith(args.prefix)}

  delete_blob:
    description: Delete one blob. One that has snapshots is refused.
    target: blob
    require: &unleased
      - check: ${it.?lease.orValue("") != "locked"}
        message: someone holds a lease on it
    effect: Deletes ${target.name} from the container ${parent.name}. Without soft delete or versioning, it is lost for good.
    reversible: false
    cascade: none
    guard: if-match
    request: &delete
      method: DELETE
      path: /${parent.name}/${segments(target.name)}
      # A lease also gives 412.
      responses:
        - when: ${headers[?"x-ms-error-code"].orValue("").startsWith("Lease")}
          then: refused
        - when: ${status == 404}
          then: gone
    done: gone

  delete_blobs:
    description: Delete a fixed set of blobs.
    target: blob
    bulk: { max: 10000, concurrency: 8 }
    require: *unleased
    effect: Deletes these blobs from the container ${parent.name}. Without soft delete or versioning, they are lost for good.
    reversible: false
    cascade: none
    guard: if-match
    request: *delete
    done: gone
