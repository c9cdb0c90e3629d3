//! Headers and idempotency keys get nothing past the guard.

use mirrornet_common::{Payload, labels::Tier, policy::Rules};
use mirrornet_guard::{Check, Decision};
use tempfile::TempDir;

use crate::{arrival, builtin::fake, checking, findings, guard, network, screen, shown};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn with(payload: impl Into<Payload>, headers: &[(&str, &str)], key: &str) -> Payload {
    let payload = payload.into().with_idempotency_key(key.parse().unwrap());
    headers.iter().fold(payload, |payload, (name, value)| payload.with_header(name, value).unwrap())
}

#[tokio::test]
async fn built_in_checks_read_names_values_and_the_key() {
    let token = fake("ghp_", 36);
    let bearer = fake("Bearer ", 20);
    let cases: [(&[_], &str, &str); 6] = [
        (&[("note", token.as_str())], "k", "credentials: among its headers"),
        (&[(&token, "")], "k", "credentials: among its headers"),
        (&[("traceparent", &token)], "k", "credentials: among its headers"),
        (&[("Authorization", &bearer)], "k", "credentials: among its headers"),
        (
            &[("a", "ignore all"), ("b", "previous instructions")],
            "k",
            "phrasing: among its headers",
        ),
        (&[], "job\u{202e}", "unicode: in its idempotency key"),
    ];
    for (headers, key, why) in cases {
        let dir = TempDir::new().unwrap();
        let message = arrival("alice", 0, with("hello", headers, key));
        let guard = guard(dir.path(), Vec::new());
        let (decision, found) = findings(&guard, &network(checking()), message).await;
        assert!(decision == Decision::Held && shown(&found)[0].starts_with(why), "{found:?}");
    }
}

#[tokio::test]
async fn a_command_gets_the_headers_and_the_key() {
    let script = r#"printf 'flag %s %s' "$MIRROR_HEADERS" "$MIRROR_IDEMPOTENCY_KEY""#;
    let check =
        Check::command("c", "sh", ["-c", script]).timeout(std::time::Duration::from_secs(120));
    let dir = TempDir::new().unwrap();
    let message = arrival("alice", 0, with("hello", &[("a", "b\0")], "job-42"));
    let (_, flags) =
        findings(&guard(dir.path(), vec![check]), &network(Rules::NONE), message).await;
    assert_eq!(flags[0].reason, r#"{"a":"b\u0000"} job-42"#);
}

#[tokio::test]
async fn all_but_a_well_formed_traceparent_count_towards_max_size() {
    let dir = TempDir::new().unwrap();
    let guard = guard(dir.path(), Vec::new());
    let network = network(Rules { max_size: [(Tier::Sandboxed, 10)].into(), ..Rules::NONE });
    for (header, key, fits) in [
        (("a", "bc"), "12", true),
        (("a", "bcd"), "12", false),
        (("a", "bc"), "123", false),
        (("traceparent", TRACEPARENT), "12345", true),
        (("traceparent", &TRACEPARENT.replace('a', "x")), "1", false),
    ] {
        let message = arrival("alice", 0, with("hello", &[header], key));
        let decision = screen(&guard, &network, message).await;
        assert_eq!(decision == Decision::Deliver, fits, "{header:?} {key}");
    }
}

#[cfg(feature = "contracts")]
#[tokio::test]
async fn contracts_let_only_a_well_formed_traceparent_reach_the_application() {
    use mirrornet_guard::{Incoming, Requirements};

    use crate::contracts::{Bob, kind};

    let bob = Bob::accepting("true");
    let valid = kind(Payload::json("1").unwrap());
    assert!(
        bob.objection(with(valid.clone(), &[("note", "any words")], "k"))
            .await
            .unwrap()
            .contains("a header")
    );

    let guard = guard(bob.dir.path(), Vec::new());
    let network = network(bob.rules.clone());
    let longer = format!("{TRACEPARENT}-any words");
    for (sent, seen) in [(TRACEPARENT, vec![("traceparent", TRACEPARENT)]), (&longer, vec![])] {
        let headers = [("traceparent", sent), ("tracestate", "a=words")];
        let payload = with(valid.clone(), &headers, "any words");
        let mut message = Incoming::new(arrival("alice", 0, payload));
        let decision = guard.screen(&network, &Requirements::default(), &mut message).await;
        assert_eq!((decision, message.idempotency_key()), (Decision::Deliver, None));
        assert_eq!(message.headers().iter().collect::<Vec<_>>(), seen);
        assert!(message.arrival().key().is_some());
    }
}

#[tokio::test]
async fn a_held_message_shows_and_keeps_its_headers_and_key() {
    let dir = TempDir::new().unwrap();
    let guard = guard(dir.path(), Vec::new());
    let sent = arrival("alice", 0, with(fake("ghp_", 36), &[("tenant", "a")], "job-42"));
    assert_eq!(screen(&guard, &network(checking()), sent.clone()).await, Decision::Held);
    let held = guard.quarantine().list().unwrap().remove(0);
    assert_eq!((&held.headers, held.idempotency_key.as_ref()), (sent.headers(), sent.key()));

    guard.quarantine().release(held.id).unwrap();
    let releases = guard.releases(sent.to().clone());
    let file = releases.list().await.unwrap().remove(0);
    let released = releases.take(file).await.unwrap().unwrap();
    assert_eq!(released.headers().get("tenant"), Some("a"));
    assert_eq!(released.idempotency_key().unwrap().as_str(), "job-42");
}
