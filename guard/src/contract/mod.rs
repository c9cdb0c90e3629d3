//! Typed contracts: a message names a kind that its receiver lists, and meets that kind's schema.

mod error;
#[cfg_attr(not(feature = "contracts"), path = "unsupported.rs")]
mod schema;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use mirrornet_common::{
    Digest, Format, Name, Payload,
    labels::Kind,
    policy::{Contract, Rules},
};
use parking_lot::Mutex;

use self::schema::Schema;
pub use self::{error::SchemaError, schema::schema_digest};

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
#[derive(Debug)]
pub struct Contracts {
    /// The topology's directory.
    dir: PathBuf,
    schemas: Mutex<HashMap<Digest, Arc<Schema>>>,
}

/// Why a payload was not found to keep its contract.
pub(crate) enum Breach {
    /// The sender's fault, in words that hold nothing of the payload.
    Broken(String),
    /// The receiver's fault.
    NoSchema(SchemaError),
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
    pub(crate) fn enforce(&self, rules: &Rules, payload: &Payload) -> Result<(), Breach> {
        let (kind, contract) = contract_for(rules, payload.kind()).map_err(Breach::Broken)?;
        let Some(text) = payload.as_str().filter(|_| payload.format() == Format::Json) else {
            let format = payload.format();
            return Err(Breach::Broken(format!(
                "{kind} must be sent as json, and this is {format}"
            )));
        };
        let schema = self.schema(contract, rules).map_err(Breach::NoSchema)?;
        match schema.objection(text).map_err(Breach::NoSchema)? {
            Some(why) => Err(Breach::Broken(format!("it is no valid {kind}: {why}"))),
            None => Ok(()),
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
