# Put policies in ./policies, and each secret below in ./secrets, readable by user 65532.
services:
  ifmatch:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 90s
    ports:
      - 127.0.0.1:7411:7411
      - 127.0.0.1:7412:7412
    volumes:
      - state:/var/lib/ifmatch
      - ./ifmatch.yaml:/etc/ifmatch/ifmatch.yaml:ro
      - ./policies:/etc/ifmatch/policies:ro
    secrets: [passphrase, github, agent-token, approver-token]

volumes:
  state: {}

secrets:
  passphrase: { file: ./secrets/passphrase }
  github: { file: ./secrets/github }
  agent-token: { file: ./secrets/agent-token }
  approver-token: { file: ./secrets/approver-token }
