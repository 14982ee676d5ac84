#!/bin/sh
# Calls one operation with curl and jq, and confirms it once a person has approved.
#
#   ifmatch run -- examples/call.sh SERVICE.ACTION '{"name": "staging"}'
set -eu
operation=${1:?name an operation}
args=${2:-"{}"}

# The token goes in on standard input, since anyone can read a command line.
call() {
  curl --silent --show-error --header @- --header 'Content-Type: application/json' \
    --data "$1" "$IFMATCH_URL/v1/operations/$operation" <<END
Authorization: Bearer $IFMATCH_SESSION
END
}
field() { printf '%s' "$answer" | jq --raw-output "$1"; }

answer=$(call "$(jq --null-input --argjson args "$args" '{$args}')")
if [ "$(field .summary.approval)" = person ]; then
  field '"\(.summary.effect) Approve it at \(.approval_url)"' >&2
  code=$(field .confirm)
  # The same call with the code waits for the decision. A different code would be a new card.
  while [ "$(field .confirm)" = "$code" ]; do
    answer=$(call "$(jq --null-input --argjson args "$args" --arg confirm "$code" '{$args, $confirm, wait: 30}')")
  done
fi
field .
[ "$(field .status)" = succeeded ]
