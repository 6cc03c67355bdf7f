# Completion for devgated(8).
# shellcheck shell=bash

# shellcheck disable=SC2034 # bash-completion fills and reads some of these.
_devgated() {
  local cur prev words cword
  _init_completion || return
  case $prev in
    --config | --socket | --device) _filedir ;;
    --state-dir) _filedir -d ;;
    *)
      mapfile -t COMPREPLY < <(
        compgen -W "--config --socket --state-dir --device --version --help" -- "$cur"
      )
      ;;
  esac
}

complete -F _devgated devgated
