# Completion for bash, and for zsh after bashcompinit. It reads the program's own --help, so it is never stale.
_convoy() {
    local program=${COMP_WORDS[0]} current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local commands command candidates
    program=${program/#\~/$HOME}
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    commands=$("$program" --help | sed -nE '/^Commands:/,/^$/s/^  ([a-z][a-z-]*( [a-z-]+)?)(  .*)?$/\1/p')
    command=$(grep -xF -e "${COMP_WORDS[1]}" -e "${COMP_WORDS[1]} ${COMP_WORDS[2]-}" <<<"$commands")

    if ((COMP_CWORD == 1)); then
        candidates=$(cut -d ' ' -f 1 <<<"$commands" | sort -u)
    elif ((COMP_CWORD == 2)) && [[ $command != "${COMP_WORDS[1]}" ]]; then
        candidates=$(awk -v group="${COMP_WORDS[1]}" '$1 == group { print $2 }' <<<"$commands")
    elif [[ -n $command ]]; then
        # shellcheck disable=SC2086 # a command may be two words
        candidates=$("$program" $command --help all | awk -v current="$current" -v previous="${previous//_/-}" '
            !/^  --/ { next }
            current ~ /^-/ { print $1 }
            current !~ /^-/ && $1 == previous && $2 ~ /\|/ { gsub(/\|/, " ", $2); print $2 }')
    fi
    # shellcheck disable=SC2207 # zsh has no mapfile, and no candidate holds a space
    COMPREPLY=($(compgen -W "${candidates-}" -- "$current"))
}
complete -o default -F _convoy convoy
