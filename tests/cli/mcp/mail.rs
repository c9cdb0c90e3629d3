//! Sending and reading mail, and when it is acknowledged.

use mirrornet_harness::{Net, mirror, numbered, until};
use serde_json::json;
use tempfile::TempDir;

use super::{Host, ids, split, texts};

#[test]
fn mail_comes_again_until_a_call_names_it() {
    let net = Net::new(3).started();
    net.send("--lines").input("one\ntwo\n").exits(0);
    let mut host = Host::of(&net, "bob");
    let first = host.call("read", json!({}));
    assert_eq!(texts(&first), ["one", "two"]);
    let [one, two] = &ids(&first)[..] else { panic!("{first}") };
    let second = host.call("read", json!({}));
    assert!(texts(&second).is_empty() && second.contains(one), "{second}");
    assert_eq!(texts(&host.call("read", json!({"id": two}))), ["two"]);
    drop(host);

    let mut host = Host::of(&net, "bob");
    assert_eq!(host.read(), first);
    host.process.exits(0);

    // This one has shown nothing, as when a host starts a server for each call.
    let mut host = Host::of(&net, "bob");
    host.call("acknowledge", json!({"ids": [one]}));
    host.fails("acknowledge", json!({"ids": [one]}), "No such message is waiting");
    drop(host);
    assert_eq!(net.receive(1), "two\n");
}

#[test]
fn a_read_that_is_cancelled_too_late_leaves_its_mail_new() {
    let net = Net::new(3).started();
    net.send("hello").exits(0);
    let mut host = Host::of(&net, "bob");
    host.read();
    host.cancel(host.last_call);
    assert_eq!(texts(&host.read()), ["hello"]);
}

#[test]
fn a_reply_to_plain_mail_is_mail_and_settles_it() {
    let net = Net::new(3).started();
    Host::of(&net, "alice").call("send", json!({"to": "bob/notes", "text": "hello", "kind": null}));
    let mut bob = Host::of(&net, "bob --inbox notes");
    let id = ids(&bob.read()).remove(0);
    bob.call("reply", json!({"id": id, "text": "hello yourself"}));
    bob.process.exits(0);
    Host::of(&net, "bob --inbox notes").has_no_mail();
    assert_eq!(texts(&Host::of(&net, "alice").read()), ["hello yourself"]);
}

#[test]
fn a_backlog_comes_ten_at_a_time_and_stops_at_a_hundred_unacknowledged() {
    let net = Net::new(3).started();
    net.send("--lines").input(numbered(0..101)).exits(0);
    let mut host = Host::of(&net, "bob");
    let mut all = String::new();
    while ids(&all).len() < 100 {
        let result = host.read();
        assert!((1..=10).contains(&ids(&result).len()), "{result}");
        all += &format!("{result}\n");
    }
    assert!(all.contains("More mail may be waiting"));
    assert!(host.read().starts_with("No new mail can be shown until you acknowledge"));
    host.call("acknowledge", json!({"ids": ids(&all)}));
    all += &host.read();
    assert_eq!(texts(&all).join("\n") + "\n", numbered(0..101));
}

#[test]
fn long_text_comes_in_pages_and_other_bytes_in_base64() {
    let net = Net::new(3).started();
    let long = "検索".repeat(12_000);
    net.send("").input(&long).exits(0);
    net.send("").input(b"\xff\x00").exits(0);
    let _echo = net.mirror("serve --as carol -- cat").start();
    let mut host = Host::of(&net, "bob");
    for (tool, arguments) in [("read", json!({})), ("ask", json!({"to": "carol", "text": long}))] {
        let mut page = host.call(tool, arguments);
        let mut whole = texts(&page).concat();
        while let Some((_, next)) = split(&page).1.split_once("For more, call `read` with ") {
            assert!(page.len() < 34_000);
            page =
                host.call("read", serde_json::from_str(&next[..=next.find('}').unwrap()]).unwrap());
            whole += texts(&page)[0];
        }
        assert!(whole == long);
    }
    assert_eq!(texts(&host.read()), ["/wA="]);
}

#[test]
fn an_idle_host_leaves_the_inbox_to_another_and_a_busy_one_is_named() {
    let net = Net::new(3).started();
    let mut first = Host::of(&net, "bob");
    let mut second = Host::of(&net, "bob");
    first.has_no_mail();
    net.send("hello").exits(0);
    let id = ids(&second.read()).remove(0);
    first.fails("read", json!({}), "Another program is reading bob");
    second.call("acknowledge", json!({"ids": [id]}));
    net.send("again").exits(0);
    assert_eq!(texts(&first.read()), ["again"]);
}

#[test]
fn without_relays_it_starts_and_never_says_that_there_is_no_mail() {
    let net = Net::new(3);
    let mut host = Host::of(&net, "bob");
    let send = host.begin("send", json!({"to": "alice", "text": "hello"}));
    host.fails("read", json!({}), "Mail may be waiting, but it cannot be read now. No majority");
    assert!(host.result(send).unwrap_err().starts_with("Nothing was sent. No majority"));
}

#[test]
fn credentials_are_all_that_it_needs() {
    let net = Net::new(3).started();
    let line = net.mirror("invite --timeout 100s dave").exits(0).text();
    let home = TempDir::new().unwrap();
    let command = mirror(home.path(), "mcp").env("MIRROR_CREDENTIALS", line.trim());
    let mut host = Host::start(command.env("HOME", home.path()).env("XDG_STATE_HOME", ""));
    assert!(host.call("list_agents", json!({})).contains("- dave: tier internal; this is you"));
    host.call("send", json!({"to": "bob", "text": "hello"}));
    assert_eq!(net.receive(1), "hello\n");
    net.mirror("send --as bob --to dave welcome").exits(0);
    assert_eq!(texts(&host.read()), ["welcome"]);
}

#[test]
fn a_mistake_gets_advice_and_a_bad_line_ends_nothing() {
    let net = Net::new(3).started();
    let mut host = Host::of(&net, "alice");
    host.process.write("not json\n");
    host.process.write(&format!("{}\n", "x".repeat(9 << 20)));
    for (tool, arguments, advice) in [
        ("send", json!({"to": "bob"}), "missing field `text`"),
        ("send", json!({"to": "bob", "message": "x"}), "expected one of `to`, `text`"),
        ("send", json!({"to": "eve", "text": "x"}), "no agent named eve"),
        ("send", json!({"to": "b o b", "text": "x"}), "a name from `list_agents`"),
        ("send", json!({"to": "bob", "text": "x", "kind": "json"}), "must be JSON"),
        ("send", json!({"to": "bob", "text": "x".repeat((1 << 20) + 1)}), "smaller parts"),
        ("ask", json!({"to": "bob", "text": "x", "wait_seconds": 601}), "from 1 to 600"),
        ("read", json!({"offset": 5}), "needs the `id`"),
        ("reply", json!({"id": "1", "text": "x"}), "`read` shows the ids"),
        ("acknowledge", json!({"ids": []}), "from 1 to 100 ids"),
    ] {
        host.fails(tool, arguments, advice);
    }
    let unknown = host.begin("purge", json!({}));
    assert_eq!(host.response(unknown)["error"]["code"], -32602);
    net.assert_no_mail();

    for _ in 0..65 {
        host.begin("read", json!({"wait_seconds": 600}));
    }
    until("a refusal", || host.process.text().contains("64 calls are under way"));
}
