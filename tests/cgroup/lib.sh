# shellcheck shell=bash disable=SC2034
# For the checks that run as root in a virtual machine of `run`. Their first argument is the program rota.
[[ -e /run/out/command ]] || { echo "start this through tests/cgroup/run" >&2 && exit 2; }

failures=0
# expect WHAT PATTERN GOT
expect() {
  # shellcheck disable=SC2053
  if [[ $3 == $2 ]]; then echo "ok: $1"; else echo "FAIL: $1: wanted '$2', got '$3'" && failures=$((failures + 1)); fi
}
await() {
  local deadline=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "FAIL: gave up waiting for: $*" && tail ./*.log && exit 1; }
    sleep 0.2
  done
}
state_of() { squeue -h -t all -j "$1" -o %T; }
in_state() { [[ $(state_of "$1") == "$2" ]]; }
as_user() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
# job SCRIPT OPTION...: runs it to its end as an ordinary user. Sets `id` and `out`.
job() {
  id=$(as_user sbatch --parsable --wait -o out "${@:2}" --wrap "$1")
  out=$(<out)
}
start_agent() {
  rota agent --dir site/n1 --address 127.0.0.1:7411 --hooks hooks --cgroup "$base" 2>>agent.log &
  agent=$!
}

# With the rota.toml of the working directory.
start_cluster() {
  rota cluster init site --controller c1=127.0.0.1:7410 --config rota.toml >/dev/null
  rota cluster issue site n1 --grant node,login,root,admin >/dev/null
  rota controller --dir site/c1 2>controller.log &
  start_agent
  await sh -c 'rota nodes | grep cgroup'
}

mkdir -m 1777 /run/test && cd /run/test && cp "$1"{,-submit,-controller,-agent,-supervisor} . && ./rota install-links . >/dev/null || exit
PATH=$PWD:$PATH base=/sys/fs/cgroup/rota
echo '+cpuset +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
