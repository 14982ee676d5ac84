# Within the container. Compose publishes both ports on the host's loopback only.
listen: 0.0.0.0:7411
operator_listen: 0.0.0.0:7412
dangerously_allow_plain_http: true
public_url: http://localhost:7412
json_logs: true
passphrase_file: /run/secrets/passphrase
policies: policies

secrets:
  github:
    origins: [https://api.github.com, https://github.com]
    file: /run/secrets/github
agents:
  assistant:
    allow: [github.*]
    token_file: /run/secrets/agent-token
approvers:
  oncall:
    token_file: /run/secrets/approver-token
