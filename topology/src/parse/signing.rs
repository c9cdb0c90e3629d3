//! The `revision`, `expires` and `signature` lines.

use mirrornet_common::{NetworkId, Revision};

use super::{
    budget::MAX_FILE,
    table::{Table, Value},
};
use crate::{
    disk::too_large,
    error::TopologyError,
    signature::{self, SignatureStatus, Signing},
};

pub(super) fn parse(top: Table<'_>, network: Option<&str>) -> Result<Signing, TopologyError> {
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
        signing.attach(operator, signature);
    }
    Ok(signing)
}
