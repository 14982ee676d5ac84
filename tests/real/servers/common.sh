# shellcheck shell=bash
# Sourced by each launcher, which is run as `NAME DIR PORT`. A launcher installs its server if the
# cache lacks it, starts it on loopback (on PORT and at most seven ports above), waits until it
# answers, and writes its address and credentials to DIR/env. `stop DIR` ends it. With INSTALL_ONLY set, it
# starts nothing, so that the server can be started later where there is no network.
set -euo pipefail

if [ $# -ne 2 ]; then
  echo "usage: $0 DIR PORT" >&2
  exit 2
fi
servers=$(cd "$(dirname "$0")" && pwd)
cache=${IFMATCH_TEST_CACHE:-$HOME/.cache/ifmatch-tests}
export PORT=$2
mkdir -p "$1" "$cache"
cd "$1"
if [ -n "$(ls -A)" ]; then
  echo "$1 is not empty; name a new folder" >&2
  exit 2
fi
chmod 700 .
touch pids
trap 'if [ ! -e env ]; then tail -n 20 ./*.log >&2 || true; "$servers/stop" .; fi' EXIT

random() { openssl rand -hex 16; }

ask() { curl --fail --silent --show-error --noproxy '*' --max-time 20 "$@"; }

# from_conda FOLDER PACKAGE...: installs into the cache and onto PATH. The marker is written last,
# so that an install which broke off is made again.
from_conda() {
  local prefix=$cache/$1
  shift
  if [ ! -e "$prefix/installed" ]; then
    flock -o "$cache/conda.lock" micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
    touch "$prefix/installed"
  fi
  PATH=$prefix/bin:$PATH
}

# from_npm FOLDER PACKAGE...: installs into the cache, and links ./node_modules to it.
from_npm() {
  local prefix=$cache/$1
  shift
  if [ ! -e "$prefix/installed" ]; then
    npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel error "$@" >&2
    touch "$prefix/installed"
  fi
  ln -s "$prefix/node_modules" node_modules
}

# Makes ca.crt, and tls.crt and tls.key for 127.0.0.1.
make_certificates() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  "${new[@]}" -subj /CN=ifmatch-tests -keyout ca.key -out ca.crt
  "${new[@]}" -subj /CN=server -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1
} 2>openssl.log

# start LABEL COMMAND...
start() {
  [ -z "${INSTALL_ONLY:-}" ] || { touch env && exit; }
  "${@:2}" </dev/null >"$1.log" 2>&1 &
  echo $! >>pids
}

# until_it_answers COMMAND...
until_it_answers() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    if ! xargs kill -0 <pids 2>/dev/null || [ $SECONDS -gt $deadline ]; then
      echo "$(basename "$0") did not come up on port $PORT" >&2
      exit 1
    fi
    sleep 0.3
  done
}

# publish NAME=VALUE...
publish() {
  local pair
  for pair; do echo "${pair%%=*}='${pair#*=}'"; done >./env
}
