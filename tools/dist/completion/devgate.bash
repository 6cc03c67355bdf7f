# Completion for devgate(1).
# shellcheck shell=bash

# The first column of `devgate devices` or `devgate status`.
_devgate_names() {
  "$1" "$2" 2>/dev/null | awk 'NF == 0 { exit } NR > 1 { print $1 }'
}

_devgate_specs() {
  _devgate_names "$1" devices
  "$1" cdi --no-daemon 2>/dev/null | awk -F '"' '$2 == "name" && $4 ~ /^sim:[^.]*$/ { print $4 }'
}

_devgate_policy_flags() {
  [[ $1 == record ]] || echo --policy --profiles
  [[ $1 != @(show|explain|record|shadow) ]] || echo --no-daemon
  case $1 in
    check) echo --fail-on --sarif ;;
    show) echo --sandbox --html ;;
    explain) echo --device --record --rule --trace --change ;;
    diff) echo --fail-on-widen --device ;;
    record) echo --wait --max-size ;;
    shadow) echo --audit --wait ;;
    learn) echo --accept ;;
  esac
}

# shellcheck disable=SC2034 # bash-completion fills and reads some of these.
_devgate() {
  local cur prev words cword offered i
  _init_completion -n : || return

  for ((i = 1; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] && { _command_offset $((i + 1)); return; }
  done
  [[ ${words[1]} == selftest && $prev == --output ]] && { _filedir; return; }
  case $prev in
    --policy | --audit | --readable | --writable | --record | --trace | --html | --socket) _filedir; return ;;
    --profiles | --output) _filedir -d; return ;;
    --user) mapfile -t COMPREPLY < <(compgen -u -- "$cur") && return ;;
    --tenant | --container | --rule | --accept | --since | --until | --at | --max-size) return ;;
    --timeout | --reason | --driver | --marker) return ;;
  esac

  if ((cword == 1)); then
    offered="run lend devices status revoke reset reload drain resume quarantine cdi doctor selftest policy log --version --help"
  elif [[ ${words[1]} == policy ]] && ((cword == 2)); then
    offered="check show explain diff record replay shadow learn --help"
  elif [[ $prev == --verdict ]]; then
    offered="allow deny event"
  elif [[ $prev == --fail-on ]]; then
    offered="note warning error"
  elif [[ $prev == --sandbox || ($prev == @(record|shadow) && $cur != -*) ]]; then
    offered=$(_devgate_names "$1" status)
  elif [[ $prev == --device || ($prev == @(reset|show|drain|resume|quarantine|selftest) && $cur != -*) ]]; then
    [[ $cur == /* ]] && { _filedir; return; }
    offered=$(_devgate_specs "$1")
  elif [[ ${words[1]} == revoke && $cur != -* ]]; then
    offered=$(_devgate_names "$1" status)
  elif [[ ${words[1]} == @(policy|log) && $cur != -* ]]; then
    _filedir
    return
  elif [[ ${words[1]} == policy ]]; then
    offered="$(_devgate_policy_flags "${words[2]}") --json --help"
  else
    case ${words[1]} in
      run)
        offered="--device --policy --profiles --audit --user --tenant --readable --writable --env
          --record --quiet --network --no-preload --help --"
        ;;
      log)
        offered="--sandbox --container --tenant --device --rule --verdict --since --until --summary
          --follow --at --reopen --json --help"
        ;;
      reset) offered="--new-tenant --json --help" ;;
      lend) offered="--device --policy --profiles --audit --tenant --socket --help --" ;;
      drain) offered="--timeout --revoke --json --help" ;;
      quarantine) offered="--reason --json --help" ;;
      doctor) offered="--driver --json --help" ;;
      selftest) offered="--marker --output --policy --profiles --audit --tenant --json --help" ;;
      cdi) offered="--output --help" ;;
      reload) offered="--dry-run --json --help" ;;
      *) offered="--json --help" ;;
    esac
    offered+=" --no-daemon"
  fi

  # Not compgen -W, which would expand what the list holds.
  for i in $offered; do
    if [[ $i == "$cur"* ]]; then COMPREPLY+=("$i"); fi
  done
  __ltrim_colon_completions "$cur"
}

complete -F _devgate devgate
