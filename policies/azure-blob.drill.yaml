# Samples for `ifmatch policy drill`, cut down to the fields that the policy reads.
settings:
  url: http://127.0.0.1:1
  containers: [reports]

reads:
  HEAD /reports?restype=container: {}
  HEAD /reports/2025/may.csv:
    headers:
      etag: '"0x8DDA0E2"'
      x-ms-blob-type: BlockBlob
      content-length: 812
      last-modified: Sun, 01 Jun 2025 08:00:00 GMT

actions:
  delete_blob:
    args: { container: reports, name: 2025/may.csv }
    answer: { status: 202 }
    cases:
      - name: a leased blob
        reads:
          HEAD /reports/2025/may.csv: { headers: { x-ms-lease-status: locked } }
        expect: requirement_failed

  delete_blobs:
    args: { container: reports, names: [2025/may.csv] }
    answer: { status: 202 }
