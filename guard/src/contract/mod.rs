//! Typed contracts: a message names a kind that its receiver lists, and meets that kind's schema.

mod error;
#[cfg_attr(not(feature = "contracts"), path = "unsupported.rs")]
mod schema;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use antidote::Mutex;
use mirrornet_common::{
    Digest, Format, Name, Payload,
    labels::Kind,
    policy::{Contract, Rules},
};

use self::schema::Schema;
pub use self::{error::SchemaError, schema::schema_digest};
use crate::decision::{Decision, Refusal};

/// Fails if `rules` give `agent` a contract, and this build cannot enforce one.
pub fn ensure_supported(agent: &Name, rules: &Rules) -> Result<(), String> {
    if cfg!(feature = "contracts") || rules.contracts.is_empty() {
        return Ok(());
    }
    Err(format!(
        "it gives {agent} a contract, and this program was built without the `contracts` feature \
         of mirrornet: turn that feature on, or remove the contract"
    ))
}

/// The schemas that have been read, by digest.
pub struct Contracts {
    /// The topology's directory.
    dir: PathBuf,
    schemas: Mutex<HashMap<Digest, Arc<Schema>>>,
}

impl Contracts {
    /// Starts with no schema read. `dir` is the directory of the topology that names them.
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), schemas: Mutex::default() }
    }

    /// Reads every schema that `rules` name. It blocks.
    pub fn load(&self, rules: &Rules) -> Result<(), SchemaError> {
        rules.contracts.values().try_for_each(|contract| self.schema(contract, rules).map(drop))
    }

    /// Holds a payload to the contract for its kind. It blocks.
    ///
    /// The sender's fault is a rejection, in words that hold nothing of the payload. A schema that
    /// cannot be used is the receiver's fault, and defers the message.
    pub(crate) fn enforce(&self, rules: &Rules, payload: &Payload) -> Result<(), Decision> {
        let reject = |why: String| Decision::Reject(Refusal::new("contract", why));
        let (kind, contract) = contract_for(rules, payload.kind()).map_err(reject)?;
        let format = payload.format();
        let Some(text) = payload.as_str().filter(|_| format == Format::Json) else {
            return Err(reject(format!("{kind} must be sent as json, and this is {format}")));
        };
        match self.schema(contract, rules).and_then(|schema| schema.objection(text)) {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(reject(format!("it is no valid {kind}: {why}"))),
            Err(error) => Err(Decision::Defer(error.to_string())),
        }
    }

    fn schema(&self, contract: &Contract, rules: &Rules) -> Result<Arc<Schema>, SchemaError> {
        let mut schemas = self.schemas.lock();
        if let Some(schema) = schemas.get(&contract.digest) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(Schema::load(&self.dir.join(&contract.schema), contract.digest)?);
        // Those of an earlier topology are no longer needed.
        schemas.retain(|digest, _| rules.contracts.values().any(|kept| kept.digest == *digest));
        schemas.insert(contract.digest, schema.clone());
        Ok(schema)
    }
}

fn contract_for<'a>(
    rules: &'a Rules,
    kind: Option<&Kind>,
) -> Result<(&'a Kind, &'a Contract), String> {
    if let Some(found) = kind.and_then(|kind| rules.contracts.get_key_value(kind)) {
        return Ok(found);
    }
    let all = || rules.contracts.keys();
    let versions: Vec<_> =
        all().filter(|own| kind.is_some_and(|k| k.name() == own.name())).collect();
    let (problem, accepted) = match (kind, versions.last()) {
        (None, _) => ("it names no kind".into(), all().collect()),
        (Some(kind), None) => (format!("the kind {kind} is unknown"), all().collect()),
        (Some(kind), Some(newest)) if kind < newest => {
            (format!("{kind} is an older version"), versions)
        }
        (Some(kind), Some(_)) => (format!("{kind} is a newer version"), versions),
    };
    let accepted: Vec<String> = accepted.into_iter().map(Kind::to_string).collect();
    Err(format!("{problem}; the receiver accepts {}", accepted.join(", ")))
}
