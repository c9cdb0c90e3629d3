//! Reads the text of a topology file, and refuses whatever could mislead the check.
//!
//! `shape.rs` lists the keys of every table, and `table.rs` reads values with their lines. Each
//! kind of entry has a file of its own.

mod agents;
mod budget;
mod canonical;
mod groups;
mod limits;
mod policy;
mod relays;
mod sets;
mod shape;
mod table;
mod topics;
mod unique;

use mirrornet_common::{
    Cloak, Limits, MAX_RELAYS, Manifest, NetworkId, Protection, Revision, SecretKey,
};

pub(crate) use self::budget::MAX_FILE;
use self::{
    agents::MAX_AGENTS,
    relays::Relays,
    sets::{MAX_POOL, MAX_RELAYS_IN_SETS, MAX_SETS},
    shape::{AGENT, LIMITS, RELAY, SET, TOLERATE, TOP},
    table::{Table, TopologyText, Value},
    unique::Identities,
};
use crate::{
    disk::too_large,
    entries::{Contents, Tolerate},
    error::TopologyError,
    signature::{self, SignatureStatus, Signing},
};

pub(crate) fn contents(text: &str, origin: &str) -> Result<Contents, TopologyError> {
    if text.len() > MAX_FILE {
        return Err(TopologyError::new(origin, too_large(MAX_FILE)));
    }
    let text = text.trim_start_matches('\u{feff}');
    if text.parse::<SecretKey>().is_ok() {
        return Err(TopologyError::new(origin, "this holds a secret key, and not a topology"));
    }
    budget::check(text).map_err(|problem| TopologyError::new(origin, problem))?;
    let source = TopologyText::new(text, origin);
    let document = source.parse()?;
    let top = Table::top(&source, &document);
    // The version comes first, since another version's keys are not misspellings.
    if let Some(version) = top.get("version").filter(|version| version.as_number() != Some(1)) {
        return Err(version.error("this release of mirror reads only `version = 1`"));
    }
    let top = top.shaped(TOP)?;
    let network = top.get("network").map(Value::label).transpose()?;
    let protection = top.get("protection").map(protection).transpose()?;
    let tolerate = top.get("tolerate").map_or(Ok(Tolerate::default()), tolerate)?;
    let limits = match top.get("limits") {
        Some(value) => limits::parse(value.table(LIMITS)?)?,
        None => Limits::default(),
    };
    let cloak = match top.get("cloak") {
        Some(value) => limits::parse_cloak(value, protection.unwrap_or_default(), &limits)?,
        None => Cloak::default(),
    };

    let set_tables = top.entries("set", SET, MAX_SETS)?;
    let max_relays = if set_tables.is_empty() { MAX_POOL } else { MAX_RELAYS_IN_SETS };
    let mut identities = Identities::default();
    let mut relays = Relays::default();
    for entry in top.entries("relay", RELAY, max_relays)? {
        relays.add(entry, &mut identities)?;
    }
    let groups = groups::parse(top, &relays)?;
    let agent_tables = top.entries("agent", AGENT, MAX_AGENTS)?;
    let agents = agent_tables.iter().map(|&entry| agents::parse(entry, &mut identities));
    let mut agents = agents.collect::<Result<Vec<_>, _>>()?;
    relays.check_cluster_limit(&agent_tables)?;
    let policy = policy::parse(top, &agent_tables, &agents)?;
    let sets = sets::parse(top, &set_tables, &mut relays, &groups, tolerate)?;
    sets::parse_homes(&agent_tables, &mut agents, &sets)?;
    let signing = signing(top, network.as_deref())?;
    let compress = top.get("compression").map_or(Ok(false), |value| compression(value, &cloak))?;

    let mut warnings = groups::warnings(&groups, &relays.entries);
    warnings.extend(limits::warnings(&limits));
    warnings.extend(limits::cloak_warning(&cloak, &limits));
    warnings.extend(topics::warnings(&policy));
    Ok(Contents {
        network,
        protection,
        limits,
        cloak,
        compress,
        relays: relays.entries,
        relay_lines: relays.lines,
        sets,
        groups,
        agents,
        signing,
        policy: policy.into(),
        warnings,
    })
}

fn protection(value: Value<'_>) -> Result<Protection, TopologyError> {
    match value.as_text() {
        Some("quorum") => Ok(Protection::Quorum),
        Some("signed") => Ok(Protection::Signed),
        Some("sealed") => Ok(Protection::Sealed),
        _ => Err(value.must_be(r#""quorum", "signed" or "sealed""#)),
    }
}

fn compression(value: Value<'_>, cloak: &Cloak) -> Result<bool, TopologyError> {
    match value.as_text() {
        Some("none") => Ok(false),
        Some("lz4") if cloak.padding == 0 => Ok(true),
        Some("lz4") => Err(value.error(
            "`compression` would show relays what `padding` is there to hide: use one or the other",
        )),
        _ => Err(value.must_be(r#""none" or "lz4""#)),
    }
}

fn tolerate(value: Value<'_>) -> Result<Tolerate, TopologyError> {
    let table = value.table(TOLERATE)?;
    let number = |key, default| match table.get(key) {
        Some(value) => value.number(0..=MAX_RELAYS as u64).map(|number| number as usize),
        None => Ok(default),
    };
    let default = Tolerate::default();
    Ok(Tolerate {
        groups: number("groups", default.groups)?,
        crashes: number("crashes", default.crashes)?,
    })
}

/// Reads the `revision`, `expires` and `signature` lines, and checks the signature.
fn signing(top: Table<'_>, network: Option<&str>) -> Result<Signing, TopologyError> {
    let number = top.get("revision").map(|it| it.number(0..=i64::MAX as u64)).transpose()?;
    let expires = top.get("expires").map(Value::moment).transpose()?;
    let mut signing = Signing { number, expires, revision: None, status: SignatureStatus::Absent };
    if let (Some(network), Some(number @ 1..), Some(expires)) = (network, number, expires) {
        let text = top.canonical().into();
        let revision = Revision::unsigned(NetworkId::of(network), number, expires, text);
        let too_large = || top.error(format!("in its signed form, {}", too_large(MAX_FILE)));
        signing.revision = Some(revision.ok_or_else(too_large)?);
    }
    if let Some(value) = top.get("signature") {
        let (operator, signature) = signature::parse(value.text()?).ok_or_else(|| {
            value.must_be("as `mirror topology sign` writes it: remove the line, and sign again")
        })?;
        signing.status = SignatureStatus::Broken(operator);
        if let Some(Revision { manifest, .. }) = &mut signing.revision {
            *manifest = Manifest { operator, signature, ..*manifest };
            if manifest.is_signed() {
                signing.status = SignatureStatus::Intact(operator);
            }
        }
    }
    Ok(signing)
}
