# shellcheck shell=bash
# Sourced by the checks, which run as root in the virtual machine of `run`, in the folder of the packages.
set -euo pipefail
[[ -e /run/out/command ]] || { echo "start this through tests/install/run" >&2 && exit 2; }
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# guide HEADING: prints a script of the blocks of commands under that heading of the guide.
guide() {
  local commands
  commands=$(awk -v heading="$1" '/^#+ / && !inside { wanted = substr($0, index($0, " ") + 1) == heading }
    /^```/ { inside = !inside; next } wanted && inside' "$here/../../docs/installing.md")
  echo "set -e -o pipefail; ${commands:-echo the guide has no commands under $1; false}"
}

# expect WHAT PATTERN TEXT
expect() {
  [[ $3 =~ $2 ]] || { printf 'FAIL %s; the output was:\n%s\n' "$1" "$3" && exit 1; }
  echo "ok   $1"
}

await() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "FAIL gave up waiting for: $*" && exit 1; }
    sleep 0.5
  done
}

install_packages() {
  # Container images keep manuals from being installed. Indexing those, and reading apt's lists, is slow here.
  rm -rf /etc/dpkg/dpkg.cfg.d/* /var/lib/man-db/auto-update /var/lib/apt/lists/*
  echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
  bash -c "$(guide "On every host")" >/dev/null 2>&1 || { echo "FAIL the packages do not install" && exit 1; }
}
