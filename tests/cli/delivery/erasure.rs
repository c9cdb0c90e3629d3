//! What is left of a round's shares for someone who takes every file, and every key in them.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use mirrornet_harness::{FakeClock, Net, numbered, until};

type Secret = [u8; 32];

/// A lone relay's share is the round's secret itself, so that is looked for too.
#[test]
fn a_settled_rounds_share_is_in_no_file_and_no_log() {
    for k in [1, 3] {
        let mut net = Net::new(k);
        net.start_with(1..=k, |net, r| net.relay(r).arg("-v"));
        let alice = ["one", "two", "three"].map(|it| net.send("-v --wait all").arg(it).exits(0));
        let waiting: Vec<_> = (1..=k).map(|r| Recovered::from_relay(&net, r)).collect();
        assert!(waiting.iter().all(|found| found.shares.len() == 3));
        let shares: Vec<_> = waiting.iter().flat_map(|found| found.shares.clone()).collect();
        assert_eq!(files_with(net.dir(), &shares), [] as [PathBuf; 0]);

        let mut bob = net.recv("-v").start();
        bob.prints("one\ntwo\nthree\n");
        (1..=k).for_each(|r| await_erasure(&net, r));
        let bob = bob.stop();
        assert!(Recovered::from_relay(&net, 1).rows >= 3, "the log should have the deleted rows");
        let keys: Vec<_> = waiting.iter().flat_map(|found| found.keys.clone()).collect();
        let logs = net.processes().chain(&alice).chain([&bob]).map(|process| process.log());
        net.write("logs", logs.collect::<String>());
        assert_eq!(files_with(net.dir(), &[shares, keys].concat()), [] as [PathBuf; 0]);
    }
}

#[test]
fn an_expired_rounds_share_is_in_no_file_and_its_neighbours_stays() {
    let Some(clock) = FakeClock::find() else { return };
    let mut net = Net::new(1).started();
    net.send("--ttl 1h brief").exits(0);
    let brief = Recovered::from_relay(&net, 1);
    assert_eq!(brief.shares.len(), 1);
    net.send("--ttl 5h lasting").exits(0);
    net.kill([1]);

    net.start_with([1], |net, r| clock.shift(net.relay(r), "+2h"));
    clock.shift(net.mirror("send --as alice --to carol --volatile now"), "+2h").exits(0);
    until("one share to be left", || Recovered::from_relay(&net, 1).shares.len() == 1);
    assert_eq!(files_with(net.dir(), &[brief.shares, brief.keys].concat()), [] as [PathBuf; 0]);
    assert_eq!(clock.shift(net.recv("--count 1"), "+2h").exits(0).text(), "lasting\n");
}

/// The kills fall among the writes, and before and after the deletes, which wait 200 ms.
#[test]
fn a_relay_that_is_killed_at_any_moment_loses_no_mail_and_keeps_no_share() {
    let mut net = Net::new(1).started();
    let mut alice = net.send("--lines --json --timeout 2m").open_input().start();
    for (number, pause) in [0, 3, 100, 200, 205, 300].into_iter().enumerate() {
        let pause = Duration::from_millis(pause);
        let line = numbered(number..number + 1);
        alice.write(&line);
        thread::sleep(pause / 50);
        net.kill([1]);
        net.start([1]);
        until("the message to be stored", || alice.text().lines().count() > number);
        assert!(!Recovered::from_relay(&net, 1).shares.is_empty());
        assert_eq!(net.receive(1), line);
        thread::sleep(pause);
        net.kill([1]);
        net.start([1]);
    }
    alice.exits(0);
    let bob = net.recv("").start();
    await_erasure(&net, 1);
    assert_eq!(bob.stop().text(), "");
}

#[test]
fn a_relay_without_its_keys_file_says_so_and_does_not_start() {
    let mut net = Net::new(1).started();
    net.send("hello").exits(0);
    net.stop([1]);
    fs::rename(net.path("state/r1/mailboxes/store.keys"), net.path("moved")).unwrap();
    net.relay(1).exits(1).says("is damaged: store.keys is missing");
    fs::rename(net.path("moved"), net.path("state/r1/mailboxes/store.keys")).unwrap();
    net.start([1]);
    assert_eq!(net.receive(1), "hello\n");
}

fn await_erasure(net: &Net, relay: u16) {
    until("the shares to be erased", || Recovered::from_relay(net, relay).shares.is_empty());
}

/// What comes of trying every key of a relay on every row, live or deleted, in any of its files.
#[derive(Default)]
struct Recovered {
    rows: usize,
    shares: Vec<Secret>,
    /// The keys that gave them.
    keys: Vec<Secret>,
}

impl Recovered {
    fn from_relay(net: &Net, relay: u16) -> Self {
        let dir = net.path(&format!("state/r{relay}"));
        let files = files_under(&dir);
        let rows = files.iter().flat_map(|(_, file)| (0..file.len()).map(|at| &file[at..]));
        let rows: BTreeSet<_> = rows.filter_map(erasable_row).collect();
        let mut found = Self { rows: rows.len(), ..Self::default() };
        for key in fs::read(dir.join("mailboxes/store.keys")).unwrap().as_chunks::<32>().0 {
            let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).unwrap());
            for (row_key, ciphertext) in &rows {
                let nonce = Nonce::assume_unique_for_key([0; 12]);
                let mut text = ciphertext.to_vec();
                if let Ok(record) = cipher.open_in_place(nonce, Aad::from(row_key), &mut text) {
                    let vote = mirrornet_relay::record::decode(record).unwrap();
                    found.shares.extend(vote.shares.iter().map(|share| *share.value));
                    found.keys.push(*key);
                }
            }
        }
        found
    }
}

/// The key and the ciphertext of the row that `bytes` start with. SQLite overwrites a freed cell's
/// first four bytes, so this begins after those, with the types of the last three columns.
fn erasable_row(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let &[1, checksum_type @ 1..=5, high @ 0x80..=0xff, low, ref columns @ ..] = bytes else {
        return None;
    };
    let (key, [2, rest @ ..]) = columns.split_at_checked(8)? else { return None };
    let value = rest.get(if checksum_type == 5 { 6 } else { checksum_type.into() }..)?;
    let len = ((usize::from(high & 0x7f) << 7) | usize::from(low)).checked_sub(12)? / 2;
    Some((key, value.get(4..len)?))
}

/// The files that have one of `secrets`: as it is, in hexadecimal, in base 64 or as a list.
fn files_with(dir: &Path, secrets: &[Secret]) -> Vec<PathBuf> {
    let forms = secrets.iter().flat_map(|secret| {
        let hex = secret.map(|byte| format!("{byte:02x}")).concat();
        [
            secret.to_vec(),
            hex.into(),
            BASE64_STANDARD.encode(secret).into(),
            format!("{secret:?}").into(),
        ]
    });
    let starts: HashSet<_> = forms.map(|form| form[..32].to_vec()).collect();
    let has_one = |file: &[u8]| file.windows(32).any(|it| it != [0; 32] && starts.contains(it));
    files_under(dir).into_iter().filter(|(_, file)| has_one(file)).map(|(path, _)| path).collect()
}

/// Every file that is not all zeros.
fn files_under(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut files = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            let file = fs::read(&path).unwrap();
            files.extend((file != vec![0; file.len()]).then_some((path, file)));
        }
    }
    files
}
