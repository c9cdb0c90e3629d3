//! Keys and state are for their owner alone.

use mirrornet_harness::Net;

/// Prints whatever another user has any access to.
const OPEN: &str = "find state keys -perm /077";

#[test]
fn whatever_the_umask_nothing_is_left_to_other_users() {
    let net = Net::new(1).started();
    let script = format!(
        "umask 0
        rm -r keys/carol.key
        mirror keygen carol >&2
        mirror send --as alice --to bob hello
        mirror recv --as bob --count 1 >&2
        mirror grant revoke --as bob 00112233445566778899aabbccddeeff >&2 || true
        test -e state/bob/grants.db
        mirror status --as bob --watch --count 1 --timeout 60s >&2
        test -e state/bob/status-history.jsonl
        mirror init lab >&2
        find lab/topology.toml -perm /022
        {OPEN}"
    );
    assert_eq!(net.shell(&script).exits(0).text(), "");
}

#[test]
fn state_that_was_left_open_is_closed_at_the_next_start() {
    let net = Net::new(1).started();
    let script = format!(
        "mirror send --as bob --to bob hello
        mirror recv --as bob --count 1 >&2
        touch state/bob/grants.db state/bob/status-history.jsonl.1
        chmod 755 state
        chmod -R go+rX state/bob
        mirror send --as bob --to bob again
        {OPEN}"
    );
    assert_eq!(net.shell(&script).exits(0).text(), "");
}

#[test]
fn a_directory_that_has_other_uses_keeps_its_modes() {
    let net = Net::new(1).started();
    let script = "
        umask 022
        mkdir -p shared/site && touch shared/notes
        ln -s ../keys/../topology.toml shared/audit.jsonl
        chmod 644 topology.toml
        mirror send --as alice --to bob --state shared hello
        stat -c %a shared shared/site shared/notes topology.toml shared/sent";
    assert_eq!(net.shell(script).exits(0).text(), "755\n755\n644\n644\n700\n");
}
