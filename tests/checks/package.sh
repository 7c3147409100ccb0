#!/usr/bin/env bash
# Installs warmfront from `cargo package`'s output and from a git URL, and sends a request through each binary
# outside the checkout.
#
#     tests/checks/package.sh SIMULATOR
set -euo pipefail
simulator=$(realpath "$1")
cd "$(dirname "$0")/../.."
checkout=$PWD
scratch=$(mktemp -d)
started=()
# A proxy writes to its state folder until it has exited.
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT

# Unoptimised, and on the checkout's dependencies, so that it takes a minute rather than ten.
export CARGO_TARGET_DIR=$checkout/target
cargo package --locked --no-verify --allow-dirty --quiet
tar -xzf target/package/warmfront-*.crate -C "$scratch"
cargo install --locked --debug --quiet --root "$scratch/from-package" --path "$scratch"/warmfront-*/
# No package is named, so this fails if Cargo finds a second one with binaries in the repository.
cargo install --locked --debug --quiet --root "$scratch/from-git" --git "file://$checkout"

# Starts a server, and sets `url` to the first one that it prints.
start() {
  "$@" >"$scratch/output" &
  started+=($!)
  for _ in $(seq 100); do
    url=$(grep -om1 'http://127.0.0.1:[0-9]*' "$scratch/output") && return
    sleep 0.1
  done
  return 1
}

cd "$scratch"
start "$simulator"
provider=$url
for source in from-package from-git; do
  rm output
  start "$source/bin/warmfront" --listen 127.0.0.1:0 --admin 127.0.0.1:0 --state "$source/state" --upstream "anthropic=$provider"
  admin=$(grep -o 'http://127.0.0.1:[0-9]*' output | sed -n 2p)
  curl -fsS --noproxy '*' -o reply "$url/v1/messages" -H 'x-api-key: made-up' -H 'anthropic-version: 2023-06-01' \
    --json '{"model":"claude-sonnet-5-5","max_tokens":99,"messages":[{"role":"user","content":"Hello"}]}'
  curl -fsS --noproxy '*' -o page "$admin/" -o metrics "$admin/metrics"
  grep -qE '^warmfront_cost_dollars_total.* 0\.0*[1-9]' metrics
  echo "$source: a request was served and priced"
done
